"""Job scripts, and their submission through submitit."""

import math
import re
import shlex
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from submitit import SlurmExecutor
from submitit.core.utils import FailedJobError, FailedSubmissionError

from orchestrator.cluster.placement import GPU_FLAGS, requested_gpus
from orchestrator.errors import Refusal
from orchestrator.slurm import queue
from orchestrator.snapshot import snapshot
from orchestrator.spec import units
from orchestrator.spec.plan import Plan
from orchestrator.spec.schema import Job, Slurm
from orchestrator.store.folder import Folder
from trainables.files import write_text

_HEAD = {"cpus": 2, "mem": "4G"}
_HEAD_INHERITS = ("partition", "account", "qos", "time", "setup")
# Flags that describe a worker's hardware, which the head has no use for.
_WORKER_ONLY = (*GPU_FLAGS, "constraint", "exclusive", "nodelist", "cpus-per-task", "mem")
# A site's defaults for these may come from the environment, where they would override the script.
_SITE_DEFAULTS = {"SBATCH_ACCOUNT": "account", "SBATCH_PARTITION": "partition", "SBATCH_QOS": "qos"}
_LONGEST_WARNING_SECONDS = 120
# Reasons for which a site that does not enforce its limits at submission keeps a job pending for ever.
_NEVER_STARTS = re.compile(r"PartitionTimeLimit|(QOS|Assoc)Max\w+PerJob")


def roles(plan: Plan) -> list[str]:
    return ["head", "worker"] if plan.placement.mode == "jobs" else ["head"]


def _options(plan: Plan, role: str) -> Job:
    slurm, placement = plan.spec.slurm, plan.placement
    assert slurm
    if role == "worker" or placement.mode == "single":
        return slurm.model_copy(update={"cpus": placement.node.cpus, "gpus": int(placement.node.gpus)})
    shared = {name: value for name, value in slurm.flags.items() if name not in _WORKER_ONLY and "gpu" not in name}
    inherited = {name: getattr(slurm, name) for name in _HEAD_INHERITS}
    own = slurm.head.model_dump(exclude_none=True)
    return Job().model_copy(update=_HEAD | inherited | own | {"flags": shared | slurm.head.flags})


def _flags(plan: Plan, folder: Folder, role: str) -> dict[str, Any]:
    """By sbatch's names. None stands for a flag that is left out."""
    job, slurm = _options(plan, role), plan.spec.slurm
    assert isinstance(slurm, Slurm)
    warning = (slurm.warning or 0) * 60 or min(_LONGEST_WARNING_SECONDS, (job.time or math.inf) * 60 / 4)
    named = requested_gpus(job.model_copy(update={"gpus": None})) is not None
    gres = ",".join(filter(None, [f"gpu:{job.gpus}" if job.gpus and not named else None, job.gres]))
    other_memory = job.flags.get("mem-per-cpu") or job.flags.get("mem-per-gpu")
    flags = {
        "job-name": queue.job_name(folder, role),
        **{name: getattr(job, name) for name in ("partition", "account", "qos", "constraint", "time")},
        "nodes": plan.placement.nodes if plan.placement.mode == "single" else 1,
        "ntasks-per-node": 1,
        "cpus-per-task": None if job.flags.get("cpus-per-gpu") else job.cpus,
        "gres": gres or None,
        "mem": None if other_memory else job.mem,
        "requeue": None if job.flags.get("no-requeue") else True,
        "open-mode": "append",
        # B: sends it to the batch shell alone, which has become our Python.
        "signal": f"B:USR2@{math.ceil(warning)}",
    }
    return flags | {name: None if value is False else value for name, value in job.flags.items()}


def python(plan: Plan) -> list[str]:
    return (plan.spec.slurm and plan.spec.slurm.python) or [plan.python]


