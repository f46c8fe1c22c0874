"""What the slots are doing, as the driver last heard, and a thinned history of it. No result depends on either."""

import json
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from orchestrator.store.folder import Folder
from trainables.engine.telemetry import Reading

# The history gets a sample this often at first, and then after each such share of the time so far.
_FIRST_GAP_SECONDS, _GAP_SHARE = 10, 1 / 50
_CURRENT_SECONDS = 2


@dataclass(kw_only=True)
class Worker(Reading):
    #: The node and a number, which a slot that replaces this one takes over.
    slot: str
    node: str


class Sample(NamedTuple):
    time: float
    workers: list[Worker]


def starvation(worker: Worker) -> str:
    if worker.data_wait is not None:
        sign = f"it waits for data {worker.data_wait:.0%} of the time"
    else:
        sign = f"it is {worker.gpu_use or 0:.0%} busy while its CPUs are {worker.cpu_use or 0:.0%} busy"
    return (
        f"{worker.device} on {worker.node} is starved: {sign}. Raise resources.cpus, or put the data on a faster disk."
    )


def _encode(workers: list[Worker]) -> bytes:
    return json.dumps([time.time(), list(map(vars, workers))], separators=(",", ":")).encode() + b"\n"


def _decode(line: bytes) -> Sample | None:
    with suppress(ValueError, TypeError):
        when, rows = json.loads(line)
        return Sample(when, [Worker(**row) for row in rows])
    return None


def current(folder: Folder) -> list[Worker]:
    """It means something only while the sweep is live."""
    with suppress(OSError):
        return found.workers if (found := _decode(folder.workers.read_bytes())) else []
    return []


def history(folder: Folder, offset: int = 0) -> tuple[list[Sample], int]:
    """The samples from a byte on, and the byte at which the next will start."""
    with suppress(OSError), folder.telemetry.open("rb") as file:
        file.seek(offset)
        whole, newline, _ = file.read().rpartition(b"\n")
        return list(filter(None, map(_decode, whole.split(b"\n")))), offset + len(whole + newline)
    return [], offset


class Recorder:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.current_due, self.history_due = 0.0, float(_FIRST_GAP_SECONDS)

    def is_due(self, clock: float) -> bool:
        return clock >= self.current_due

    def record(self, workers: list[Worker], clock: float, trained: float) -> None:
        """`clock` is the driver's own, and `trained` the sweep's seconds of training. Nothing is synced."""
        self.current_due, line = clock + _CURRENT_SECONDS, _encode(workers)
        with suppress(OSError):
            (draft := self.folder.workers.with_suffix(".draft")).write_bytes(line)
            draft.replace(self.folder.workers)
            if clock >= self.history_due and any(worker.trials for worker in workers):
                self.history_due = clock + max(_FIRST_GAP_SECONDS, trained * _GAP_SHARE)
                with self.folder.telemetry.open("ab") as file:
                    file.write(line)
