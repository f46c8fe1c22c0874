"""Whole sweeps of users' own tasks, functions and scripts, beside the tools that they would otherwise use."""

import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.benchmarks.overhead import finished_runs, timed, xor
from tests.benchmarks.small_tasks import BATCH
from tests.support.sweeps import ROOT, Sweep, command

_HERE = Path(__file__).parent
SWEEPS = ("Shallow", 1024), ("Mlp", 1024), ("Convnet", 1024), ("Mlp", 64), ("Recurrent", 128)
_PEER = {"PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))}


def task_spec(model, trials):
    strength = {"low": 1e-5, "high": 1e-1, "log": True}
    return {
        "trainable": f"small_task_classes:{model}",
        "import_path": str(_HERE),
        "trials": trials,
        "pruner": "none",
        "confirm": "none",
        "space": {"lr": {"low": 1e-4, "high": 1e-1, "log": True}, "lambda1": strength, "lambda2": strength},
        "settings": {"epochs": 10, "batch_size": BATCH},
    }


def tasks(scratch, _):
    yield (
        "Network",
        "Trials",
        "Ours",
        "Bare loop per core",
        "×",
        "Training a trial: ours, bare",
        "Best score: ours, bare",
    )
    Sweep(scratch, xor(1), "first").run()
    cores = len(os.sched_getaffinity(0))
    for model, trials in SWEEPS:
        home = Path(tempfile.mkdtemp(dir=scratch))
        sweep = Sweep(home, task_spec(model, trials))
        ours, started = timed(sweep.run), time.perf_counter()
        line = [sys.executable, _HERE / "small_tasks.py", model, str(trials // cores), "10"]
        loops = [subprocess.Popen(line, stdout=subprocess.PIPE) for _ in range(cores)]
        scores, seconds = zip(*(map(float, loop.communicate()[0].split()) for loop in loops), strict=True)
        peer, rows = time.perf_counter() - started, sweep.trials()
        assert finished_runs(sweep.dir / "mlflow.db") == trials + 1
        training = f"{1000 * sum(row['seconds'] for row in rows) / trials:.0f}, {1000 * sum(seconds) / trials:.0f} ms"
        best = f"{max(row['objective'] for row in rows):.2f}, {max(scores):.2f}"
        yield model, f"{trials:,}", f"{ours:.1f} s", f"{peer:.1f} s", f"**{peer / ours:.1f}**", training, best


def functions(scratch, _):
    yield "Trials", "Steps a trial", "Ours", "Tune stack", "×"
    Sweep(scratch, xor(1), "first").run()
    for trials, steps in ((256, 10), (64, 100)):
        (home := scratch / str(trials)).mkdir()
        spec = xor(trials, 32, steps, trainable="short_function:fit", import_path=str(_HERE))
        for name, variants in (
            ("lambda1", ["sgm", "uniform", "weighted"]),
            ("lambda2", ["decay", "uniform", "weighted"]),
        ):
            spec["space"][name] = spec["space"][name] | {"when": {"penalty": variants}}
        sweep = Sweep(home, spec | {"objective": {"metric": "accuracy", "goal": "maximize"}})
        ours = timed(sweep.run)
        peer = timed(command, "tests.benchmarks.stock", "tune", trials, 32, steps, cwd=home, env=os.environ | _PEER)
        assert (finished_runs(sweep.dir / "mlflow.db"), finished_runs(home / "mlflow.db")) == (trials + 1, trials)
        yield trials, f"{10 * steps:,}", f"{ours:.1f} s", f"{peer:.1f} s", f"**{peer / ours:.1f}**"


def scripts(scratch, _):
    yield "Trials", "Ours", "Hydra's Optuna sweeper", "×"
    if not all(
        importlib.util.find_spec(f"hydra_plugins.hydra_{name}") for name in ("optuna_sweeper", "joblib_launcher")
    ):
        yield "not run: `pip install --pre hydra-optuna-sweeper hydra-joblib-launcher`", "", "", ""
        return
    Sweep(scratch, xor(1), "first").run()
    for trials in (64, 8):
        space = {"lr": {"low": 1e-4, "high": 1e-1, "log": True}, "width": {"low": 8, "high": 64}}
        spec = {"trainable": _HERE / "short_script.py", "objective": {"metric": "val_loss", "goal": "minimize"}}
        sweep = Sweep(scratch, spec | {"trials": trials, "space": space}, f"script{trials}")
        ours, cores = timed(sweep.run), len(os.sched_getaffinity(0))
        assert finished_runs(sweep.dir / "mlflow.db") == trials + 1
        line = "--multirun", "hydra/sweeper=optuna", "hydra/launcher=joblib", f"hydra.launcher.n_jobs={cores}"
        line += f"hydra.sweeper.n_trials={trials}", f"hydra.sweeper.n_jobs={cores}"
        line += "lr=tag(log,interval(1e-4,1e-1))", "width=range(8,64)"
        peer = timed(command, "tests.benchmarks.hydra_script_peer", *line, cwd=scratch, env=os.environ | _PEER)
        yield trials, f"{ours:.1f} s", f"{peer:.1f} s", f"**{peer / ours:.1f}**"
