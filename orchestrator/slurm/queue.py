"""A sweep's jobs, as squeue lists them. They are known by name, so no record of them can be lost."""

import os
import re
import shutil
import subprocess
import time
from collections import deque
from pathlib import Path
from typing import NamedTuple

from orchestrator.errors import Halt, Refusal
from orchestrator.spec.plan import Plan
from orchestrator.store.folder import Folder

POLL_SECONDS = 30
ROLES = ("head", "worker", "probe")
_SITE_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")
_JOB_PREFIXES = ("SLURM_", "SLURMD_", "SRUN_", "SBATCH_", "SQUEUE_", "SCANCEL_", "SUBMITIT_", "PMI_", "PMIX_", "RAY_")
_DEVICE_VARIABLES = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "OMP_NUM_THREADS")
# Sites wrap squeue in scripts that print banners, so only lines of this form are rows.
_ROW = re.compile(r"^(\d+)\|sweep-\w+-(head|worker|probe)\|([A-Z_]+)\|(.*)$", re.MULTILINE)
# Reasons for which a site that does not enforce its limits at submission keeps a job pending for ever.
_NEVER_STARTS = re.compile(r"PartitionTimeLimit|(QOS|Assoc)Max\w+Per(Job|Node)|QOSMin")
_HELD_BY_FAULT = re.compile(r"requeued held|JobHoldMaxRequeue")
_CAPPED = re.compile(r"(Max|Grp)Jobs|Max(Node|Cpu)PerUser")


class Unanswered(Halt):
    """SLURM did not answer, which says nothing about the jobs."""


class Job(NamedTuple):
    id: str
    role: str
    state: str
    #: Its nodes, or why it is pending.
    where: str

    @property
    def never_starts(self) -> bool:
        return self.state == "PENDING" and bool(_NEVER_STARTS.search(self.where))

    @property
    def is_held_by_fault(self) -> bool:
        """SLURM holds a job whose launch or prolog failed, until someone releases it."""
        return bool(_HELD_BY_FAULT.search(self.where))

    @property
    def is_capped(self) -> bool:
        """Whether it waits for another job of the same user to end."""
        return self.state == "PENDING" and bool(_CAPPED.search(self.where))

    @property
    def is_alive(self) -> bool:
        return self.state != "COMPLETING" and not self.is_held_by_fault


def available() -> bool:
    return shutil.which("sbatch") is not None


def job_name(folder: Folder, role: str) -> str:
    return f"sweep-{folder.tag}-{role}"


def inherited() -> list[str]:
    """Variables that describe the job or the machine we are in, and would mislead SLURM's commands or a new job."""
    names = [name for name in os.environ if name.startswith(_JOB_PREFIXES) or name in _DEVICE_VARIABLES]
    names += ["TMPDIR"] if "SLURM_JOB_ID" in os.environ else []
    return [name for name in names if name not in _SITE_VARIABLES]


def call(*command: str) -> str:
    hidden = set(inherited())
    environment = {name: value for name, value in os.environ.items() if name not in hidden}
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, env=environment, timeout=120, stdin=subprocess.DEVNULL
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Unanswered(f"{command[0]} failed: {error}") from error
    if done.returncode:
        raise Unanswered(done.stderr.strip() or f"{command[0]} failed")
    return done.stdout


def cluster_options(plan: Plan) -> list[str]:
    clusters = plan.spec.slurm and plan.spec.slurm.flags.get("clusters")
    return [f"--clusters={clusters}"] if clusters else []


class Jobs:
    def __init__(self, folder: Folder, plan: Plan, submitted_from: str = "") -> None:
        """`submitted_from` is where the folder was when its jobs were submitted."""
        self.folders = [folder]
        self.options = cluster_options(plan)
        # A folder that was moved takes its jobs with it. A copy has no claim on those of the original.
        if submitted_from and not _holds_sweep(origin := Folder(Path(submitted_from)), folder.id):
            self.folders.append(origin)

    def listed(self) -> list[Job]:
        names = ",".join(job_name(folder, role) for folder in self.folders for role in ROLES)
        # Without --all, an ordinary user sees no job in a hidden partition.
        rows = call("squeue", *self.options, "--all", "--me", "--noheader", f"--name={names}", "--format=%i|%j|%T|%R")
        return sorted(map(Job._make, _ROW.findall(rows)), key=lambda job: int(job.id))

    def cancel(self, doomed: list[Job]) -> None:
        if doomed:
            call("scancel", *self.options, "--quiet", *(job.id for job in doomed))

    def cancel_all(self, seconds: float = 60) -> None:
        """Cancel the sweep's jobs, any that they submit meanwhile too, and wait for them to go."""
        deadline, pause = time.monotonic() + seconds, 0.5
        while (left := self.listed()) and time.monotonic() < deadline:
            self.cancel([job for job in left if job.state != "COMPLETING"])
            time.sleep(pause)
            pause = min(2 * pause, 5)


def _holds_sweep(folder: Folder, sweep_id: str) -> bool:
    try:
        return folder.id == sweep_id
    except OSError, Refusal:
        return False


def tail(path: Path, lines: int | None) -> str:
    """With None, all of the file."""
    with path.open(encoding="utf-8", errors="replace") as file:
        return "".join(deque(file, lines and max(0, lines))).rstrip()


def log_tail(folder: Folder, role: str, since: float = 0) -> str:
    """The end of the newest log of a role that is not empty."""
    logs = sorted(folder.logs.glob(f"{role}-*.log"), key=lambda path: path.stat().st_mtime, reverse=True)
    return next(filter(None, (tail(path, 8) for path in logs if path.stat().st_mtime >= since - 1)), "")
