"""Take what a task's process prints to the logs of the trials that it is training."""

import os
import select
import threading
from contextlib import suppress
from pathlib import Path

from trainables.runtime import trial_log

# What is held between two writes, over all the trials of a pack; and the least for each, which a traceback fits.
_HELD_BYTES, _LEAST_BYTES = 2**20, 2**13
_PIPE_BYTES = 2**16


class TaskOutput:
    def __init__(self, logs: Path) -> None:
        self.logs = logs
        #: The processes write to `theirs`.
        self.ours, self.theirs = os.pipe()
        os.set_blocking(self.ours, False)
        self.trials: list[str] = []
        self.held = self.heading = b""
        self.lock = threading.Lock()
        threading.Thread(target=self._keep_reading, daemon=True).start()

    def _keep_reading(self) -> None:
        """A full pipe would hold the training up."""
        while select.select([self.ours], [], []):
            with self.lock:
                self._read()

    def _read(self) -> None:
        with suppress(BlockingIOError):
            self.held += os.read(self.ours, _PIPE_BYTES)
        if len(self.held) > 2 * (keep := max(_LEAST_BYTES, _HELD_BYTES // max(1, len(self.trials)))):
            self.held = trial_log.shortened(self.held, keep // 2)

    def begin(self, trials: list[str]) -> None:
        self.flush()
        self.trials = trials
        shared = f"[One process trains {len(trials)} trials, from {trials[0]} on. What follows is from all of them.]\n"
        self.heading = shared.encode() if len(trials) > 1 else b""

    def flush(self) -> None:
        with self.lock:
            self._read()
            content, self.held = self.held, b""
        if content:
            content, self.heading = self.heading + content, b""
            # A disk that is full or away will show at the checkpoint, where it matters.
            with suppress(OSError):
                for trial in self.trials:
                    trial_log.append(trial_log.log_path(self.logs, trial), content)
