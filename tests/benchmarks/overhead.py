"""Whole commands on trials so small that the orchestration is most of the cost."""

import importlib.util
import os
import sqlite3
import statistics
import time
from contextlib import closing, suppress

import psutil

from tests.benchmarks.stock import VARIANTS
from tests.support.sweeps import ROOT, Sweep, command

_RANGE = {"low": 1e-5, "high": 1, "log": True}


def xor(trials, hidden=32, steps=100, **spec):
    space = {"penalty": VARIANTS, "lambda1": _RANGE, "lambda2": _RANGE}
    settings = {"hidden": hidden, "epochs": 10, "steps_per_epoch": steps}
    return {"trainable": "xor", "trials": trials, "pruner": "none", "space": space, "settings": settings} | spec


def timed(action, *arguments, **options):
    started = time.perf_counter()
    action(*arguments, **options)
    return time.perf_counter() - started


def finished_runs(database):
    with closing(sqlite3.connect(database)) as connection:
        return connection.execute("SELECT count(*) FROM runs WHERE status = 'FINISHED'").fetchone()[0]


def against_stock_stacks(scratch, _):
    yield (
        "Trials",
        "Hidden",
        "Steps",
        "Ours",
        "Tune stack",
        "Serial loop",
        "Loop per core",
        "× faster of first two",
        "× per core",
    )
    # The first sweep on a machine also has MLflow make the empty database that later ones copy.
    first = timed(Sweep(scratch, xor(256), "first").run)
    yield "256, with an empty cache", 32, "1,000", f"{first:.1f} s", *[""] * 5
    for trials, hidden, steps in ((256, 32, 100), (24, 200, 30)):
        (home := scratch / str(trials)).mkdir()
        sweep = Sweep(home, xor(trials, hidden, steps))
        ours, peers = timed(sweep.run), []
        assert finished_runs(sweep.dir / "mlflow.db") == trials + 1
        for stack in ("tune", "serial", "per-core"):
            (folder := home / stack).mkdir()
            options = {"cwd": folder, "env": os.environ | {"PYTHONPATH": str(ROOT)}}
            peers.append(
                timed(command, "tests.benchmarks.stock", stack, trials, hidden, steps, timeout=7200, **options)
            )
            assert finished_runs(folder / "mlflow.db") == trials
        times = (f"{seconds:.1f} s" for seconds in (ours, *peers))
        yield (
            f"{trials:,}",
            hidden,
            f"{10 * steps:,}",
            *times,
            f"**{min(peers[:2]) / ours:.1f}**",
            f"**{peers[2] / ours:.1f}**",
        )


def against_hydra(scratch, _):
    yield "Trials", "Ours", "Hydra's Optuna sweeper", "×"
    if not importlib.util.find_spec("hydra_plugins.hydra_optuna_sweeper"):
        yield "not run: `pip install --pre hydra-optuna-sweeper`", "", "", ""
        return
    Sweep(scratch, xor(1), "first").run()
    ours = timed(Sweep(scratch, xor(256)).run)
    options = {"cwd": scratch, "env": os.environ | {"PYTHONPATH": str(ROOT)}}
    sweeper = "n_trials=256", "n_jobs=1", "direction=maximize", "custom_search_space=tests.benchmarks.hydra_peer.space"
    arguments = "--multirun", "hydra/sweeper=optuna", *(f"hydra.sweeper.{option}" for option in sweeper)
    peer = timed(command, "tests.benchmarks.hydra_peer", *arguments, **options)
    assert finished_runs(scratch / "mlflow.db") == 256
    yield 256, f"{ours:.1f} s", f"{peer:.1f} s", f"**{peer / ours:.1f}**"


def _watched(sweep):
    """The command's seconds, and the driver's peak memory and CPU seconds."""
    started, process, peak, busy = time.perf_counter(), sweep.start(), 0, 0
    while process.poll() is None:
        with suppress(psutil.Error):
            for driver in process.children():
                peak, busy = max(peak, driver.memory_info().rss), max(busy, sum(driver.cpu_times()[:2]))
        time.sleep(0.2)
    assert process.returncode == 0, process.stdout.read()
    return time.perf_counter() - started, peak, busy


def scale(scratch, _):
    yield "Measure", "Result"
    sweeps = {}
    for sampler in ("random", "auto"):
        for trials in (1000,) if sampler == "random" else (1000, 10_000):
            sweep = sweeps[trials] = Sweep(scratch, xor(trials, sampler=sampler), f"{sampler}{trials}")
            seconds, peak, busy = _watched(sweep)
            yield (
                f"{trials:,} trials, {sampler}",
                f"{seconds:.1f} s; {1000 * seconds / trials:.1f} ms a trial, {1000 * busy / trials:.1f} ms of it "
                f"in the driver; driver's peak {peak / 2**20:.0f} MB",
            )
    singles = Sweep(scratch, xor(1000, steps=1, pack=1), "singles")
    busy = _watched(singles)[2]
    yield (
        "1,000 trials, auto, one to a pack",
        f"{1000 / busy:.0f} packs chosen and recorded per second of the driver's CPU",
    )

    def median(*arguments, code=0):
        return f"{statistics.median(timed(command, *arguments, code=code) for _ in range(3)):.2f} s"

    yield "`--help`", median("orchestrator.sweep", "--help")
    for name, trials in (("best", 10_000), ("report", 1000), ("report", 10_000)):
        yield f"`{name}` at {trials:,} trials", median("orchestrator", name, sweeps[trials].dir)
    yield (
        "A misspelt setting in imagenet.yaml",
        median("orchestrator.sweep", ROOT / "search_spaces/imagenet.yaml", "settings.lamda1=1", code=2),
    )
