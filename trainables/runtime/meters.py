"""Read what a slot's processes and GPUs are using. `python -m trainables.runtime.meters` prints the GPUs' readings."""

import os
import subprocess
from contextlib import suppress
from typing import NamedTuple

import psutil

_QUERY = "--query-gpu=index,uuid,utilization.gpu,memory.used,memory.total,name", "--format=csv,noheader,nounits"
_ANSWER_SECONDS = 10


class Gpus(NamedTuple):
    """Each figure is of whole GPUs, with whatever else runs on them, and None where the driver does not give it."""

    name: str
    #: The share of the last moment in which a kernel ran, as a mean over the GPUs.
    use: float | None
    #: Bytes, on the fullest of them.
    memory: int | None
    capacity: int | None


def gpus() -> Gpus | None:
    """Those in CUDA_VISIBLE_DEVICES, or None if nvidia-smi does not know them. This starts no CUDA context."""
    try:
        listed = subprocess.run(["nvidia-smi", *_QUERY], capture_output=True, text=True, timeout=_ANSWER_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return parse_gpus(listed.stdout, os.environ.get("CUDA_VISIBLE_DEVICES"))


def parse_gpus(listing: str, visible: str | None) -> Gpus | None:
    rows = [row for line in listing.splitlines() if len(row := line.split(", ", 5)) == 6]
    if visible is not None:
        # CUDA takes an index, or the start of a UUID.
        names = [name.strip() for name in visible.split(",")]
        uuids = tuple(name for name in names if name.startswith("GPU-"))
        rows = [row for row in rows if row[0] in names or row[1].startswith(uuids)]
    if not rows:
        return None
    use, used, total = ([int(row[column]) for row in rows if row[column].isdigit()] for column in (2, 3, 4))
    return Gpus(
        rows[0][5],
        sum(use) / len(use) / 100 if use else None,
        max(used) * 2**20 if used else None,
        min(total) * 2**20 if total else None,
    )


def descendants(pid: int) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return psutil.Process(pid).children(recursive=True)
    return []


def cpu_seconds(processes: list[psutil.Process]) -> float:
    """Theirs, and that of the children which they have waited for."""
    total = 0.0
    for process in processes:
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def memory(processes: list[psutil.Process]) -> int:
    """Bytes that the system cannot take back, so not those of mapped files."""
    resident, proportional = 0, 0
    for process in processes:
        with suppress(psutil.Error):
            # Forks share pages, which only the slower reading divides among them.
            found = process.memory_full_info() if len(processes) > 1 else process.memory_info()
            resident += found.rss - found.shared
            proportional += getattr(found, "pss", found.rss)
    return min(resident, proportional)


if __name__ == "__main__":
    print(gpus())
