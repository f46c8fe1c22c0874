"""Workers as jobs of their own: as many as there is work for, renewed when they end."""

import logging
import math
import time
from contextlib import suppress

from orchestrator.errors import Halt, Refusal
from orchestrator.slurm import queue, scripts, submit
from orchestrator.slurm.allowance import Allowance
from orchestrator.slurm.pools import HandOver, Needs
from orchestrator.slurm.srun_pool import SrunPool
from orchestrator.spec.plan import Plan
from orchestrator.store import events
from orchestrator.store.journal import Writer

# Even when something has changed, the controller is asked no more often than this.
_SHORTEST_POLL_SECONDS = 5
log = logging.getLogger(__name__)


class JobPool:
    def __init__(self, plan: Plan, journal: Writer) -> None:
        self.plan, self.journal, self.folder, self.state = plan, journal, journal.folder, journal.state
        self.jobs = queue.Jobs(self.folder, plan)
        self.own = SrunPool(plan, journal) if plan.placement.head_trains else None
        self.allowance = Allowance(plan.placement.nodes, self.state.advances)
        self.polled, self.urgent_until = -math.inf, 0.0
        self.seen: tuple = ()
        #: Jobs that were submitted and that squeue has never listed.
        self.unlisted: set[str] = set()
        #: The nodes that pending jobs have been told to avoid, and a set without which the site has none.
        self.avoided: set[str] = set()
        self.indispensable: set[str] | None = None

    def can_add_node(self) -> bool:
        return self.indispensable is None or bool(self.own and self.own.can_add_node())

    def reconcile(self, needs: Needs) -> None:
        if self.own:
            self.own.reconcile(needs)
        now, wanted = time.monotonic(), submit.workers_for(self.plan, needs.demand)
        if (news := (wanted, len(needs.places), len(self.state.excluded), needs.stuck)) != self.seen:
            # A job stays in the queue for a few seconds after its node has left the cluster.
            self.seen, self.urgent_until = news, now + 3 * _SHORTEST_POLL_SECONDS
        urgent = now < self.urgent_until or self.allowance.is_retry_due()
        if now - self.polled < (_SHORTEST_POLL_SECONDS if urgent else queue.POLL_SECONDS):
            return
        self.polled = now
        self.allowance.observe(self.state.advances, needs.employed)
        if self.own and self.own.usable():
            wanted = max(wanted - 1, needs.stuck)
        try:
            self._reconcile(wanted, needs)
        except queue.Unanswered as error:
            log.warning("SLURM did not answer: %s", error)

    def _reconcile(self, wanted: int, needs: Needs) -> None:
        workers = self._weed(self.jobs.listed(), needs)
        pending = [job for job in workers if job.state == "PENDING"]
        exclude = self._exclusion(needs)
        if exclude != self.avoided:
            self.avoided = exclude
            for job in pending:
                with suppress(queue.Unanswered):
                    nodes = scripts.exclusion(self.plan, "worker", exclude)
                    queue.call("scontrol", *self.jobs.options, "update", f"JobId={job.id}", f"ExcNodeList={nodes}")
        if pending and len(pending) == len(workers) and any(job.is_capped for job in pending):
            self._when_capped(pending, needs)
        surplus = len(workers) + len(self.unlisted) - wanted
        spare = pending[::-1][: max(0, surplus)]
        if needs.stuck and self.indispensable is None and not pending and not surplus and not self.own:
            # One worker makes way for another on a node that can give a second opinion.
            spare, surplus = workers[:1], -1
        self.jobs.cancel(spare)
        self.allowance.forget(job.id for job in spare)
        self._submit(-surplus, exclude, bool(workers or self.unlisted or (self.own and self.own.usable())))

    def _weed(self, jobs: list[queue.Job], needs: Needs) -> list[queue.Job]:
        """Cancel the workers that will never train, and return the others."""
        listed = [job for job in jobs if job.role == "worker"]
        # A queue that shows the head would show a worker too.
        silence = 0 if len(jobs) > len(listed) else queue.POLL_SECONDS
        working = {place.job for place in needs.places}
        # Whatever hides a job from squeue, it counts until it has come and gone.
        self.unlisted -= {job.id for job in listed}
        self.unlisted -= {
            job for job in self.unlisted - working if job in needs.employed or self._has_ended(job, silence)
        }
        if doomed := next((job for job in listed if job.never_starts), None):
            raise Halt(f"worker job {doomed.id} can never start {doomed.where}: change its options under slurm")
        held = [job for job in listed if job.is_held_by_fault]
        self.journal.record_all(
            events.Incident("scheduler", "", f"job {job.id} was replaced {job.where}") for job in held
        )
        useless = [*held, *(job for job in listed if job.state == "RUNNING" and job.where in self.state.excluded)]
        self.jobs.cancel(useless)
        return [job for job in listed if job.is_alive and job not in useless]

    def _has_ended(self, job: str, silence: float) -> bool:
        path = self.folder.logs / f"worker-{job}.log"
        return path.exists() and time.time() - path.stat().st_mtime > silence

    def _exclusion(self, needs: Needs) -> set[str]:
        """The nodes for new jobs to avoid: the dropped ones, and the suspects unless the site has no others."""
        dropped = self.state.excluded
        exclude = dropped | needs.suspects
        if self.indispensable is None and exclude - self.avoided:
            refused = submit.objection(self.plan, self.folder, "worker", exclude)
            self.indispensable = exclude if refused and "node" in refused and "SubmitJob" not in refused else None
        elif self.indispensable and not self.indispensable <= exclude | {place.node for place in needs.places}:
            self.indispensable = None
        return exclude if self.indispensable is None else set(dropped)

    def _when_capped(self, pending: list[queue.Job], needs: Needs) -> None:
        """The site runs no more jobs of this user, so the head's own job has to do the training."""
        if self.own and self.own.usable():
            self.indispensable = set(self.own.usable())
            return
        plan = self.plan.model_copy(deep=True)
        submit.let_head_train(plan, pending[0].where.strip("()"))
        self.jobs.cancel(pending)
        with suppress(Refusal):
            successor = submit.submit(plan, self.folder, "head", self.state.excluded)
            self.journal.record(events.Replan(plan), events.Submit(successor, "head"))
            raise HandOver

    def _submit(self, count: int, exclude: set[str], has_workers: bool) -> None:
        for _ in range(count):
            if not self.allowance.permits(has_workers, lambda: queue.log_tail(self.folder, "worker")):
                return
            try:
                job = submit.submit(self.plan, self.folder, "worker", exclude)
            except Refusal as refusal:
                if self.allowance.refused(str(refusal)):
                    self.journal.record(events.Incident("scheduler", "", " ".join(str(refusal).splitlines()[:-1])))
                return
            log.info("submitted worker job %s", job)
            self.journal.record(events.Submit(job, "worker"))
            self.allowance.submitted(job)
            self.unlisted.add(job)
            self.urgent_until = time.monotonic() + 3 * _SHORTEST_POLL_SECONDS
            has_workers = True
