"""Follow one process of a script or a function, and report its epochs."""

import math
import select
import threading
import time
from contextlib import suppress
from pathlib import Path

from trainables.engine.forker import Forker
from trainables.errors import DISK_TROUBLE
from trainables.protocol import Assignment, Failure, Outcome, Report, SlotSetup
from trainables.runtime import node
from trainables.runtime.trial_log import log_path
from trainables.scripts.curve import Curve
from trainables.scripts.listener import Listener
from trainables.scripts.output import Output

# When its slot must stop, code that saves on SIGTERM has this long to do so.
_GRACE_SECONDS = 10
_READ_SECONDS = 0.02
_LINES_IN_MESSAGE = 3
_NOT_SAVED_STATE = (".log", ".yaml")
# What argparse, click and Hydra say of an option that they do not know.
_REJECTIONS = (
    "unrecognized arguments",
    "arguments are required",
    "No such option",
    "Could not override",
    "not used by the Hf",
)


class Run:
    def __init__(self, setup: SlotSetup, assignment: Assignment, forker: Forker, explicit: bool) -> None:
        self.setup, self.assignment, self.forker = setup, assignment, forker
        (self.member,), folder = assignment.members, assignment.trial_folder
        assert folder
        log = log_path(setup.log_folder or folder.parent, self.member.id)
        self.output = Output(log)
        saved = any(path.is_file() and path.suffix not in _NOT_SAVED_STATE for path in folder.rglob("*"))
        # A function's process repeats the reports that its checkpoint covers.
        self.curve = Curve(setup.objective, log.with_suffix(".jsonl"), saved and setup.kind == "script")
        self.reported = 0
        self.listener = Listener(self.output, self.curve, explicit)
        self.since = time.monotonic()
        self.stopped = False
        self.lock, self.closed = threading.Lock(), threading.Event()
        self.error: Exception | None = None
        threading.Thread(target=self._read_between_polls, daemon=True).start()

    def _read_between_polls(self) -> None:
        """The code runs on while a driver is away, and may save past epochs that would otherwise never be recorded."""
        while not self.error and not self.closed.wait(_READ_SECONDS):
            with self.lock:
                try:
                    if not self.closed.is_set():
                        self.listener.read(final=False)
                except Exception as error:
                    self.error = error

    def close(self) -> None:
        with self.lock, suppress(OSError):
            self.closed.set()
            self.output.close()

    @property
    def tail(self) -> str:
        return "\n".join(self.output.tail)

    def poll(self, seconds: float, should_stop: bool) -> Report | Failure | None:
        with self.lock:
            if self.error:
                raise self.error
            return self._poll(seconds, should_stop)

    def _poll(self, seconds: float, should_stop: bool) -> Report | Failure | None:
        deadline = time.monotonic() + seconds
        if should_stop and not self.forker.ended():
            self.stopped = True
            self.forker.kill(_GRACE_SECONDS)
        while True:
            ended = self.forker.ended()
            self.listener.read(final=ended)
            if rung := self._rung():
                return self._report(rung)
            if ended or self.curve.diverged:
                return self._last_reply()
            if (left := deadline - time.monotonic()) <= 0:
                return self._report(len(self.curve.epochs)) if self._has_news() else None
            select.select([self.forker.line, *self.output.sockets], [], [], left)

    def _has_news(self) -> bool:
        return len(self.curve.epochs) > self.reported and not self.curve.provisional

    def _rung(self) -> int | None:
        reached = (rung for rung in self.assignment.rungs if self.reported < rung <= len(self.curve.epochs))
        return next(reached, None) if self._has_news() else None

    def _last_reply(self) -> Report | Failure:
        if self.curve.diverged:
            return self._report(len(self.curve.epochs), Outcome(diverged=True))
        if self.stopped or self.forker.code:
            if self._has_news():
                return self._report(len(self.curve.epochs))
            return Failure("preempted", "its slot was asked to stop") if self.stopped else self._failure()
        if self.curve.lost_its_end(epochs := self.member.settings.get("epochs")):
            folder = Path(str(self.assignment.trial_folder))
            aside = folder.rename(folder.with_name(f"{folder.name}.{time.time_ns()}"))
            return Failure(
                "preempted", f"a kill lost the last reports of {self.member.id}, so it starts again: see {aside}"
            )
        self.curve.finish(epochs)
        outcome, test = Outcome(complete=True), self.curve.test_score()
        if test is not None:
            outcome.test = {str(self.setup.objective.test): test} if math.isfinite(test) else {}
        return self._report(len(self.curve.epochs), outcome)

    def _failure(self) -> Failure:
        failure, last = self.forker.failure(self.tail), list(self.output.tail)[-_LINES_IN_MESSAGE:]
        if any(f"[Errno {number}]" in line for number in DISK_TROUBLE for line in last):
            return Failure("storage", last[-1], self.tail)
        failure.message += "".join(f"\n    {line}" for line in last)
        if any(words in self.tail for words in _REJECTIONS):
            failure.message += (
                "\n  It rejects an option. The names under space and settings must be its own; "
                "`arguments: hydra` and `command` pass them in other forms, and `epochs_as` renames epochs"
            )
        return failure

    def _report(self, epoch: int, ending: Outcome | None = None) -> Report:
        outcome, now = ending or Outcome(), time.monotonic()
        outcome.epochs = self.curve.epochs[self.reported : epoch]
        outcome.score = self.curve.score(epoch) if outcome.epochs else None
        outcome.replaces = self.curve.has_predecessor and not self.reported and bool(outcome.epochs)
        seconds, self.since, self.reported = now - self.since, now, epoch
        device = node.device_name("cuda" if self.setup.gpus else "cpu", self.setup.cpus)
        return Report({self.member.id: outcome}, epoch, 0, None, seconds, device, done=ending is not None)
