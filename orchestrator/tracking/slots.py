"""What each slot is doing, as the parent run shows it."""

import time

from orchestrator.store import telemetry
from orchestrator.store.folder import Folder
from orchestrator.store.telemetry import Worker
from orchestrator.tracking import markdown
from trainables.protocol import Epoch

# A description holds only so many rows, and MLflow draws a chart for every metric.
_MOST_LISTED, _MOST_CHARTED = 16, 64
_REFRESH_SECONDS = 10
#: Each reading's heading, its metric, and what it is multiplied by.
_READINGS = {
    "examples_per_second": ("examples/s", "examples_per_second", 1),
    "data_wait": ("waiting for data, %", "data_wait_percentage", 100),
    "memory": ("memory, MB", "memory_megabytes", 2**-20),
    "gpu_use": ("GPU use, %", "gpu_utilization_percentage", 100),
    "gpu_memory": ("GPU memory, MB", "gpu_memory_megabytes", 2**-20),
}


def _readings(worker: Worker) -> dict[str, float]:
    found = {name: getattr(worker, name) for name in _READINGS}
    return {name: value * _READINGS[name][2] for name, value in found.items() if value is not None}


class Slots:
    def __init__(self, folder: Folder) -> None:
        self.folder, self.offset, self.due = folder, 0, 0.0
        #: Each sample's number, its time and its system metrics.
        self.history: list[Epoch] = []
        self.now: list[Worker] = []

    def refresh(self, live: bool) -> None:
        samples, self.offset = telemetry.history(self.folder, self.offset)
        for sample in samples:
            metrics = {
                f"system/{worker.slot}/{_READINGS[name][1]}": value
                for worker in sample.workers[:_MOST_CHARTED]
                for name, value in _readings(worker).items()
            }
            self.history.append((len(self.history) + 1, sample.time, metrics))
        if not live:
            self.now = []
        elif time.monotonic() > self.due or not self.now:
            self.now, self.due = telemetry.current(self.folder), time.monotonic() + _REFRESH_SECONDS

    def warnings(self) -> list[str]:
        return [telemetry.starvation(worker) for worker in self.now if worker.starved][:3]

    def table(self) -> str:
        """In Markdown, with the starved slots first."""
        workers = sorted(self.now, key=lambda worker: not worker.starved)[:_MOST_LISTED]
        rows = [_row(worker) for worker in workers]
        headings = ["slot", "node", "device", "trials", "epoch", "step", *(one[0] for one in _READINGS.values())]
        used = [heading for heading in headings if any(row.get(heading) for row in rows)]
        more = f"\n\n`status` lists all {len(self.now)} slots." if len(self.now) > len(workers) else ""
        return markdown.block([used, *([row.get(name, "") for name in used] for row in rows)]) + more if rows else ""


def _row(worker: Worker) -> dict[str, str]:
    first, *others = worker.trials or ["idle"]
    row = {"slot": worker.slot, "node": worker.node, "device": worker.device}
    row["trials"] = f"{first} and {len(others)} more" if others else first
    row |= {name: str(value) for name, value in (("epoch", worker.epoch), ("step", worker.step)) if value is not None}
    return row | {_READINGS[name][0]: f"{value:,.0f}" for name, value in _readings(worker).items()}
