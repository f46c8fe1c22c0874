"""What this process may use: its SLURM allocation, or else its share of the machine."""

import math
import os
import re
import shutil
import socket
import tempfile
from pathlib import Path

import psutil

from orchestrator.errors import Halt

# Ray adds about 65 bytes to this, and a socket's path holds 103.
_LONGEST_TEMP = 36


def _cgroup(name: str) -> list[str]:
    path = Path("/sys/fs/cgroup", name)
    return path.read_text().split() if path.exists() else ["max"]


def cpus() -> int:
    if "SLURM_JOB_ID" in os.environ and "SLURM_CPUS_ON_NODE" in os.environ:
        return int(os.environ["SLURM_CPUS_ON_NODE"])
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _cgroup("cpu.max")
    return count if quota[0] == "max" else min(count, math.ceil(int(quota[0]) / int(quota[1])))


def memory() -> int:
    """In bytes."""
    megabytes = int(os.environ.get("SLURM_MEM_PER_NODE", 0)) or int(os.environ.get("SLURM_MEM_PER_CPU", 0)) * cpus()
    (limit,) = _cgroup("memory.max")
    limits = psutil.virtual_memory().total, megabytes * 2**20, 0 if limit == "max" else int(limit)
    return min(filter(None, limits))


def count_gpus(visible: str) -> int:
    """The number of devices in a value of CUDA_VISIBLE_DEVICES."""
    return len(re.findall(r"(?:^|,)\s*(?:\d|GPU-|MIG-)", visible))


def address(interface: str | None) -> str:
    """The address at which other nodes reach this one."""
    if interface is None:
        return socket.gethostbyname(socket.gethostname())
    for found in psutil.net_if_addrs().get(interface, []):
        if found.family == socket.AF_INET:
            return found.address
    raise Halt(f"{socket.gethostname()} has no IPv4 address on {interface}: change slurm.interface")


def answers(address: str) -> bool:
    """Whether something listens at host:port."""
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host, int(port)), timeout=5).close()
    except OSError, ValueError:
        return False
    return True


def private_folder(tag: str) -> Path:
    """A new folder with a short path, in place of any that a killed process left under the same tag."""
    root = Path(tempfile.gettempdir())
    root = root if len(f"{root}/sw{tag}-12345678") <= _LONGEST_TEMP else Path("/tmp")
    for old in root.glob(f"sw{tag}-*"):
        shutil.rmtree(old, ignore_errors=True)
    return Path(tempfile.mkdtemp(prefix=f"sw{tag}-", dir=root))
