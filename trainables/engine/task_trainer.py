"""A slot's side of a task: it keeps a training process from pack to pack, and ends it at its first failure."""

import os
import socket
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

from trainables.engine.counters import CounterFile
from trainables.engine.forker import Forker
from trainables.engine.task_output import TaskOutput
from trainables.protocol import Assignment, Failure, Report, SlotSetup


class TaskTrainer:
    def __init__(self, setup: SlotSetup, environment: dict[str, str], counters: CounterFile) -> None:
        self.setup, self.counters = setup, counters
        self.output = TaskOutput(setup.log_folder) if setup.log_folder else None
        # The process must find this very copy of the product, which may be a snapshot.
        environment = environment | counters.environment | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        self.forker = Forker([sys.executable], ["import trainables.engine.ranks"], environment, setup.workdir)
        self.proves_gpu = True
        self.connection: Connection | None = None
        self.packs = 0
        self.awaiting = False

    def begin(self, assignment: Assignment) -> None:
        if assignment.fresh or self.forker.ended():
            self.abandon()
        self.assignment, self.packs = assignment, self.packs + 1
        if self.output:
            self.output.begin([member.id for member in assignment.members])

    def poll(self, seconds: float, should_stop: bool) -> Report | Failure | None:
        """The process watches the lease itself, so `should_stop` is not needed."""
        reply = self._poll(seconds)
        if self.output:
            self.output.flush()
        return reply

    def _poll(self, seconds: float) -> Report | Failure | None:
        if self.connection is None and not self.forker.ready(seconds):
            return None
        connection = self.connection or self._fork()
        if not self.awaiting:
            self.awaiting = True
            # A process that has ended may have left its reason to be read.
            with suppress(OSError):
                connection.send(self.assignment)
        try:
            if not connection.poll(seconds) and not self.forker.ended():
                return None
            reply = connection.recv()
        except (EOFError, OSError):
            self.forker.ended(seconds)
            self.forker.kill()
            reply = self.forker.failure("")
        self.awaiting = False
        if isinstance(reply, Failure):
            reply.fresh = self.packs == 1
            self.abandon()
        return reply

    def _fork(self) -> Connection:
        ours, theirs = socket.socketpair()
        with theirs:
            printed = [self.output.theirs] * 2 if self.output else []
            self.forker.fork("module", ["trainables.engine.task_process"], [theirs.fileno(), *printed])
        self.connection = Connection(ours.detach())
        with suppress(OSError):
            self.connection.send(self.setup)
        return self.connection

    def position(self) -> tuple[int, int | None, int | None]:
        if counted := self.counters.read():
            return counted.epoch, counted.step, counted.steps_per_epoch or None
        return self.assignment.epoch, self.assignment.step, None

    def is_active(self) -> bool:
        """A task reports at every checkpoint, so nothing else counts as a sign of life."""
        return False

    def abandon(self) -> None:
        self.forker.kill()
        self.counters.clear()
        if self.output:
            self.output.flush()
        if self.connection:
            self.connection.close()
        self.connection, self.packs, self.awaiting = None, 0, False
