"""How near `--estimate` comes to real sweeps on the private SLURM, what telemetry costs, and how long `status` takes."""

import datetime
import json
import os
import re
import statistics
import tempfile
import time
from pathlib import Path

from orchestrator.lifecycle import tally
from orchestrator.search.assignments import assignment
from orchestrator.store.journal import Reader
from tests.benchmarks.overhead import timed
from tests.benchmarks.report import made_up
from tests.support.inline import open_planner
from tests.support.slots import open_slot
from tests.support.slurm import private_slurm
from tests.support.sweeps import ROOT, Sweep, command, wait_for
from trainables.engine.telemetry import Monitor
from trainables.runtime import meters

# One worker: the private cluster's nodes share their cores, which a probe of one node could not know.
_JOBS = f"slurm={{profile: {ROOT}/deploy/sites/mini.yaml, workers: 1, cpus: 2, gpus: 2, mem: 6G}}", "resources.gpus=1"
_SMALL = {
    "omniglot": ("omniglot", "trials=12", "settings.epochs=4", "settings.filters=16", "confirm={top: 2, seeds: 2}"),
    "imagenet_small": ("imagenet/tiny.tar.gz", "trials=6", "settings.epochs=3", "settings.classes.base=10"),
}


def estimate(scratch, arguments):
    yield "Spec", "Measure", "Estimated", "Real", "Error"
    with private_slurm() as slurm:
        os.environ["SLURM_CONF"] = slurm.conf
        for name, (data, *small) in _SMALL.items():
            sweep = Sweep(scratch, (ROOT / f"search_spaces/{name}.yaml").read_text(), name)
            overrides = f"settings.data={arguments.data / data}", *small, *_JOBS
            expected = json.loads(sweep.run(*overrides, "--estimate", "--json", timeout=1800).stdout)["sweep"]
            sweep.run(*overrides)
            wait_for(lambda: time.sleep(1) or not slurm.jobs(), 3600)
            state = sweep.state()
            assert state.phase == "finished"
            spans = [(role, *_span(slurm, job)) for job, role in state.jobs.items()]
            held = sum(2 * (end - start) for role, start, end in spans if role == "worker")
            began = min(start for _, start, _ in spans)
            wall, first = max(end for *_, end in spans) - began, min(trial.started for trial in state.search)
            size = sum(path.stat().st_size for path in sweep.dir.rglob("*") if path.is_file())
            for measure, ours, real in (
                ("wall time, s", expected["seconds"], wall),
                ("of that, until the first trial", expected["start_seconds"], first - began),
                ("GPU time, s", expected["gpu_hours"] * 3600, held),
                ("epochs", expected["search_epochs"] + expected["confirm_epochs"], _epochs(state)),
                ("disk, MB", expected["disk"] / 2**20, size / 2**20),
            ):
                yield f"{name}.yaml", measure, f"{ours:.0f}", f"{real:.0f}", f"{ours / real - 1:+.0%}"


def _epochs(state):
    return sum(trial.epoch for trial in state.trials.values())


def _span(slurm, job):
    """When a job started and ended, by SLURM's own record."""
    record = slurm("scontrol", "show", "job", job)
    times = (re.search(rf"\b{name}=(\S+)", record)[1] for name in ("StartTime", "EndTime"))
    return [datetime.datetime.fromisoformat(text).timestamp() for text in times]


def telemetry(scratch, arguments):
    """All the CPU time of the slot's own process and of the trainer's other threads counts as telemetry's."""
    yield "Task", "Training, CPU s", "Telemetry, CPU s", "Share"
    for name, settings in (("xor", {}), ("omniglot", {"data": arguments.data / "omniglot"})):
        (home := scratch / name).mkdir()
        spec = {
            "trainable": name,
            "settings": settings | {"epochs": 10_000},
            "pruner": "none",
            "resources": {"cpus": 1},
        }
        planner = open_planner(home, spec)
        with open_slot(planner) as slot:
            monitor = Monitor(slot)
            wait_for(lambda slot=slot: slot.step() == "idle")
            slot.assign(assignment(planner, planner.next_pack(1), 0))
            wait_for(lambda slot=slot, monitor=monitor: slot.step() and monitor.read().examples_per_second)
            (trainer,) = meters.descendants(slot.trainer.forker.server.pid)
            before, ends = _cpu_seconds(trainer.pid), time.monotonic() + 20
            while time.monotonic() < ends:
                slot.step()
                monitor.read()
            training, watching = (now - then for now, then in zip(_cpu_seconds(trainer.pid), before, strict=True))
            monitor.close()
        yield name, f"{training:.1f}", f"{watching:.3f}", f"{watching / training:.2%}"


def _cpu_seconds(trainer):
    threads = {
        int(path.parent.name): int(path.read_text().split()[0]) / 1e9
        for path in Path(f"/proc/{trainer}/task").glob("*/schedstat")
    }
    return threads.pop(trainer), sum(threads.values()) + time.process_time()


def status(scratch, _):
    """The journal is made up, and the command is the real one."""
    yield "Trials", "Epochs", "Journal, MB", "`status`, s", "Without the driver's counts, s"

    def median(folder):
        return f"{statistics.median(timed(command, 'orchestrator', 'status', folder.path) for _ in range(5)):.2f}"

    for epochs in (10, 90):
        folder = made_up(Path(tempfile.mkdtemp(dir=scratch)), 10_000, epochs, 3)
        without = median(folder)
        tally.keep(reader := Reader(folder))
        yield "10,000", epochs, round(sum(reader.sizes) / 1e6), median(folder), without
