"""Start a sweep, wait for it and print its progress."""

import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from orchestrator.cli import progress, text
from orchestrator.cli.exits import say
from orchestrator.lifecycle import launch, status
from orchestrator.outputs import findings
from orchestrator.search import results
from orchestrator.slurm.queue import POLL_SECONDS, Job
from orchestrator.spec.plan import Plan
from orchestrator.store.journal import Reader
from orchestrator.system import processes

INTERRUPTED = 130
_RELAUNCHES = 3


class Watcher:
    """Reads the status as often as asked, and SLURM's queue seldom."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self.jobs: list[Job] | None = []
        self.polled = -float("inf")
        self.seen: tuple = ()

    def __call__(self) -> dict[str, Any]:
        state = self.reader.refresh()
        news = state.generation, state.phase, state.closed, bool(state.advances), len(state.jobs)
        if news != self.seen or time.monotonic() - self.polled > POLL_SECONDS:
            self.jobs, self.polled, self.seen = status.known_jobs(self.reader), time.monotonic(), news
        return status.status(self.reader, self.jobs)

    def wait(self, signals: processes.Signals, show: Callable[[], None]) -> None:
        while not signals and self()["state"] in ("queued", "running"):
            show()
            signals.sleep(0.5)


def run(
    plan: Plan, reader: Reader, wait: bool, retry: bool = False, standby: subprocess.Popen[str] | None = None
) -> int:
    """Return the exit code. `standby` is a driver that has been started in advance."""
    folder, watcher, message = reader.folder, Watcher(reader), ""
    with processes.catching_signals() as signals:
        try:
            launch.begin(plan, reader, retry)
            ours = not plan.placement.submitted
            say(f"{plan.spec.name}: {'running' if ours else 'submitted'} in {folder.path}")
            if plan.spec.pruner and not plan.prunes:
                say(f"No trial is pruned, since {plan.why_no_pruning}.")
        except launch.AlreadyRunning:
            ours = False
            say(f"The sweep in {folder.path} is already live, so nothing was changed.")
        if not ours and standby:
            with standby:
                standby.kill()
        if not ours and not wait:
            say(text.as_text(watcher()))
            return 0
        with progress.display(watcher) as show:
            if ours:
                message = launch.run_here(reader, signals, show, standby)
            else:
                _follow_jobs(watcher, signals, show)
    found = watcher()
    if found["state"] == "finished":
        say(text.headline(found), *text.trouble_lines(found), *results.sentences(reader.state), *findings.lines(reader))
        if folder.report.exists():
            say(f"Report: {folder.report}")
    elif found["state"] == "failed":
        print(text.as_text(found), file=sys.stderr)
    else:
        say(text.as_text(found))
    if message:
        print(message, file=sys.stderr)
    return {"finished": 0, "failed": 1}.get(found["state"], INTERRUPTED)


def _follow_jobs(watcher: Watcher, signals: processes.Signals, show: Callable[[], None]) -> None:
    watcher.wait(signals, show)
    # A head that SLURM failed to launch has no worker yet to replace it.
    for _ in range(_RELAUNCHES):
        if signals or not (watcher.jobs and all(job.is_held_by_fault for job in watcher.jobs)):
            return
        with suppress(launch.AlreadyRunning):
            launch.begin(launch.stored_plan(watcher.reader, local=False), watcher.reader)
        watcher.wait(signals, show)
