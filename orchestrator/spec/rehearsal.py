"""Have a user's task rehearsed in a child process, within limits that suit a login node."""

import logging
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

from orchestrator.errors import Refusal
from orchestrator.spec.document import Document
from orchestrator.spec.plan import Plan
from trainables.engine import rehearsal_process
from trainables.protocol import Params, Rehearsal, Rehearsed

CPU_SECONDS, WALL_SECONDS, MEMORY_BYTES = 15, 60, 4 * 2**30
log = logging.getLogger(__name__)


def rehearse(document: Document, plan: Plan, points: list[Params], fork: bool) -> Rehearsed:
    """`fork` saves importing torch, if nobody has used it yet."""
    with tempfile.TemporaryDirectory() as scratch:
        request = Rehearsal(plan.spec.trainable, plan.import_path, points, plan.traits.objective, Path(scratch))
        found = _run(request, fork)
        found.read = {file: None for file in found.read if not file.startswith(scratch)}
    elsewhere = (found.needs_node and (plan.spec.slurm or plan.spec.ray_address)) or (
        not found.in_full and any(word in found.error for word in ("CUDA", "NVIDIA"))
    )
    if found.error and elsewhere:
        log.warning("The task cannot be rehearsed on this machine's CPU, so its first trial will tell: %s", found.error)
    elif found.error:
        raise Refusal(
            f"{document.places[()]}: {plan.spec.trainable} failed its rehearsal on a few batches: {found.error}\n"
            "To debug it, add --one. To go without the rehearsal, set rehearse = False in the class."
        )
    given = {name for point in points for name, value in point.items() if value != plan.traits.defaults.get(name)}
    for name in sorted(found.ignored.keys() & {*given, *plan.spec.space}):
        section = "space" if name in plan.spec.space else "settings"
        method = found.ignored[name]
        document.complain((section, name), f"has no effect: read self.settings.{name} in {method}(), or leave it out")
    return found


def _run(request: Rehearsal, fork: bool) -> Rehearsed:
    ours, theirs = socket.socketpair()
    with theirs:
        if not fork:
            line = [sys.executable, "-P", "-m", rehearsal_process.__name__, str(theirs.fileno())]
            home = {"PYTHONPATH": str(Path(rehearsal_process.__file__).parents[2])}
            pid = subprocess.Popen(line, pass_fds=[theirs.fileno()], env=os.environ | home).pid
        elif not (pid := os.fork()):
            rehearsal_process.serve(theirs.fileno())
    child, found, deadline = psutil.Process(pid), Rehearsed(request.objective), time.monotonic() + WALL_SECONDS
    try:
        with Connection(ours.detach()) as connection, suppress(EOFError, ConnectionError, psutil.NoSuchProcess):
            connection.send((request, sys.path))
            while sum(child.cpu_times()[:4]) < CPU_SECONDS and time.monotonic() < deadline:
                if child.memory_info().rss > MEMORY_BYTES:
                    break
                if connection.poll(0.05):
                    found = connection.recv()
    finally:
        # Its loader's workers are in its group.
        with suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)
        with suppress(psutil.NoSuchProcess):
            child.kill()
        child.wait()
    return found
