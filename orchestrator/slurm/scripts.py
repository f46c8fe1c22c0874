"""Each job's sbatch flags and script, and the submitit executor that sends it."""

import math
import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

from submitit import SlurmExecutor
from submitit.core.utils import FailedSubmissionError

from orchestrator.slurm import gres, queue
from orchestrator.spec.plan import Plan
from orchestrator.spec.schema import JobOptions, Slurm
from orchestrator.store.folder import Folder

_HEAD = {"cpus": 2, "mem": "4G"}
_HEAD_INHERITS = ("partition", "account", "qos", "time", "setup")
# Flags that describe a worker's hardware, which the head has no use for.
_WORKER_ONLY = (*gres.GPU_FLAGS, "constraint", "exclusive", "nodelist", "cpus-per-task", "mem")
# What sbatch prints, plainly or under --parsable, among whatever a site's wrapper adds.
_JOB_ID = re.compile(r"Submitted batch job (\d+)|^(\d+)(?:;\S+)?$", re.MULTILINE)
_USERS_TEMP = "ORCHESTRATOR_USERS_TMPDIR"
_LONGEST_WARNING_SECONDS = 120


def roles(plan: Plan) -> list[str]:
    return ["head", "worker"] if plan.placement.mode == "jobs" else ["head"]


def job_options(plan: Plan, role: str) -> JobOptions:
    slurm, placement = plan.spec.slurm, plan.placement
    assert slurm
    if role != "head" or placement.mode == "single" or placement.head_trains:
        return slurm.model_copy(update={"cpus": placement.node.cpus, "gpus": int(placement.node.gpus)})
    shared = {name: value for name, value in slurm.flags.items() if name not in _WORKER_ONLY and "gpu" not in name}
    inherited = {name: getattr(slurm, name) for name in _HEAD_INHERITS}
    own = slurm.head.model_dump(exclude_none=True)
    return JobOptions().model_copy(update=_HEAD | inherited | own | {"flags": shared | slurm.head.flags})


def _flags(plan: Plan, folder: Folder, role: str) -> dict[str, Any]:
    """By sbatch's names. None stands for a flag that is left out."""
    job, slurm = job_options(plan, role), plan.spec.slurm
    assert isinstance(slurm, Slurm)
    warning = (slurm.warning or 0) * 60 or min(_LONGEST_WARNING_SECONDS, (job.time or math.inf) * 60 / 4)
    named = gres.requested(job.model_copy(update={"gpus": None})) is not None
    resources = ",".join(filter(None, [f"gpu:{job.gpus}" if job.gpus and not named else None, job.gres]))
    other_memory = job.flags.get("mem-per-cpu") or job.flags.get("mem-per-gpu")
    flags = {
        "job-name": queue.job_name(folder, role),
        **{name: getattr(job, name) for name in ("partition", "account", "qos", "constraint", "time")},
        "nodes": plan.placement.nodes if plan.placement.mode == "single" and role == "head" else 1,
        "ntasks-per-node": 1,
        "cpus-per-task": None if job.flags.get("cpus-per-gpu") else job.cpus,
        "gres": resources or None,
        "mem": None if other_memory else job.mem,
        "requeue": None if job.flags.get("no-requeue") else True,
        "open-mode": "append",
        # B: sends it to the batch shell alone, which has become our Python.
        "signal": None if role == "probe" else f"B:USR2@{math.ceil(warning)}",
    }
    return flags | {name: None if value is False else value for name, value in job.flags.items()}


def exclusion(plan: Plan, role: str, nodes: Collection[str]) -> str:
    """The value of --exclude: the spec's own, and these nodes."""
    given = job_options(plan, role).flags.get("exclude")
    return ",".join([*([given] if isinstance(given, str) else []), *sorted(nodes)])


def python(plan: Plan) -> list[str]:
    return (plan.spec.slurm and plan.spec.slurm.python) or [plan.python]


class Executor(SlurmExecutor):
    """Submits a command instead of a pickle. The journal, not submitit, carries a sweep across restarts."""

    def __init__(self, scratch: str, plan: Plan, folder: Folder, role: str, exclude: Collection[str] = ()) -> None:
        super().__init__(scratch)
        flags = _flags(plan, folder, role) | {"exclude": exclusion(plan, role, exclude) or None}
        # Of several clusters, the head's is the one whose network the workers must share.
        if "," in str(flags.get("clusters")) and role == "worker":
            flags["clusters"] = os.environ.get("SLURM_CLUSTER_NAME", flags["clusters"])
        self.flags = {name: value for name, value in flags.items() if value is not None}
        setup = ["trap '' USR2", "set -e", *(job_options(plan, role).setup or [])]
        # submitit lets these replace its own defaults only under its own spelling.
        spelt = {name if name == "open-mode" else name.replace("-", "_"): value for name, value in self.flags.items()}
        self.update_parameters(additional_parameters=spelt, setup=setup, use_srun=False)
        program = shlex.join([*python(plan), "-u", "-m", f"orchestrator.programs.{role}_job", str(folder.path)])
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
        hidden = (f"-u{name}" for name in queue.inherited())
        # A job's TMPDIR may be that job's alone. Workers get the one that the user had, as the head did.
        temp = os.environ.get(_USERS_TEMP if "SLURM_JOB_ID" in os.environ else "TMPDIR")
        passed = [f"{name}={temp}" for name in ("TMPDIR", _USERS_TEMP) if temp]
        return ["env", *hidden, *passed, "sbatch", *self.paths, str(submission_file_path)]

    @staticmethod
    def _get_job_id_from_submission_command(string: bytes | str) -> str:
        text = string.decode() if isinstance(string, bytes) else string
        found = sorted(_JOB_ID.findall(text), key=lambda groups: not groups[0])
        if not found:
            raise FailedSubmissionError(f"sbatch named no job: {text}")
        return "".join(found[0])

    def text(self) -> str:
        return self._make_submission_file_text(self.command, "")

    def rehearse(self) -> subprocess.CompletedProcess[str]:
        """What sbatch would make of the job."""
        path = self.folder / "job.sh"
        path.write_text(self.text(), encoding="utf-8")
        *command, file = self._make_submission_command(path)
        return subprocess.run([*command, "--test-only", file], capture_output=True, text=True)

    def enqueue(self) -> str:
        return self._submit_command(self.command).job_id


def script(plan: Plan, folder: Folder, role: str) -> str:
    return Executor(tempfile.gettempdir(), plan, folder, role).text()
