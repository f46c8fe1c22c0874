"""A local sweep in processes, folders and terminals that misbehave, on real Ray."""

import os
import signal
import subprocess
import sys
import time

import pytest

from orchestrator.outputs import files
from tests.support.inline import drive, open_planner
from tests.support.sweeps import TOY, Sweep, need, read_diary, wait_for


@pytest.mark.slow
def test_a_trial_that_always_hangs_is_given_up_at_the_second_time(tmp_path):
    spec = {"trainable": "toy:HangsInEvaluate", "stall_timeout": "20s", "checkpoint_every": "1s"}
    sweep = Sweep(tmp_path, TOY | spec | {"settings": {"cure": tmp_path / "hangs", "batch_size": 64}})
    assert "hung for" in sweep.run(code=1).stderr
    assert (tmp_path / "hangs").read_text().split() == ["hang"] * 2
    wait_for(lambda: not sweep.processes(), 30)


@pytest.mark.slow
def test_a_slow_trial_a_hung_one_a_closed_pipe_a_stray_random_py_and_an_unknown_user_are_no_trouble(tmp_path):
    need(len(cores := sorted(os.sched_getaffinity(0))[:2]) == 2, "two cores")
    for name in ("random", "queue", "socket", "json"):
        (tmp_path / f"{name}.py").write_text(f"raise SystemExit('the stray {name}.py ran')")
    # Every Python of the sweep finds no entry for its user.
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text(
        "import pwd\ndef unknown(_): raise KeyError('uid not found')\npwd.getpwuid = unknown\n"
    )
    environment = {
        name: value for name, value in os.environ.items() if name not in ("USER", "LOGNAME", "LNAME", "USERNAME")
    }
    environment["PYTHONPATH"] = str(site)
    points = [{"pause": 1.0, "seed": 9}, *({"seed": seed} for seed in range(3)), {"fault": "hang"}]
    spec = {
        "include": points,
        "checkpoint_every": "1s",
        "stall_timeout": "15s",
        "settings": {"cure": tmp_path / "cure"},
    }
    sweep = Sweep(tmp_path, TOY | spec)
    line = [sys.executable, "-m", "orchestrator.sweep", sweep.spec, "--dir", sweep.dir]
    options = {"cwd": tmp_path, "env": environment | sweep.env, "preexec_fn": lambda: os.sched_setaffinity(0, cores)}
    with subprocess.Popen(line, stdout=subprocess.PIPE, **options) as process:
        process.stdout.readline()
        process.stdout.close()
    assert process.returncode == 0
    sweep.check_whole(5)
    slow, *quick, hung = sweep.state().search
    assert max(trial.ended for trial in quick) < slow.ended
    assert (hung.state, (tmp_path / "cure").exists()) == ("complete", True)


@pytest.mark.slow
def test_a_suspension_does_not_use_up_the_time_budget(tmp_path):
    spec = {
        "space": {"seed": {"low": 1, "high": 500}},
        "time_budget": "15s",
        "settings": {"pause": 0.05, "diary": tmp_path / "diary"},
    }
    sweep = Sweep(tmp_path, TOY | spec)
    process = sweep.start()
    wait_for(lambda: read_diary(tmp_path / "diary"))
    for member in (family := sweep.processes()):
        member.send_signal(signal.SIGSTOP)
    time.sleep(25)
    resumed = time.time()
    for member in family:
        member.send_signal(signal.SIGCONT)
    assert process.wait(120) == 0
    starts = [trial.started for trial in sweep.state().search]
    assert sum(start > resumed + 5 for start in starts) >= 4
    assert 15 <= sweep.state().seconds < 25


def test_an_error_in_one_output_holds_up_no_other_file(tmp_path, monkeypatch):
    drive(planner := open_planner(tmp_path, {"trainable": "xor", "settings": {"steps_per_epoch": 2}}))
    monkeypatch.setattr(files, "write_study", lambda *_: 1 / 0)
    folder = planner.journal.folder
    assert files.write_outputs(folder, planner.state) == [
        "optuna.journal could not be written (ZeroDivisionError: division by zero). The results stand."
    ]
    assert all(path.exists() for path in (folder.best, folder.model, folder.report))


def test_only_one_slot_takes_a_gpu_that_admits_one_process(tmp_path):
    """nvidia-smi is a script here, since there may be no GPU."""
    (tmp_path / "nvidia-smi").write_text(
        f"#!/bin/sh\necho '0, GPU-a{os.getpid()}, Exclusive_Process'; echo '1, GPU-b, Default'"
    )
    (tmp_path / "nvidia-smi").chmod(0o755)
    program = "from trainables.runtime.node import may_use_gpu; print(may_use_gpu(), may_use_gpu())"
    answers = [
        subprocess.check_output(
            [sys.executable, "-c", program], env={"PATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": gpu}
        )
        for gpu in "01"
    ]
    assert answers == [b"True False\n", b"True True\n"]


def test_asking_for_a_gpu_that_torch_cannot_see_gives_the_cause(tmp_path):
    refusal = Sweep(tmp_path, TOY).run("resources.gpus=1", env={"CUDA_VISIBLE_DEVICES": ""}, code=2).stderr
    assert all(words in refusal for words in ("cannot run a kernel under torch", "resources.gpus=0"))
