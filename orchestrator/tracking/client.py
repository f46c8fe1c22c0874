"""The handle by which a driver, or `ui`, keeps a mirror process."""

import math
import os
import select
import subprocess
import time
from pathlib import Path

from orchestrator.store.folder import Folder
from orchestrator.system import processes

#: The mirror writes this byte to show progress. Anything else that it writes is for the user.
PULSE = b"\0"
CATCH_UP = "Run the same command to catch it up."
# How long a mirror may show no progress at the end of a sweep, and after a request to stop.
_PATIENCE_SECONDS, _HURRIED_SECONDS = 30, 10
# After a request to stop, the driver itself has only a minute.
_HURRIED_LIMIT_SECONDS = 30


class Mirror:
    def __init__(self, folder: Folder, copy: Path | None = None, label: str = "") -> None:
        self.arguments = [folder.path, *([copy, label] if copy else [])]
        self.process = self._start()
        self._said = b""

    def _start(self) -> subprocess.Popen[str]:
        return processes.spawn("orchestrator.programs.mirror", *self.arguments, stdout=subprocess.PIPE)

    def revive(self) -> None:
        if self.process.poll() is not None:
            self.process = self._start()

    def pulse(self, seconds: float) -> bool:
        """Whether the process showed progress within this time, and is still running."""
        assert self.process.stdout
        line = self.process.stdout.fileno()
        heard = os.read(line, 65536) if select.select([line], [], [], seconds)[0] else b""
        self._said += heard.replace(PULSE, b"")
        return bool(heard)

    @property
    def said(self) -> str:
        return self._said.decode(errors="replace").strip()

    def finish(self, patient: bool) -> str | None:
        """Wait for the last of the journal to be sent. Return what the user should know, if anything."""
        self.revive()
        processes.ask_to_finish(self.process)
        deadline = math.inf if patient else time.monotonic() + _HURRIED_LIMIT_SECONDS
        while self.pulse(_PATIENCE_SECONDS if patient else _HURRIED_SECONDS) and time.monotonic() < deadline:
            pass
        # Closing its input ends it, if it is stuck.
        self.process.communicate()
        if self.process.returncode and not self.said:
            cause = "its store did not answer" if patient else "the sweep was stopped before everything was sent"
            return f"MLflow is behind, since {cause}. {CATCH_UP}"
        return self.said or None
