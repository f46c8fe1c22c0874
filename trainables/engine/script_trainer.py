"""A slot's side of a script or a function: a clean process for each trial, whose output is read as it runs."""

import os

from trainables.engine.forker import Forker
from trainables.engine.invocation import invocation, program_of
from trainables.engine.script_run import Run
from trainables.protocol import Assignment, Failure, Report, SlotSetup
from trainables.runtime import meters, node
from trainables.scripts.curve import Misreport


class ScriptTrainer:
    def __init__(self, setup: SlotSetup, environment: dict[str, str]) -> None:
        self.setup = setup
        self.program = program = program_of(setup)
        # The fork server inherits this, and libraries size their thread pools by it.
        os.sched_setaffinity(0, node.claim_cores(setup.cpus))
        imports = program.source.preloads() if program.forks or setup.kind == "function" else []
        self.forker = Forker(program.python, imports, environment | {"PATH": program.search_path}, setup.workdir)
        self.proves_gpu = program.uses_its_python and program.source.imports("torch")
        self.run: Run | None = None
        self.activity = 0.0

    def begin(self, assignment: Assignment) -> None:
        self.assignment = assignment

    def poll(self, seconds: float, should_stop: bool) -> Report | Failure | None:
        try:
            if self.run is None and should_stop:
                return Failure("preempted", "its slot was asked to stop")
            if self.run is None and not self.forker.ready(seconds):
                return None
            self.run = self.run or self._start()
            reply = self.run.poll(seconds, should_stop)
        except Misreport as error:
            reply = Failure("error", str(error), self.run.tail if self.run else "")
        except OSError as error:
            reply = Failure("storage", str(error))
        if isinstance(reply, Failure) or (reply and reply.done):
            self.abandon()
        return reply

    def _start(self) -> Run:
        folder = self.assignment.trial_folder
        assert folder
        folder.mkdir(parents=True, exist_ok=True)
        run = Run(self.setup, self.assignment, self.forker, self.program.reports_explicitly)
        how, argv, path = invocation(self.setup, self.program, self.assignment.members[0], folder)
        with open(os.devnull) as nothing:  # noqa: PTH123
            descriptors = [nothing.fileno(), *(theirs.fileno() for theirs in run.output.theirs)]
            self.forker.fork(how, argv, descriptors, path, SWEEP_TRIAL_DIR=str(folder))
        for theirs in run.output.theirs:
            theirs.close()
        return run

    def position(self) -> tuple[int, int | None, int | None]:
        return len(self.run.curve.epochs) if self.run else 0, None, None

    def is_active(self) -> bool:
        """An epoch may take hours, so output and computing count as signs of life."""
        busy = meters.cpu_seconds(meters.descendants(self.forker.server.pid))
        before, self.activity = self.activity, busy + (self.run.output.bytes if self.run else 0)
        # Idle threads use a little time too.
        return abs(self.activity - before) > 0.015

    def abandon(self) -> None:
        self.forker.kill()
        if self.run:
            self.run.close()
        self.run = None
