"""Check a sweep's jobs with SLURM, and submit them."""

import logging
import math
import tempfile
import time
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from submitit.core.utils import FailedJobError, FailedSubmissionError

from orchestrator.errors import Refusal
from orchestrator.slurm import gres, queue, site
from orchestrator.slurm.scripts import Executor, job_options, roles, script
from orchestrator.spec import units
from orchestrator.spec.plan import Plan
from orchestrator.spec.schema import JobOptions
from orchestrator.store import events
from orchestrator.store.folder import Folder
from orchestrator.store.journal import Writer
from trainables.runtime.files import write_text

# How long a new job is watched for the scheduler's first reason to keep it pending.
_REASON_SECONDS = 3
log = logging.getLogger(__name__)


def objection(plan: Plan, folder: Folder, role: str, exclude: Collection[str] = ()) -> str | None:
    """What sbatch would say against the job, if anything."""
    with tempfile.TemporaryDirectory() as scratch:
        done = Executor(scratch, plan, folder, role, exclude).rehearse()
    return (done.stderr.strip() or "sbatch failed") if done.returncode else None


def _lasting_objection(plan: Plan, folder: Folder, role: str) -> str | None:
    message = objection(plan, folder, role)
    # The test says this too while the nodes are merely drained.
    if message and "node configuration is not available" in message:
        shortfall = _shortfall(plan, job_options(plan, role), Executor(tempfile.gettempdir(), plan, folder, role).flags)
        return shortfall and f"{message}: {shortfall}"
    return message


def check(plan: Plan, folder: Folder) -> None:
    """Have SLURM judge each job without running it, and fit the plan to the site."""
    if not queue.available():
        raise Refusal("the spec has a slurm section and there is no sbatch here: run it on the cluster, or add --local")
    if "\\" in str(folder.path):
        raise Refusal(f"SLURM cannot write logs under a path with a backslash: choose another --dir than {folder.path}")
    site.ensure_memory(plan)
    for role in reversed(roles(plan)):
        if not (message := _lasting_objection(plan, folder, role)):
            continue
        plain = plan.model_copy(deep=True)
        assert plain.spec.slurm
        plain.spec.slurm.head = JobOptions()
        # Unless its own options are to blame, the site wants a head that looks like a worker.
        if role == "worker" or plan.placement.mode == "single" or not _lasting_objection(plain, folder, role):
            raise _refusal(plan, role, message)
        let_head_train(plan, message.splitlines()[0])


def let_head_train(plan: Plan, reason: str) -> None:
    log.warning("This site will not run a separate head job (%s), so the head runs inside the first worker.", reason)
    plan.placement.head_trains = True


def _shortfall(plan: Plan, job: JobOptions, flags: dict[str, Any]) -> str | None:
    """Why no node of the partition could run the job, whatever its state."""
    partition = [f"--partition={flags['partition']}"] if "partition" in flags else []
    listed = queue.call(
        "sinfo", *queue.cluster_options(plan), "--all", "-h", "--exact", *partition, "-o", "%P|%c|%m|%G|%l"
    )
    rows = [row.split("|") for row in listed.split() if row.count("|") == 4]
    wanted = {
        "CPUs": job.cpus or 1,
        "MB of memory": units.megabytes(job.mem or 0),
        "GPUs": gres.requested(job, flags["nodes"]) or 0,
        "minutes": job.time or 0,
    }
    lacking = []
    for name, cpus, memory, resources, limit in rows:
        if partition or name.endswith("*"):
            gpus = gres.count(resources) or 0
            offered = int(cpus), int(memory), gpus, math.inf if limit == "infinite" else units.slurm_minutes(limit)
            short = [
                f"{have:g} {what}, not {want}"
                for (what, want), have in zip(wanted.items(), offered, strict=True)
                if want > have
            ]
            if not short:
                return None
            lacking.append(f"{name.rstrip('*')} offers {' and '.join(short)}")
    return "; ".join(dict.fromkeys(lacking)) or None


def _refusal(plan: Plan, role: str, message: str) -> Refusal:
    section = (
        "slurm.head" if role == "head" and plan.placement.mode == "jobs" and not plan.placement.head_trains else "slurm"
    )
    return Refusal(
        f"sbatch refused the {role} job:\n{message.strip()}\nChange its options under {section}; "
        f"{section}.flags.NAME=null drops a flag, and slurm.layout=single needs only one job."
    )


def submit(plan: Plan, folder: Folder, role: str, exclude: Collection[str] = ()) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        executor = Executor(scratch, plan, folder, role, exclude)
        try:
            return executor.enqueue()
        except (FailedJobError, FailedSubmissionError) as error:
            raise _refusal(plan, role, str(error)) from error


def workers_for(plan: Plan, slots: int) -> int:
    placement = plan.placement
    return min(placement.nodes, math.ceil(slots / placement.node.holds(placement.slot)))


def start(plan: Plan, journal: Writer) -> None:
    """Submit the head job. It submits the workers once it runs, so that no GPU waits for it."""
    folder, jobs = journal.folder, queue.Jobs(journal.folder, plan)
    for stale in folder.run.glob("head-*.json"):
        stale.unlink()
    try:
        reason = _submit_head(plan, journal, jobs)
        if plan.placement.mode == "jobs" and not plan.placement.head_trains:
            if not reason and "SubmitJob" in (message := objection(plan, folder, "worker") or ""):
                reason = message.splitlines()[0]
            if reason and ("QOSMin" in reason or "SubmitJob" in reason):
                _withdraw(journal, jobs)
                let_head_train(plan, reason)
                journal.record(events.Replan(plan))
                reason = _submit_head(plan, journal, jobs)
        if reason:
            raise _refusal(plan, "head", f"it was queued, but can never start: {reason}")
    except BaseException:
        _withdraw(journal, jobs)
        raise


def _withdraw(journal: Writer, jobs: queue.Jobs) -> None:
    """By number first, which needs no answer from squeue."""
    submitted = [queue.Job(job, role, "", "") for job, role in journal.state.jobs.items()]
    try:
        jobs.cancel(submitted)
    except queue.Unanswered as error:
        log.warning("Job %s could not be cancelled (%s): run `cancel` on the sweep's folder.", submitted[-1].id, error)
    with suppress(queue.Unanswered):
        jobs.cancel_all()


def _submit_head(plan: Plan, journal: Writer, jobs: queue.Jobs) -> str | None:
    """Return why it can never start, if that is so. sbatch's own test overlooks most limits of a QOS."""
    for role in roles(plan):
        write_text(journal.folder.code / f"{role}.sbatch", script(plan, journal.folder, role))
    journal.record(events.Submit(submit(plan, journal.folder, "head"), "head"))
    deadline = time.monotonic() + _REASON_SECONDS
    # The job is queued whether or not squeue answers.
    with suppress(queue.Unanswered):
        while (listed := jobs.listed()) and listed[-1].where == "(None)" and time.monotonic() < deadline:
            time.sleep(0.5)
        return next((job.where.strip("()") for job in listed if job.never_starts), None)
    return None
