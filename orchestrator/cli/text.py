"""A sweep's status in words."""

from typing import Any

from orchestrator.spec.plan import describe
from orchestrator.spec.units import clock
from orchestrator.store.state import UNFINISHED
from orchestrator.store.telemetry import Worker, starvation

_FAILURES_SHOWN, _WORKERS_SHOWN = 5, 16
_INCIDENTS = {
    "process": "A trial failed, and then succeeded in a fresh process",
    "node": "A trial failed on {node}, and then succeeded elsewhere",
    "storage": "Storage trouble",
    "scheduler": "Scheduler",
}


def headline(found: dict[str, Any]) -> str:
    def counted(counts: dict[str, int]) -> str:
        return ", ".join(f"{count} {state}" for state, count in counts.items() if count)

    text = f"{found['state']}: {ended(found['trials'])}{f'/{total}' if (total := found['total']) else ''} trials"
    text += f" ({counted(found['trials'])})" if any(found["trials"].values()) else ""
    if repeats := sum(found["confirm"].values()):
        text += f", {ended(found['confirm'])}/{repeats} confirmations"
    if budget := found["budget"]:
        text += f", {budget['spent']:,} of the budget's {budget['epochs']:,.0f} epochs"
    return text + (f", about {clock(found['seconds_left'])} left" if found["seconds_left"] else "")


def ended(counts: dict[str, int]) -> int:
    return sum(count for state, count in counts.items() if state not in UNFINISHED)


def _failure_lines(found: dict[str, Any]) -> list[str]:
    failures = found["failures"]
    lines = [f"{one['trial']} failed ({describe(one['params'])}): {one['error']}" for one in failures[:_FAILURES_SHOWN]]
    return (
        [
            *lines,
            f"{len(failures)} failed in all. `logs` shows tracebacks, from {found['logs']}; `retry` reruns them.",
        ]
        if failures
        else []
    )


def trouble_lines(found: dict[str, Any]) -> list[str]:
    lines = [f"{damage}. All else in it has been read." for damage in found["damage"]]
    lines += [f"Node {node} was dropped: {reason}" for node, reason in found["dropped_nodes"].items()]
    for incident in found["incidents"][-_FAILURES_SHOWN:]:
        node, times = incident["node"], f" ({incident['count']} times)" if incident["count"] > 1 else ""
        where = f" on {node}" if node and incident["owner"] != "node" else ""
        lines.append(f"{_INCIDENTS[incident['owner']].format(node=node)}{where}{times}: {incident['message']}")
    return lines + _failure_lines(found)


def size(count: float) -> str:
    """Bytes, in the units of sbatch and nvidia-smi."""
    return f"{count / 2**30:,.1f} GB" if count >= 2**30 else f"{count / 2**20:,.0f} MB" if count >= 2**20 else "< 1 MB"


def table(rows: list[list[str]]) -> list[str]:
    """Aligned columns, less any that has nothing under its heading."""
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    padded = ([cell.ljust(max(map(len, column))) for cell in column] for column in columns)
    return ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]


def _worker_row(worker: Worker) -> dict[str, str]:
    def shown(value: float | None, form: str) -> str:
        return "" if value is None else format(value, form)

    more = f" +{len(worker.trials) - 1}" if len(worker.trials) > 1 else ""
    return {
        "slot": worker.slot,
        "device": worker.device.partition(" (")[0],
        "trials": worker.trials[0] + more if worker.trials else "idle",
        "epoch": shown(worker.epoch, "d"),
        "step": f"{worker.step}/{worker.steps_per_epoch}" if worker.steps_per_epoch else "",
        "examples/s": shown(worker.examples_per_second, ",.0f"),
        "data wait": shown(worker.data_wait, ".0%"),
        "CPU": shown(worker.cpu_use, ".0%"),
        "memory": size(worker.memory) if worker.memory else "",
        "GPU": shown(worker.gpu_use, ".0%"),
        "GPU memory": size(worker.gpu_memory) if worker.gpu_memory else "",
    }


def starved_lines(workers: list[dict[str, Any]]) -> list[str]:
    starved = [starvation(Worker(**worker)) for worker in workers if worker["starved"]]
    return starved[:1] + [f"So are the GPUs of {len(starved) - 1} more slots."] * (len(starved) > 1)


def worker_lines(workers: list[dict[str, Any]]) -> list[str]:
    """Where there are too many to show, the starved ones come first."""
    shown = sorted(workers, key=lambda worker: not worker["starved"]) if len(workers) > _WORKERS_SHOWN else workers
    rows = [_worker_row(Worker(**worker)) for worker in shown[:_WORKERS_SHOWN]]
    lines = table([list(rows[0]), *(list(row.values()) for row in rows)]) if rows else []
    if len(workers) > len(rows):
        lines.append(f"{len(workers) - len(rows)} more slots are in `status --json`.")
    return lines


def job_lines(found: dict[str, Any]) -> list[str]:
    return [f"job {job['id']} ({job['role']}): {job['state']} {job['where']}" for job in found["jobs"]]


def as_text(found: dict[str, Any]) -> str:
    lines = [f"{found['name']} is {headline(found)}", *filter(None, [found["reason"]])]
    lines += [
        f"  {t['trial']}  {t['objective']:.4f}  epoch {t['epochs']}  {describe(t['params'])}" for t in found["leaders"]
    ]
    lines += worker_lines(found["workers"]) + starved_lines(found["workers"]) + trouble_lines(found) + job_lines(found)
    if found["state"] in ("interrupted", "cancelled"):
        lines.append("The same sweep command continues it.")
    return "\n".join(lines)
