"""The driver's training stage: packs on a Ray cluster, until the sweep is over or must stop."""

import itertools
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from orchestrator.errors import Halt
from orchestrator.lifecycle import tally
from orchestrator.outputs.tables import write_tables
from orchestrator.ray_cluster.head import Head
from orchestrator.search import assignments
from orchestrator.search.planner import Planner
from orchestrator.search.queue import Pack
from orchestrator.slurm import usage
from orchestrator.slurm.job_pool import JobPool
from orchestrator.slurm.pools import Needs, WorkerPool
from orchestrator.slurm.srun_pool import SrunPool
from orchestrator.store import cancellations, events, snapshot, telemetry
from orchestrator.store.state import UNFINISHED
from orchestrator.tracking.client import Mirror
from trainables.protocol import Assignment

if TYPE_CHECKING:
    from orchestrator.ray_cluster.slots import Slots

# How long trainers get to reach a checkpoint after a request to stop. SLURM's warning comes earlier.
GRACE_SECONDS = 20
# The sweep stops when this many nodes have been dropped since anything trained, and no other is at work.
MAX_DROPS = 3
_POOLS: dict[str, Callable[..., WorkerPool]] = {"jobs": JobPool, "single": SrunPool, "allocation": SrunPool}
_USAGE_SECONDS = 5
_TABLE_SECONDS = 30
# A longer gap between two ticks means that the driver was suspended.
_LONGEST_TICK_SECONDS = 3


class Training:
    def __init__(self, planner: Planner, head: Head, mirror: Mirror, stop: threading.Event) -> None:
        self.planner, self.plan, self.journal = planner, planner.plan, planner.journal
        self.folder, self.state = self.journal.folder, planner.state
        self.head = head
        self.mirror = mirror
        self.stop = stop
        pool = _POOLS.get(self.plan.placement.mode)
        #: None if the driver starts no workers.
        self.pool = pool(self.plan, self.journal) if pool else None
        self.numbers = itertools.count()
        self.ticked, self.clock, self.recorded = time.monotonic(), 0.0, 0.0
        self.tables_due = float(_TABLE_SECONDS)
        self.deadline = float("inf")
        self.advances, self.drops_at_advance = self.state.advances, len(self.state.excluded)
        self.telemetry = telemetry.Recorder(self.folder)

    def run(self) -> None:
        self.telemetry.record([], self.clock, self.state.seconds)
        self._cancel_requested()
        self.head.start(with_workers=self.pool is not None)
        # Only now may Ray be imported: it reads its settings when it is.
        from orchestrator.ray_cluster import slots

        if self.plan.placement.mode == "attached" and not self.head.slots():
            slot = self.plan.placement.slot
            raise Halt(f"no node of the Ray cluster has {slot.cpus} CPUs and {slot.gpus:g} GPUs: lower resources")
        self.ticked = time.monotonic()
        slots.run(
            self.planner, self, assignments.slot_setup(self.plan, self.folder, self.head.lease_file), self.head.temp
        )
        self._record_usage()

    def capacity(self) -> tuple[int, int]:
        present = self.head.slots()
        return 0 if self.stop.is_set() else present, max(present, self.plan.placement.slots)

    def assignment(self, pack: Pack) -> Assignment:
        snapshot.check_unchanged(self.plan)
        return assignments.assignment(self.planner, pack, next(self.numbers))

    def tick(self, slots: Slots) -> bool:
        self._keep_time()
        self.journal.check()
        if self.telemetry.is_due(self.clock):
            self.telemetry.record(slots.workers(), self.clock, self.state.seconds)
            self._cancel_requested()
        if self.stop.is_set():
            self.head.withdraw()
            self.deadline = min(self.deadline, self.clock + GRACE_SECONDS)
            return bool(self.planner.running) and self.clock < self.deadline
        if not self.planner.concluded:
            self._tend_nodes(slots)
        return not self.planner.concluded

    def _cancel_requested(self) -> None:
        for name in cancellations.requested(self.folder):
            if (trial := self.state.trials.get(name)) and trial.state in UNFINISHED:
                self.planner.cancel(trial)
            cancellations.withdraw(self.folder, name)

    def _keep_time(self) -> None:
        now, state = time.monotonic(), self.state
        elapsed, self.ticked = now - self.ticked, now
        if not self.plan.placement.submitted:
            state.gpu_seconds += elapsed * sum(node.gpus for node in self.head.nodes())
        elapsed = min(elapsed, _LONGEST_TICK_SECONDS)
        self.clock += elapsed
        state.seconds += elapsed * bool(self.planner.running)
        if self.clock - self.recorded > _USAGE_SECONDS:
            self._record_usage()
            tally.keep(self.journal.reader)
            self.mirror.revive()
            self._check_budget()
        if self.clock > self.tables_due:
            write_tables(self.folder, state, live=True)
            self.tables_due = self.clock + max(_TABLE_SECONDS, 100 * (time.monotonic() - now))

    def _record_usage(self) -> None:
        state, known, self.recorded = self.state, self.state.job_gpu_seconds, self.clock
        changed = {job: seconds for job, seconds in usage.by_job(self.folder).items() if seconds > known.get(job, 0)}
        total = state.gpu_seconds + sum(seconds - known.get(job, 0) for job, seconds in changed.items())
        # A sweep that waits in the queue for days should not fill its journal.
        if changed or self.planner.running or self.planner.concluded or self.head.slots():
            self.journal.record(events.Usage(state.seconds, total, changed))

    def _check_budget(self) -> None:
        limit = self.plan.spec.slurm and self.plan.spec.slurm.max_gpu_hours
        if limit and self.plan.placement.submitted and self.state.gpu_seconds >= limit * 3600:
            raise Halt(f"the sweep has used its {limit:g} GPU-hours: raise slurm.max_gpu_hours to continue")

    def _tend_nodes(self, slots: Slots) -> None:
        planner, faults, state = self.planner, self.planner.faults, self.state
        holding = sum(node.holds(self.plan.placement.slot) > 0 for node in self.head.nodes())
        unheard = holding > len({(place.node, place.job) for place in faults.slots})
        faults.more_nodes = unheard or bool(self.pool and self.pool.can_add_node())
        if state.advances > self.advances:
            self.advances, self.drops_at_advance = state.advances, len(state.excluded)
        exhausted = not faults.more_nodes or len(state.excluded) - self.drops_at_advance >= MAX_DROPS
        if state.excluded and exhausted and not unheard and not faults.usable_slots():
            nodes = sorted(state.excluded)
            raise Halt(f"no node is left to train on, after dropping {', '.join(nodes)}: {state.dropped[nodes[-1]]}")
        if self.pool:
            demand = planner.demand(self.plan.placement.slots)
            self.pool.reconcile(Needs(demand, list(faults.slots), slots.employed, faults.suspect_nodes(), slots.stuck))