class _Executor(SlurmExecutor):
    """Submits a command instead of a pickle. The journal, not submitit, carries a sweep across restarts."""

    def __init__(self, scratch: str, plan: Plan, folder: Folder, role: str) -> None:
        super().__init__(scratch)
        self.flags = {name: value for name, value in _flags(plan, folder, role).items() if value is not None}
        setup = ["trap '' USR2", "set -e", *(_options(plan, role).setup or [])]
        # submitit lets these replace its own defaults only under its own spelling.
        spelt = {name if name == "open-mode" else name.replace("-", "_"): value for name, value in self.flags.items()}
        self.update_parameters(additional_parameters=spelt, setup=setup, use_srun=False)
        program = shlex.join([*python(plan), "-u", "-m", f"orchestrator.slurm.{role}", str(folder.path)])
        self.command = f"cd {shlex.quote(str(folder.code))}\nexec {program}"
        # Paths are arguments because no quoting in a script's header can hold a line break.
        logs = str(folder.logs).replace("%", "%%")
        self.paths = [f"--chdir={plan.workdir}", f"--output={logs}/{role}-%j.log"]

    @classmethod
    def affinity(cls) -> int:
        return 2

    def _make_submission_file_text(self, command: str, uid: str) -> str:
        lines = super()._make_submission_file_text(command, uid).split("\n")
        end = lines.index("# setup")
        # submitit adds flags of its own, such as a wckey that some sites refuse.
        header = [
            line for line in lines[:end] if not line.startswith("#SBATCH") or line[10:].partition("=")[0] in self.flags
        ]
        return "\n".join(header + lines[end:])

    def _make_submission_command(self, submission_file_path: Path) -> list[str]:
        hidden = [name for name in queue.inherited() if _SITE_DEFAULTS.get(name, "job-name") in self.flags]
        return ["env", *(f"-u{name}" for name in hidden), "sbatch", *self.paths, str(submission_file_path)]

    def text(self) -> str:
        return self._make_submission_file_text(self.command, "")


def script(plan: Plan, folder: Folder, role: str) -> str:
    return _Executor(tempfile.gettempdir(), plan, folder, role).text()


def check(plan: Plan, folder: Folder) -> None:
    """Have SLURM judge each job without running it."""
    if not queue.available():
        raise Refusal("the spec has a slurm section and there is no sbatch here: run it on the cluster, or add --local")
    if "\\" in str(folder.path):
        raise Refusal(f"SLURM cannot write logs under a path with a backslash: choose another --dir than {folder.path}")
    for role in roles(plan):
        with tempfile.TemporaryDirectory() as scratch:
            executor, path = _Executor(scratch, plan, folder, role), Path(scratch, "job.sh")
            path.write_text(executor.text(), encoding="utf-8")
            *command, file = executor._make_submission_command(path)
            done = subprocess.run([*command, "--test-only", file], capture_output=True, text=True)
        if not done.returncode:
            continue
        # The test says this too while the nodes are merely drained.
        if "node configuration is not available" not in done.stderr:
            raise _refusal(plan, role, done.stderr)
        if shortfall := _shortfall(_options(plan, role), executor.flags):
            raise _refusal(plan, role, f"{done.stderr.strip()}: {shortfall}")


def _shortfall(job: Job, flags: dict[str, Any]) -> str | None:
    """Why no node of the partition could run the job, whatever its state."""
    partition = [f"--partition={flags['partition']}"] if "partition" in flags else []
    rows = [row.split("|") for row in queue.call("sinfo", "-h", "--exact", *partition, "-o", "%P|%c|%m|%G|%l").split()]
    wanted = {
        "CPUs": job.cpus or 1,
        "MB of memory": units.megabytes(job.mem or 0),
        "GPUs": requested_gpus(job) or 0,
        "minutes": job.time or 0,
    }
    lacking = []
    for name, cpus, memory, gres, limit in rows:
        if partition or name.endswith("*"):
            gpus = requested_gpus(Job(gres=re.sub(r"\(.*?\)", "", gres))) or 0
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
    section = "slurm.head" if role == "head" and plan.placement.mode == "jobs" else "slurm"
    return Refusal(
        f"sbatch refused the {role} job:\n{message.strip()}\nChange its options under {section}; "
        f"{section}.flags.NAME=null drops a flag, and slurm.layout=single needs only one job."
    )


def submit(plan: Plan, folder: Folder, role: str) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        executor = _Executor(scratch, plan, folder, role)
        try:
            return executor._submit_command(executor.command).job_id
        except (FailedJobError, FailedSubmissionError) as error:
            raise _refusal(plan, role, str(error)) from error


def workers_for(plan: Plan, slots: int) -> int:
    placement = plan.placement
    return min(placement.nodes, math.ceil(slots / placement.node.holds(placement.slot)))


def start(plan: Plan, folder: Folder) -> None:
    """Submit all of the sweep's jobs, or none."""
    snapshot(plan, folder)
    for stale in folder.run.glob("head-*.json"):
        stale.unlink()
    for role in roles(plan):
        write_text(folder.code / f"{role}.sbatch", script(plan, folder, role))
    workers = workers_for(plan, plan.total or plan.placement.slots) if plan.placement.mode == "jobs" else 0
    try:
        # The head goes last, so that it finds the workers in the queue and adds none.
        for role in ["worker"] * workers + ["head"]:
            submit(plan, folder, role)
        for job in queue.jobs(folder):
            if job.state == "PENDING" and _NEVER_STARTS.search(job.where):
                raise _refusal(plan, job.role, f"it was queued, but can never start: {job.where}")
    except Refusal:
        queue.cancel_all(folder)
        raise
