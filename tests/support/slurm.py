"""A private SLURM of three nodes, each with 4 CPUs and 2 fake GPUs, and no accounting."""

import os
import subprocess
import tempfile
from collections import namedtuple
from contextlib import contextmanager
from pathlib import Path

from tests.support.sweeps import ROOT, wait_for

Job = namedtuple("Job", "id role state node")


class Slurm:
    def __init__(self, home):
        self.home, self.conf = home, str(home / "slurm.conf")

    def __call__(self, *command, check=True):
        environment = os.environ | {"SLURM_CONF": self.conf}
        return subprocess.run(
            list(map(str, command)), env=environment, capture_output=True, text=True, check=check
        ).stdout

    def jobs(self, role=None, state=None):
        rows = [row.split("|") for row in self("squeue", "-h", "-o", "%i|%j|%T|%N").splitlines()]
        jobs = [Job(number, name.rpartition("-")[2], now, node) for number, name, now, node in rows]
        return [job for job in jobs if role in (None, job.role) and state in (None, job.state)]

    def hurry(self):
        """Skip the ten seconds that a requeued job has to wait."""
        for job in self.jobs(state="PENDING"):
            self("scontrol", "update", f"job={job.id}", "StartTime=now", check=False)

    def clear(self):
        if jobs := self.jobs():
            self("scancel", *(job.id for job in jobs), check=False)
        wait_for(lambda: not self.jobs(), 60)


@contextmanager
def private_slurm():
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        script, port = ROOT / "deploy/mini-slurm", {"MINI_SLURM_PORT": str(16000 + os.getpid() % 1000 * 5)}
        subprocess.run([script, "up", home], check=True, env=os.environ | port, stdout=subprocess.DEVNULL)
        try:
            yield Slurm(Path(home))
        finally:
            subprocess.run([script, "down", home], check=True)
