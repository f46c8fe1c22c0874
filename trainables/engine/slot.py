"""A share of a node that trains one pack at a time. Users' code runs in its child processes, never in its own."""

import os
import tempfile
import time
from pathlib import Path
from typing import Protocol

import trainables
from trainables.engine.counters import CounterFile
from trainables.engine.forker import Forker
from trainables.engine.lease import Lease
from trainables.engine.script_trainer import ScriptTrainer
from trainables.engine.task_trainer import TaskTrainer
from trainables.protocol import BUSY, STARTED, Assignment, Failure, Reply, Report, SlotSetup
from trainables.runtime import gpu_proof, node

# The longest that a call of `step` waits for news.
POLL_SECONDS = 2.0
# A job's SIGTERM may reach a trial before the node has had time to ask its slots to stop.
_SIGNAL_LAG_SECONDS = 1.0
_PROOF_SECONDS = 300
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "PYTHON_CPU_COUNT")
# By these, Lightning and many scripts would take the worker job's tasks for ranks of their own.
_RANK_VARIABLES = ("SLURM_NTASKS", "SLURM_NPROCS", "SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "RAY_")


class Trainer(Protocol):
    forker: Forker
    #: Whether the fork server's torch is the one that trials use, so that a proof there says something.
    proves_gpu: bool

    def begin(self, assignment: Assignment) -> None: ...

    def poll(self, seconds: float, should_stop: bool) -> Report | Failure | None:
        """Train on, and give any news within about `seconds`."""

    def position(self) -> tuple[int, int | None, int | None]:
        """The whole epochs that the pack has trained, the steps since, and the steps of an epoch."""

    def is_active(self) -> bool:
        """Whether the pack has shown a sign of life, short of a report, since the last call."""

    def abandon(self) -> None:
        """End the pack's processes."""


def _environment(setup: SlotSetup) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(_RANK_VARIABLES)}
    hidden = {} if setup.gpus else {"CUDA_VISIBLE_DEVICES": ""}
    return inherited | hidden | dict.fromkeys(_THREAD_VARIABLES, str(setup.cpus)) | {"PYTHONUNBUFFERED": "1"}


class Slot:
    def __init__(self, setup: SlotSetup) -> None:
        self.setup, self.lease, self.counters = setup, Lease(setup.lease_file), CounterFile()
        environment = _environment(setup)
        self.trainer: Trainer = (
            TaskTrainer(setup, environment, self.counters)
            if setup.kind == "task"
            else ScriptTrainer(setup, environment)
        )
        self.usable = not 0 < setup.gpus < 1 or node.may_use_gpu()
        self.gpus = int(max(1, setup.gpus)) if setup.gpus and self.trainer.proves_gpu and not gpu_proof.faked() else 0
        self.proven = False
        self.assignment: Assignment | None = None
        self.silence = 0.0
        self.idle_since = time.monotonic()

    def assign(self, assignment: Assignment | None) -> None:
        """Take a pack; or with None, give up the present one."""
        if assignment:
            self.trainer.begin(assignment)
        else:
            self.trainer.abandon()
        self._hold(assignment)

    def _hold(self, assignment: Assignment | None) -> None:
        self.assignment, self.silence, self.idle_since = assignment, 0.0, time.monotonic()
        self._mark(BUSY, assignment is not None)

    def _mark(self, name: str, present: bool) -> None:
        if self.lease.node:
            marker = self.lease.node / f"{name}-{os.getpid()}"
            marker.touch() if present else marker.unlink(missing_ok=True)

    def step(self) -> Reply:
        if self.assignment is None:
            return self._wait()
        reply = self._train(self.assignment)
        if isinstance(reply, Failure):
            self.proven = False
            if self.lease.node and reply.cause in ("error", "killed") and not reply.traceback.startswith("Traceback"):
                time.sleep(_SIGNAL_LAG_SECONDS)
            if self.lease.should_stop():
                reply = Failure("preempted", "its slot was asked to stop")
        if isinstance(reply, Failure) or (reply and reply.done):
            self._hold(None)
        return reply or "busy"

    def _train(self, assignment: Assignment) -> Report | Failure | None:
        started = time.monotonic()
        reply = self.trainer.poll(min(POLL_SECONDS, assignment.stall_seconds), self.lease.should_stop())
        # Time for which this process was suspended is not the trial's silence.
        waited = min(time.monotonic() - started, 2 * POLL_SECONDS)
        self.silence = 0 if reply or self.trainer.is_active() else self.silence + waited
        if self.silence < assignment.stall_seconds:
            return reply
        self.trainer.abandon()
        return Failure("hung", f"it hung for {self.silence:.0f} s: raise stall_timeout if it was only slow")

    def _wait(self) -> Reply:
        if not self.usable or self.lease.should_stop():
            self._mark(STARTED, True)
            time.sleep(POLL_SECONDS)
            return "busy"
        if not self.proven:
            if not self.trainer.forker.ready(POLL_SECONDS):
                return "busy"
            failure = self._prove_gpus() if self.gpus else None
            self.proven, self.usable, self.idle_since = True, failure is None, time.monotonic()
            self._mark(STARTED, True)
            return failure or "idle"
        # Work that another slot's result creates is taken up quickly, and a long wait costs the driver little.
        time.sleep(min(1, (time.monotonic() - self.idle_since) / 4))
        return "idle"

    def _prove_gpus(self) -> Failure | None:
        forker, root = self.trainer.forker, Path(trainables.__file__).parents[1]
        argv = [str(Path(__file__).with_name("proof_process.py")), str(root), str(self.gpus)]
        with tempfile.TemporaryFile("w+") as said, open(os.devnull) as nothing:  # noqa: PTH123
            forker.fork("script", argv, [nothing.fileno(), said.fileno()])
            hung = not forker.ended(_PROOF_SECONDS)
            forker.kill()
            said.seek(0)
            reason = "the GPU did not answer" if hung else said.read().strip() or forker.failure("").message
        return Failure("device", reason) if forker.code else None
