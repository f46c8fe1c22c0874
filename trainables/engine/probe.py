"""A real slot with no driver, which is held to a share of memory and to a deadline."""

import dataclasses
import itertools
import threading
import time
from collections.abc import Iterator
from contextlib import suppress

import psutil

from trainables.engine import telemetry
from trainables.engine.slot import Slot
from trainables.protocol import Assignment, Failure, Report
from trainables.runtime import meters

_GUARD_SECONDS = 0.05
_OUT_OF_MEMORY = ("out of memory", "OutOfMemory", "MemoryError", "can't allocate memory", "ALLOC_FAILED")
OUT_OF_TIME = "the probe's time ran out. If its data had to be converted first, do that with `prepare`"


class Stopped(Exception):
    """The pack could not be timed. The message says why."""


class Diverged(Stopped):
    pass


class TooLarge(Stopped):
    pass


class Probe:
    def __init__(self, slot: Slot, memory_limit: int, deadline: float) -> None:
        self.slot, self.memory_limit, self.deadline = slot, memory_limit, deadline
        self.numbers = itertools.count()
        self.samples: list[telemetry.Sample] = []
        self.peak = 0
        while (reply := slot.step()) != "idle":
            if isinstance(reply, Failure):
                raise Stopped(reply.message)
            self._check_time()
        for watch in (self._guard_memory, self._keep_sampling):
            threading.Thread(target=watch, daemon=True).start()

    def _guard_memory(self) -> None:
        """Few machines hold a process to its share, and one that outgrows it should not take the node down."""
        while True:
            started, processes = time.thread_time(), meters.descendants(self.slot.trainer.forker.server.pid)
            self.peak = max(self.peak, used := meters.memory(processes))
            for process in processes if used > self.memory_limit else ():
                with suppress(psutil.Error):
                    process.kill()
            time.sleep(max(_GUARD_SECONDS, 50 * (time.thread_time() - started)))

    def _keep_sampling(self) -> None:
        while True:
            self.samples.append(telemetry.sample(self.slot))
            time.sleep(1)

    def _check_time(self) -> None:
        if time.monotonic() > self.deadline:
            self.slot.assign(None)
            raise Stopped(OUT_OF_TIME)

    def reports(self, assignment: Assignment, **changes: object) -> Iterator[Report]:
        stem = assignment.checkpoint_stem.with_name(f"{assignment.checkpoint_stem.name}-{next(self.numbers)}")
        self.slot.assign(dataclasses.replace(assignment, checkpoint_stem=stem, **changes))  # type: ignore[arg-type]
        while self.slot.assignment:
            self._check_time()
            if isinstance(reply := self.slot.step(), Failure):
                raise self._explained(reply)
            if isinstance(reply, Report):
                if any(outcome.diverged for outcome in reply.outcomes.values()):
                    raise Diverged("it diverged")
                yield reply

    def _explained(self, failure: Failure) -> Stopped:
        if self.peak > self.memory_limit:
            return TooLarge(f"it took more than the {self.memory_limit / 2**30:.1f} GB of memory that its slot has")
        if any(words in failure.message for words in _OUT_OF_MEMORY):
            return TooLarge(failure.message.strip())
        return Stopped(failure.traceback.strip() if failure.traceback.startswith("Traceback") else failure.message)
