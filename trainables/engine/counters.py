"""How far a task's process has got. It keeps the figures in a nameless file, which its slot reads at any time."""

import os
import struct
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from trainables.protocol import Assignment, Failure, Report

if TYPE_CHECKING:
    from trainables.engine.pack_runner import PackRunner

_VARIABLE = "ORCHESTRATOR_COUNTERS"
_LAYOUT = struct.Struct("d5qd")
_PUBLISH_SECONDS = 0.5


class Counters(NamedTuple):
    #: On the node's monotonic clock.
    time: float
    pid: int
    epoch: int
    step: int
    #: 0 until the pack has loaded its data.
    steps_per_epoch: int
    #: Examples trained, and seconds spent waiting for them, since the process began.
    examples: int
    waited: float


class CounterFile:
    """The slot's end."""

    def __init__(self) -> None:
        # Portable builds of Python, such as uv's, have no `os.memfd_create`.
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        #: What a process needs in its environment to publish here.
        self.environment = {_VARIABLE: f"/proc/{os.getpid()}/fd/{self.file.fileno()}"}

    def read(self) -> Counters | None:
        content = os.pread(self.file.fileno(), _LAYOUT.size, 0)
        return Counters(*_LAYOUT.unpack(content)) if len(content) == _LAYOUT.size else None

    def clear(self) -> None:
        self.file.truncate(0)


class Counted:
    """A runner whose counters are published from a thread, so that the training loop does nothing for them."""

    def __init__(self, runner: "PackRunner") -> None:
        self.runner, self.lock = runner, threading.Lock()
        self.assignment: Assignment | None = None
        #: The totals of earlier packs.
        self.examples, self.waited = 0, 0.0
        self.descriptor: int | None = None
        with suppress(KeyError, OSError):
            self.descriptor = os.open(os.environ[_VARIABLE], os.O_WRONLY)
            threading.Thread(target=self._keep_publishing, daemon=True).start()

    def advance(self, assignment: Assignment, should_stop: Callable[[], bool]) -> Report | Failure:
        with self.lock:
            if assignment != self.assignment:
                before = self._count()
                self.assignment, self.examples, self.waited = assignment, before.examples, before.waited
        reply = self.runner.advance(self.assignment or assignment, should_stop)
        self._publish()
        return reply

    def _count(self) -> Counters:
        now, pid, pack, assignment = time.monotonic(), os.getpid(), self.runner.pack, self.assignment
        if pack is None or pack.assignment is not assignment:
            epoch, step = (assignment.epoch, assignment.step) if assignment else (0, 0)
            return Counters(now, pid, epoch, step, 0, self.examples, self.waited)
        examples, waited = self.examples + pack.examples, self.waited + pack.waited
        # The data is the training thread's to load, which it has done by its first step.
        return Counters(now, pid, pack.epoch, pack.step, pack.examples and pack.task.steps_per_epoch, examples, waited)

    def _publish(self) -> None:
        if self.descriptor is not None:
            with self.lock:
                os.pwrite(self.descriptor, _LAYOUT.pack(*self._count()), 0)

    def _keep_publishing(self) -> None:
        while True:
            time.sleep(_PUBLISH_SECONDS)
            self._publish()
