"""`--estimate` on this machine, for trials whose cost is known. `./run benchmark estimate` holds it to real sweeps."""

import json
import re
import signal

import pytest

from orchestrator.lifecycle import launch, probe
from orchestrator.lifecycle.estimate import Costs, gpu_seconds
from orchestrator.search.forecast import Stint, forecast
from orchestrator.search.made_up import MadeUpCurves
from tests.support.slots import script
from tests.support.sweeps import ONE_SLOT, TOY, Sweep, wait_for
from trainables.engine.stopwatch import Timing

_SCRIPT = """
    import argparse, os, time
    parser = argparse.ArgumentParser()
    for name in ("--megabytes", "--epochs"):
        parser.add_argument(name, type=int)
    arguments = parser.parse_args()
    held = b"x" * (arguments.megabytes * 2**20)
    open(os.path.join(os.environ["SWEEP_TRIAL_DIR"], "weights"), "wb").write(bytes(10**7))
    for epoch in range(arguments.epochs):
        time.sleep(0.3)
        print(f"loss={1 / (epoch + 1)}")
"""


def planned(home, spec):
    return launch.prepare(Sweep(home, spec).spec, [], home / "sweep", local=False)[0]


def test_a_scripts_time_memory_and_disk_and_the_trial_that_does_not_fit(tmp_path):
    spec = {"space": {"megabytes": [100, 3000]}, "settings": {"epochs": 3}, "pruner": "none"}
    sweep = Sweep(tmp_path, script(tmp_path, _SCRIPT) | spec)
    done = sweep.run("--estimate", "--json", code=1, env={"SLURM_MEM_PER_NODE": "1024"})
    found = json.loads(done.stdout)
    assert "The trial with megabytes=3000 does not fit: it took more than the 0.5 GB" in done.stderr
    assert [(problem["params"], problem["fits"]) for problem in found["problems"]] == [({"megabytes": 3000}, False)]
    assert found["probe"]["seconds_per_epoch"] == pytest.approx(0.3, rel=0.25)
    assert 100 < found["probe"]["memory"] / 2**20 < 140
    assert (found["sweep"]["trials"], found["sweep"]["search_epochs"], found["sweep"]["gpu_hours"]) == (2, 6, 0)
    assert 2e7 < found["sweep"]["disk"] < 4e7
    assert {path.name for path in tmp_path.iterdir()} == {"spec.yaml", "train.py"}


def test_a_task_that_waits_for_its_data_is_timed_from_a_part_of_an_epoch(tmp_path):
    """32 steps of 0.25 s make an epoch longer than the probe trains."""
    settings = {"pause": 0.25, "batch_size": 2, "epochs": 20}
    sweep = Sweep(tmp_path, TOY | {"settings": settings, "resources": {"cpus": 1}})
    found = json.loads(sweep.run("--estimate", "--json").stdout)
    assert found["probe"]["seconds_per_epoch"] == pytest.approx(8, rel=0.15)
    assert found["probe"]["examples_per_second"] == pytest.approx(8, rel=0.15)
    assert found["probe"]["loading_is_the_limit"]
    assert found["sweep"]["training_seconds"] == pytest.approx(20 * 8, rel=0.25)


def test_the_text_gives_each_figure_with_its_range(tmp_path):
    sweep = Sweep(tmp_path, script(tmp_path, "print('loss=1')") | {"space": {"x": [1, 2, 3]}})
    shown = sweep.run("--estimate", env=ONE_SLOT).stdout
    assert re.search(r"about 3 trials .*Wall time +0:.* to 0:.*Disk +\d+ MB \(\d+ MB to \d+ MB\)", shown, re.DOTALL)


def test_an_interrupted_probe_leaves_nothing(tmp_path):
    sweep = Sweep(tmp_path, script(tmp_path, "import time\nopen('began', 'w')\ntime.sleep(99)"))
    process = sweep.start("--estimate", cwd=tmp_path)
    wait_for((tmp_path / "began").exists)
    process.send_signal(signal.SIGINT)
    assert process.wait(20) == 130
    wait_for(lambda: not sweep.processes(), 10)
    assert not list(tmp_path.glob(".estimate*"))


def test_the_probe_tries_each_model_once_and_the_largest_whatever_its_sample(tmp_path):
    free = {"lr": {"low": 1e-4, "high": 1, "log": True}}
    assert len(probe.points(planned(tmp_path, {"trainable": "xor", "trials": 9, "space": free}))) == 1
    space = free | {"hidden": {"low": 1, "high": 1000}}
    points = probe.points(planned(tmp_path, {"trainable": "xor", "trials": 9, "space": space}))
    assert sorted(point["hidden"] for point, typical in points if typical) == [126, 376, 626, 876]
    assert [point["hidden"] for point, typical in points if not typical] == [1000, 1]


def test_a_forecast_fills_the_slots_and_bills_a_worker_until_it_leaves(tmp_path):
    jobs = {"workers": 2, "gpus": 1, "idle": "10s"}
    plan = planned(tmp_path, TOY | {"space": {"seed": [1, 2, 3]}, "settings": {"epochs": 10}, "slurm": jobs, "pack": 1})
    run = forecast(
        plan, Costs([[Timing(1, loading=5, start=1, epoch=10, test=2, saved=30, final=10)]]), MadeUpCurves(plan, 0.1, 0)
    )
    search = sorted((stint.slot, stint.end) for stint in run.stints if stint.stage == "search")
    assert [slot for slot, _ in search] == [0, 0, 1]
    assert (search[0][1], run.kept) == (106, 10)
    stints = [Stint(0, 0, 100, "search", 1, 1), Stint(1, 0, 20, "search", 1, 1), Stint(1, 25, 30, "search", 1, 1)]
    assert gpu_seconds(plan, stints, 999, 0, joining=3) == (3 + 100) + (3 + 40)
    assert gpu_seconds(plan, [*stints, Stint(1, 95, 100, "test", 1, 0)], 999, 0, 3) == 103 + 43 + (3 + 5)
