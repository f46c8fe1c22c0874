"""Keeps a driver running until the sweep is over, for the local command and for a SLURM head alike."""

import os
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress

from orchestrator.errors import Halt
from orchestrator.store import events
from orchestrator.store.journal import Reader, Superseded, Writer, identify
from orchestrator.system import processes

#: The driver's exit codes.
DONE, CRASHED, HALTED, SUPERSEDED = 0, 1, 3, 4
MAX_CRASHES = 3
# Longer than a driver needs to checkpoint its trainers and write the outputs.
_STOP_SECONDS = 60


def supervise(
    reader: Reader,
    signals: processes.Signals,
    watch: Callable[[], None] = lambda: None,
    standby: subprocess.Popen[str] | None = None,
) -> str:
    """Return what the driver had to say, or raise Superseded, or Halt if the folder cannot be written."""
    crashes, advances = 0, reader.state.advances
    while True:
        before = reader.state.generation
        code, message = _run_driver(standby or processes.spawn_driver(), reader, signals, watch)
        standby = None
        state = reader.refresh()
        taken_over = state.generation > before and state.owner is not None and state.owner.pid != os.getpid()
        if code == SUPERSEDED or taken_over:
            raise Superseded
        if code == HALTED:
            raise Halt(message)
        if code == DONE or signals:
            return message
        crashes, advances = 1 if state.advances > advances else crashes + 1, state.advances
        if crashes == MAX_CRASHES:
            cause = message or f"it ended with code {code}"
            set_phase(reader, "failed", f"the driver died {crashes} times in a row: {cause} (see logs/driver.log)")
            return ""


def set_phase(reader: Reader, phase: events.SweepState, reason: str = "") -> None:
    """Take the sweep from whoever has it, and leave it in `phase`."""
    while True:
        with suppress(Superseded):
            reader.refresh()
            writer = Writer(reader, identify(reader.folder))
            writer.record(events.Phase(phase, reason), events.Close())
            return


def _run_driver(
    driver: subprocess.Popen[str], reader: Reader, signals: processes.Signals, watch: Callable[[], None]
) -> tuple[int, str]:
    assert driver.stdin and driver.stdout
    with suppress(BrokenPipeError):
        os.write(driver.stdin.fileno(), os.fsencode(reader.folder.path) + b"\0")
    deadline = None
    with driver:
        while True:
            with suppress(subprocess.TimeoutExpired):
                return driver.wait(0.25), driver.stdout.read().strip()
            if signals and deadline is None:
                deadline = time.monotonic() + _STOP_SECONDS
                processes.ask_to_finish(driver)
            if deadline and (time.monotonic() > deadline or signals.impatient):
                driver.stdin.close()
            watch()
