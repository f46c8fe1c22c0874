"""The process that writes the journal while a sweep runs: `python -m orchestrator.programs.driver OWNER_PID`.

It reads the sweep's folder from its input, trains whatever is left, brings the outputs up to date and
ends. `lifecycle.supervise` starts it, restarts it if it dies, and shows the user whatever it prints.
"""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from orchestrator.errors import Halt
from orchestrator.lifecycle import tally
from orchestrator.lifecycle.supervise import CRASHED, DONE, HALTED, SUPERSEDED
from orchestrator.outputs import findings
from orchestrator.outputs.files import write_outputs
from orchestrator.outputs.tables import write_tables
from orchestrator.programs.training import Training
from orchestrator.ray_cluster.head import Head
from orchestrator.search.planner import Planner
from orchestrator.slurm.pools import HandOver
from orchestrator.store import events
from orchestrator.store import journal as journals
from orchestrator.store.folder import Folder
from orchestrator.store.state import State
from orchestrator.system import processes
from orchestrator.tracking.client import Mirror
from trainables.errors import DISK_TROUBLE

# Drivers in a row that may start trials and end before any reaches a checkpoint.
MAX_ATTEMPTS = 8
log = logging.getLogger("orchestrator.driver")


class Driver:
    def __init__(self, folder: Folder, owner: int, say: Callable[[str], None]) -> None:
        self.folder = folder
        self.say = say
        self.head: Head | None = None
        self.stop = processes.exit_with_parent(self.close_cluster)
        reader = journals.Reader(folder, metrics=True)
        self.journal = journals.Writer(reader, journals.identify(folder, owner))
        self.plan = self.journal.state.plan
        threading.Thread(target=self._beat, daemon=True).start()

    def _beat(self) -> None:
        while True:
            time.sleep(journals.HEARTBEAT_SECONDS)
            with suppress(OSError):
                self.journal.beat()

    def run(self) -> None:
        journal = self.journal
        mirror = Mirror(self.folder)
        if journal.state.wants_to_run:
            try:
                phase, reason = self._train(mirror)
            except HandOver:
                phase, reason = "queued", ""
            except Halt as halt:
                phase, reason = "failed", str(halt)
            journal.record(events.Phase(phase, reason))
        # A job that is about to be killed leaves the outputs to its successor.
        if journal.state.phase != "queued":
            problems = [*write_outputs(self.folder, journal.state), mirror.finish(patient=not self.stop.is_set())]
            for problem in filter(None, problems):
                self.say(problem)
            journal.check()
            write_tables(self.folder, journal.state, live=False)
        journal.record(events.Close())
        tally.keep(journal.reader)
        if journal.state.phase == "finished":
            findings.keep(journal.reader)

    def _train(self, mirror: Mirror) -> tuple[events.SweepState, str]:
        state = self.journal.state
        if state.attempts_without_checkpoint >= MAX_ATTEMPTS:
            raise Halt(
                f"{MAX_ATTEMPTS} attempts in a row ended before any checkpoint: allow more time, or see the logs"
            )
        self.journal.record(events.Replan(self.plan), events.Phase("running"))
        planner = Planner(self.plan, self.journal)
        if not planner.concluded:
            self.head = Head(self.plan, self.folder, self.journal.generation)
            try:
                Training(planner, self.head, mirror, self.stop).run()
            finally:
                self.head.withdraw()
        if not planner.concluded:
            return "queued" if self.plan.placement.submitted else "interrupted", ""
        planner.clear_strays()
        return ("finished", "") if state.verdict else ("failed", _why_no_result(state))

    def close_cluster(self) -> None:
        if self.head:
            self.head.close()


def _why_no_result(state: State) -> str:
    failed = next((trial for trial in state.search if trial.state == "failed"), None)
    cause = (
        f"{failed.id} failed with {failed.error}" if failed else "they diverged, as too high a learning rate can cause"
    )
    return f"no trial gave a result: {cause}"


def main(folder: Folder, owner: int) -> int:
    channel = os.dup(1)
    with (folder.logs / "driver.log").open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    processes.log_to_stderr()
    # Ray would put the current folder first on its workers' path, where a random.py hides Python's own.
    sys.path[:] = [str(Path(entry).absolute()) for entry in sys.path]
    if Path.cwd() != folder.code:
        os.chdir(folder.run)

    def say(message: str) -> None:
        os.write(channel, f"{message}\n".encode())

    driver = None
    try:
        driver = Driver(folder, owner, say)
        driver.run()
        return DONE
    except journals.Superseded:
        return SUPERSEDED
    except Exception as error:
        log.exception("the driver has failed")
        disk = isinstance(error, OSError) and error.errno in DISK_TROUBLE
        say(f"cannot write to {folder.path}: {error}" if disk else f"{type(error).__name__}: {error}")
        return HALTED if disk else CRASHED
    finally:
        if driver:
            driver.close_cluster()


def _await_folder() -> Folder:
    named = b""
    # Byte by byte, since what follows the name is for `exit_with_parent`.
    while (byte := os.read(0, 1)) != b"\0":
        if not byte:
            os._exit(DONE)
        named += byte
    return Folder.open(Path(os.fsdecode(named)))


if __name__ == "__main__":
    os._exit(main(_await_folder(), int(sys.argv[1])))
