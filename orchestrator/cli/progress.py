"""Shows a running sweep: a live panel on a terminal, plain lines elsewhere."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from orchestrator.cli import text
from orchestrator.cli.exits import say
from orchestrator.spec.plan import describe
from orchestrator.spec.units import clock

Status = dict[str, Any]
_FIRST_LINE_GAP, _LONGEST_LINE_GAP = 1.0, 60.0


def panel(found: Status) -> RenderableType:
    total = (found["total"] or 0) + sum(found["confirm"].values())
    done = text.ended(found["trials"]) + text.ended(found["confirm"])
    if budget := found["budget"]:
        total, done = budget["epochs"], budget["spent"]
    table = Table("leader", "objective", "epochs", "parameters", box=None, header_style="dim", pad_edge=False)
    for leader in found["leaders"]:
        table.add_row(leader["trial"], f"{leader['objective']:.4f}", str(leader["epochs"]), describe(leader["params"]))
    notes = [*filter(None, [found["reason"]]), *text.trouble_lines(found), *text.job_lines(found)]
    bar = Table.grid()
    bar.add_row(ProgressBar(total if found["total"] or budget else None, done, width=60))
    workers = (Text(line, no_wrap=True) for line in text.worker_lines(found["workers"]))
    return Group(text.headline(found), bar, table, *workers, *text.starved_lines(found["workers"]), *notes)


@contextmanager
def display(read: Callable[[], Status]) -> Iterator[Callable[[], None]]:
    """Yield a function to call several times a second."""
    console = Console(markup=False, highlight=False, emoji=False)
    if console.is_terminal:
        with Live(console=console, auto_refresh=False, transient=True) as live:
            yield lambda: live.update(panel(read()), refresh=True)
        return
    started, printed, last = time.monotonic(), 0.0, None
    starved: set[str] = set()

    def line() -> None:
        nonlocal printed, last
        now = time.monotonic()
        # A day-long sweep should not fill its log.
        if now - printed < min(_LONGEST_LINE_GAP, max(_FIRST_LINE_GAP, (now - started) / 20)):
            return
        found = read()
        news = found["state"], found["trials"], found["confirm"], found["leaders"][:1], found["reason"]
        if news != last:
            best = "".join(f"; best {one['objective']:.4f} ({one['trial']})" for one in found["leaders"][:1])
            reason = f"; {found['reason']}" if found["reason"] else ""
            say(f"[{clock(now - started)}] {text.headline(found)}{best}{reason}")
        # Said once for each slot.
        if fresh := [one for one in found["workers"] if one["starved"] and one["slot"] not in starved]:
            say(*text.starved_lines(fresh))
            starved.update(one["slot"] for one in fresh)
        printed, last = now, news

    yield line
