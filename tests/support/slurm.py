"""A private SLURM of three separate hosts, each with 4 CPUs and 2 fake GPUs."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections import namedtuple
from contextlib import contextmanager
from pathlib import Path

from tests.support.sweeps import ROOT, SUPPORT, TOY, Sweep, read_diary, wait_for

Job = namedtuple("Job", "id role state node")
PAUSE, INTERVAL = 0.1, 1.0


class Slurm:
    def __init__(self, home):
        self.home, self.conf = home, str(home / "slurm.conf")

    def __call__(self, *command, check=True):
        environment = os.environ | {"SLURM_CONF": self.conf}
        return subprocess.run(
            list(map(str, command)), env=environment, capture_output=True, text=True, check=check
        ).stdout

    def jobs(self, role=None, state=None):
        rows = [row.split("|") for row in self("squeue", "--all", "-h", "-o", "%i|%j|%T|%N").splitlines()]
        jobs = [Job(number, name.rpartition("-")[2], now, node) for number, name, now, node in rows]
        return [job for job in jobs if role in (None, job.role) and state in (None, job.state)]

    def hurry(self):
        """Skip the ten seconds that a requeued job has to wait."""
        for job in re.findall(r"(\d+) BeginTime", self("squeue", "--all", "-h", "-o", "%i %r")):
            self("scontrol", "update", f"job={job}", "StartTime=now", check=False)

    def link(self, node, state):
        """Cut a node off with "down", and bring it back with "up"."""
        subprocess.run(["ip", "link", "set", f"to-{node}", state], check=True)

    def clear(self):
        if jobs := self.jobs():
            self("scancel", *(job.id for job in jobs), check=False)
        wait_for(lambda: not self.jobs(), 60)


@contextmanager
def private_slurm(port=16817, **variables):
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        Path(home).chmod(0o755)
        script, variables = ROOT / "deploy/mini-slurm", {"MINI_SLURM_PORT": str(port), **variables}
        subprocess.run([script, "up", home], check=True, env=os.environ | variables, stdout=subprocess.DEVNULL)
        try:
            yield Slurm(Path(home))
        finally:
            subprocess.run([script, "down", home], check=True)


def reveal(paths):
    """Let other users reach these folders, where they lie inside a closed one such as root's home.

    The closed folder is covered, within deploy/sealed only, by one that holds nothing else.
    """
    closed = {}
    # A link may lie in a closed folder, and so may what it leads to.
    for path in {form for given in map(Path, paths) for form in (given.absolute(), given.resolve())}:
        if shut := [parent for parent in path.parents if not parent.stat().st_mode & 0o001]:
            closed.setdefault(shut[-1], {})[path] = os.open(path, os.O_RDONLY)
    for parent, inside in closed.items():
        subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "none", parent], check=True)
        for path, descriptor in sorted(inside.items()):
            path.mkdir(parents=True, exist_ok=True)
            source = f"/proc/{os.getpid()}/fd/{descriptor}"
            subprocess.run(["mount", "--no-canonicalize", "--bind", source, path], check=True)


def toy(home, trials, epochs, name="sweep", settings=(), **slurm):
    """One seed per trial, so that a line of the diary names its trial."""
    spec = {
        "space": {"seed": list(range(1, trials + 1))},
        "settings": {"epochs": epochs, "pause": PAUSE, "diary": home / f"diary{len(name)}", **dict(settings)},
        "checkpoint_every": f"{INTERVAL}s",
        "slurm": {"time": 20, "head": {"cpus": 1}} | slurm if slurm else None,
    }
    sweep = Sweep(home, TOY | spec, name)
    sweep.steps = lambda: read_diary(home / f"diary{len(name)}")
    return sweep


def light(home, trials, epochs, name="sweep", **slurm):
    """The same as a script, for a test in which the trainer plays no part. It saves most of a sweep's CPU time."""
    sweep = toy(home, trials, epochs, name, **slurm)
    spec = json.loads(sweep.spec.read_text()) | {"objective": {"metric": "loss", "goal": "min"}, "import_path": None}
    spec |= {"trainable": shutil.copy(SUPPORT / "diary_script.py", home), "resources": {"cpus": 1}}
    spec["resources"] |= {} if {"gpus", "flags"} & slurm.keys() else {"gpus": 0}
    sweep.spec.write_text(json.dumps(spec, default=str))
    return sweep


def progress(sweep, slurm, jobs=1):
    """Wait until this many jobs have trained, and a checkpoint has followed."""
    since = time.time()
    wait_for(lambda: slurm.hurry() or len({step.job for step in sweep.steps() if step.time > since}) >= jobs, 180)
    before = sweep.now().advances
    wait_for(lambda: sweep.now().advances > before)


def finish(sweep, slurm, trials, seconds=300):
    wait_for(lambda: slurm.hurry() or time.sleep(0.5) or not slurm.jobs(), seconds)
    sweep.check_whole(trials)


def wrap(folder, program, script):
    """Put a shell script in front of one of SLURM's programs, as sites do, and return the PATH that finds it."""
    (path := folder / "bin" / program).parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/bash\nreal={shutil.which(program)}\n{script}\n")
    path.chmod(0o755)
    return {"PATH": f"{path.parent}:{os.environ['PATH']}"}
