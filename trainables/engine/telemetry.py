"""Watch a slot from a thread: how fast it trains, what it waits for and what it uses."""

import itertools
import os
import statistics
import threading
import time
from collections import deque
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from trainables.engine.counters import Counters
from trainables.runtime import meters

if TYPE_CHECKING:
    from trainables.engine.slot import Slot

_SHORTEST_PAUSE, _LONGEST_PAUSE = 2.0, 60.0
# Where a sample is slow, as on a node of many GPUs or processes, samples are spread to take only this share of a core.
_LARGEST_SHARE = 0.01
# Rates and shares are over this many samples.
WINDOW = 8
#: A GPU is starved when its trainer waits this long for batches, and nothing else keeps it busy.
STARVED_WAIT, BUSY_GPU = 0.2, 0.9
#: Code that does not say what it waits for starves its GPU when that is this idle and its cores are this busy.
IDLE_GPU, BUSY_CORES = 0.5, 0.85


@dataclass
class Reading:
    """None stands for a figure that is not known, as a script's step is not."""

    device: str
    trials: list[str]
    #: Whole epochs trained, and steps of the next.
    epoch: int | None = None
    step: int | None = None
    steps_per_epoch: int | None = None
    #: Summed over the trials.
    examples_per_second: float | None = None
    #: Shares, from 0 to 1: of the time, spent waiting for a batch; of the slot's cores; and of its GPUs' time.
    data_wait: float | None = None
    cpu_use: float | None = None
    gpu_use: float | None = None
    #: Bytes.
    memory: int | None = None
    gpu_memory: int | None = None
    starved: bool = False


class Sample(NamedTuple):
    time: float
    counters: Counters | None
    cpu_seconds: float
    memory: int
    gpus: meters.Gpus | None


def sample(slot: "Slot") -> Sample:
    processes = meters.descendants(slot.trainer.forker.server.pid)
    used = meters.cpu_seconds(processes), meters.memory(processes)
    return Sample(time.monotonic(), slot.counters.read(), *used, meters.gpus() if slot.setup.gpus else None)


def summarise(samples: list[Sample], cpus: int, gpus: float) -> Reading:
    """The rates and shares over a stretch in which a slot had work, and its memory at the end."""
    first, last = samples[0], samples[-1]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0")
    reading = Reading(f"GPU {visible}" if gpus else "CPU", [], memory=last.memory)
    if last.gpus:
        uses = [one.gpus.use for one in samples if one.gpus and one.gpus.use is not None]
        reading.device += f" ({last.gpus.name})"
        reading.gpu_use, reading.gpu_memory = statistics.fmean(uses) if uses else None, last.gpus.memory
    if last.time > first.time:
        # A process that ends takes its seconds with it.
        busy = sum(max(0.0, b.cpu_seconds - a.cpu_seconds) for a, b in itertools.pairwise(samples))
        reading.cpu_use = min(1.0, busy / (last.time - first.time) / cpus)
    end = last.counters
    counted = [one.counters for one in samples if end and one.counters and one.counters.pid == end.pid]
    if end and (start := next((one for one in counted if one.examples), end)).time < end.time:
        reading.examples_per_second = (end.examples - start.examples) / (end.time - start.time)
        reading.data_wait = min(1.0, (end.waited - start.waited) / (end.time - start.time))
    return reading


def is_starved(reading: Reading) -> bool:
    """For a slot that has a GPU."""
    if reading.data_wait is not None:
        return reading.data_wait > STARVED_WAIT and (reading.gpu_use or 0) < BUSY_GPU
    return reading.gpu_use is not None and reading.gpu_use < IDLE_GPU and (reading.cpu_use or 0) > BUSY_CORES


class Monitor:
    def __init__(self, slot: "Slot") -> None:
        self.slot = slot
        #: Those since the slot was last found idle.
        self.samples: deque[Sample] = deque(maxlen=WINDOW)
        self.summary = summarise([Sample(0, None, 0, 0, None)], slot.setup.cpus, slot.setup.gpus)
        self.closed = threading.Event()
        threading.Thread(target=self._keep_sampling, daemon=True).start()

    def _keep_sampling(self) -> None:
        slot, pause = self.slot, _SHORTEST_PAUSE
        while not self.closed.wait(pause):
            started = time.monotonic()
            if slot.assignment is None and started - slot.idle_since > _SHORTEST_PAUSE / 2:
                self.samples.clear()
            self.samples.append(sample(slot))
            summary = summarise(list(self.samples), slot.setup.cpus, slot.setup.gpus)
            # A trial's start says nothing of its pace. A task's is over once it counts examples.
            settled = len(self.samples) == WINDOW and (summary.data_wait is not None or slot.setup.kind != "task")
            summary.starved = bool(slot.setup.gpus) and settled and is_starved(summary)
            self.summary = summary
            pause = min(_LONGEST_PAUSE, max(_SHORTEST_PAUSE, (time.monotonic() - started) / _LARGEST_SHARE))

    def close(self) -> None:
        self.closed.set()

    def read(self) -> Reading:
        """It waits for nothing, so a GPU that hangs cannot silence its slot."""
        summary, assignment = self.summary, self.slot.assignment
        if assignment is None:
            return Reading(summary.device, [], memory=summary.memory, gpu_memory=summary.gpu_memory)
        epoch, step, steps = self.slot.trainer.position()
        trials = [member.id for member in assignment.members]
        return replace(summary, trials=trials, epoch=epoch, step=step, steps_per_epoch=steps)
