"""A sweep's jobs, as squeue lists them. They are known by name, so no record of them can be lost."""

import os
import shutil
import subprocess
import time
from collections import deque
from pathlib import Path
from typing import NamedTuple

from orchestrator.errors import Halt
from orchestrator.store.folder import Folder

POLL_SECONDS = 30
ROLES = ("head", "worker")
_SITE_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")
_JOB_PREFIXES = (
    "SLURM_",
    "SLURMD_",
    "SRUN_",
    "SBATCH_",
    "SQUEUE_",
    "SCANCEL_",
    "SUBMITIT_",
    "PMI_",
    "PMIX_",
    "RAY_",
)
_DEVICE_VARIABLES = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "OMP_NUM_THREADS")


class Unanswered(Halt):
    """SLURM did not answer, which says nothing about the jobs."""


class Job(NamedTuple):
    id: str
    role: str
    state: str
    #: Its nodes, or why it is pending.
    where: str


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


def jobs(folder: Folder) -> list[Job]:
    """Those that run or are going to."""
    names = ",".join(job_name(folder, role) for role in ROLES)
    rows = [
        row.split("|", 3)
        for row in call("squeue", "--noheader", f"--name={names}", "--format=%i|%j|%T|%R").splitlines()
    ]
    return sorted(Job(number, name.rpartition("-")[2], state, where) for number, name, state, where in rows)


def cancel(doomed: list[Job]) -> None:
    if doomed:
        call("scancel", "--quiet", *(job.id for job in doomed))


def cancel_all(folder: Folder, seconds: float = 60) -> None:
    """Cancel the sweep's jobs, any that they submit meanwhile too, and wait for them to go."""
    deadline, pause = time.monotonic() + seconds, 0.5
    while (left := jobs(folder)) and time.monotonic() < deadline:
        cancel([job for job in left if job.state != "COMPLETING"])
        time.sleep(pause)
        pause = min(2 * pause, 5)


def tail(path: Path, lines: int) -> str:
    with path.open(encoding="utf-8", errors="replace") as file:
        return "".join(deque(file, max(0, lines))).rstrip()


def last_words(folder: Folder, role: str, since: float = 0) -> str:
    """The end of the newest log of a role that is not empty."""
    logs = sorted(folder.logs.glob(f"{role}-*.log"), key=lambda path: path.stat().st_mtime, reverse=True)
    return next(filter(None, (tail(path, 8) for path in logs if path.stat().st_mtime >= since - 1)), "")
