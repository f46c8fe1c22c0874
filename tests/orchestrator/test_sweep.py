"""A local sweep, through the command line, on real Ray and MLflow."""

import json
import os
import pty
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
from urllib.request import urlopen

import numpy as np
import optuna
import psutil
import pyarrow.parquet as pq
import pytest
import torch
from ruamel.yaml import YAML

from orchestrator.errors import Refusal
from orchestrator.lifecycle import launch
from orchestrator.store import events
from orchestrator.store.folder import Folder
from orchestrator.store.journal import Reader, Writer, identify
from orchestrator.system import machine
from tests.support.inline import drive, open_planner
from tests.support.slots import script
from tests.support.sweeps import ONE_SLOT, ROOT, TOY, Sweep, command, free_port, need, read_diary, wait_for

shared = pytest.mark.xdist_group("finished")


def refusal(sweep, *overrides):
    """From this process, which has imported torch already."""
    with pytest.raises(Refusal) as refused:
        launch.prepare(sweep.spec, overrides, sweep.dir, local=False)
    return str(refused.value)


@shared
def test_what_a_sweep_leaves(finished):
    finished.check_whole(40)
    rows, best, client = finished.trials(), finished.best(), finished.client()
    assert {"trial", "state", "objective", "epochs", "mlflow_run_id", "penalty", "lambda1", "lambda2"} <= set(rows[0])
    assert {row["state"] for row in rows} == {"complete", "pruned"}
    assert (rows[0]["penalty"], rows[0]["lambda1"]) == ("none", None)
    metrics = pq.read_table((finished.dir / "metrics.parquet").open("rb")).to_pylist()
    ratio = [row["value"] for row in metrics if (row["trial"], row["epoch"], row["name"]) == (1, 10, "balance/ratio")]
    assert ratio == [pytest.approx(1, abs=0.01)]
    assert np.isfinite([row["value"] for row in metrics]).all()

    paper = client.get_run(rows[1]["mlflow_run_id"]).data
    assert (paper.params["lambda1"], paper.metrics["lambda1"], paper.metrics["objective"]) == (
        "0.1",
        0.1,
        rows[1]["objective"],
    )
    assert paper.metrics["balance/ratio"] == ratio[0]
    assert "source" in paper.tags["code_version"]
    assert "corners" in paper.tags["data.split"]
    pruned = client.get_run(next(row for row in rows if row["state"] == "pruned")["mlflow_run_id"])
    assert (pruned.info.status, pruned.data.tags["state"], "objective" in pruned.data.metrics) == (
        "KILLED",
        "pruned",
        False,
    )
    parent = paper.tags["mlflow.parentRunId"]
    assert {file.path for file in client.list_artifacts(parent)} == {"report.html", "best.yaml"}
    winners = [run.info.run_id for run in finished.runs(client) if run.data.tags.get("winner") == "true"]
    assert winners == [best["mlflow_run_id"]]
    assert not best["partial"]
    assert finished.output.stderr == ""
    assert not re.search(r"\x1b|INFO|WARNING|Ray", finished.output.stdout)


@shared
def test_show_gives_a_trials_curve_and_weights(finished):
    state = finished.state()
    trial = state.trials[state.verdict.weights]
    found, text = json.loads(finished.ask("show", trial.id, "--json").stdout), finished.ask("show", trial.id).stdout
    logged = finished.client().get_metric_history(found["mlflow_run_id"], "train/loss")
    assert [(row["epoch"], row["train/loss"]) for row in found["curve"]] == sorted((p.step, p.value) for p in logged)
    assert trial.id in torch.load(found["weights"])
    assert (found["node"], found["repeats"]) == (socket.gethostname(), trial.source)
    assert all(words in text for words in (found["weights"], "hidden=32", f"\n10     {trial.score:.5g}"))


@shared
def test_the_study_opens_in_optuna_dashboard(finished, tmp_path):
    journal, port = shutil.copy(finished.dir / "optuna.journal", tmp_path / "optuna.journal"), free_port()
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(journal)))
    assert optuna.load_study(study_name=None, storage=storage).best_value == finished.state().ranked()[0].score
    with subprocess.Popen([f"{sys.prefix}/bin/optuna-dashboard", str(journal), "--port", str(port), "-q"]) as dashboard:
        try:
            wait_for(lambda: machine.answers(f"127.0.0.1:{port}"), 60)
            assert len(json.load(urlopen(f"http://127.0.0.1:{port}/api/studies/0"))["trials"]) == 40
        finally:
            dashboard.kill()


@shared
def test_best_yaml_trains_the_published_model_again_and_its_sweep_calls_no_other_host(finished, tmp_path):
    """The guard in every Python refuses outside calls. strace also sees those of compiled code."""
    need(shutil.which("strace"), "strace")
    again = Sweep(tmp_path, (finished.dir / "best.yaml").read_text())
    hidden = ("CI", "PYTEST_CURRENT_TEST", "DO_NOT_TRACK", "MLFLOW_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(hidden)}
    trace = ["strace", "-f", "--seccomp-bpf", "-o", tmp_path / "trace", "-e", "trace=bind,connect,sendto,listen"]
    line = [sys.executable, "-m", "orchestrator.sweep", again.spec, "--dir", again.dir]
    subprocess.run([*trace, *line], env=environment | {"HOME": str(tmp_path)}, check=True)
    calls = "\n".join(line for line in (tmp_path / "trace").read_text().splitlines() if "port=htons(0)" not in line)
    addresses = set(re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"([^"]+)"', calls))
    assert "listen(" in calls
    assert addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert not (tmp_path / ".ray").exists()

    state = finished.state()
    assert again.best()["objective"] == state.trials[state.verdict.weights].score
    program = """
import mlflow, numpy, sys
print([mlflow.pyfunc.load_model(model).predict(numpy.eye(2)).tolist() for model in sys.argv[1:]])
"""
    models = shutil.copytree(finished.dir / "model", tmp_path / "model"), again.dir / "model"
    first, second = json.loads(subprocess.check_output([sys.executable, "-c", program, *models], cwd=tmp_path))
    assert np.shape(first) == (2, 32)
    assert first == second


@shared
def test_a_copy_extends_but_refuses_another_model(finished, tmp_path):
    copy = Sweep(tmp_path, finished.spec.read_text())
    shutil.copytree(finished.dir, copy.dir)
    refused = refusal(copy, *finished.arguments, "settings.hidden=8")
    assert all(words in refused for words in ("settings.hidden: was 32, is now 8", "--dir"))
    copy.run(*finished.arguments, "trials=44", env=ONE_SLOT)
    copy.check_whole(44)
    assert copy.trials()[:40] == finished.trials()


@shared
def test_reading_a_folder_imports_nothing_heavy_and_none_of_its_code(finished, tmp_path):
    copy = shutil.copytree(finished.dir, tmp_path / "theirs")
    (copy / "trap.py").write_text("raise SystemExit('their code ran')")
    plan = (reader := Reader(Folder(copy))).state.plan
    plan.spec.trainable, plan.import_path = "trap:T", "."
    Writer(reader, identify(reader.folder)).record(events.Replan(plan), events.Close())
    for name, heavy in (
        ("status . --json", "torch|ray|mlflow|optuna|pyarrow|numpy"),
        ("status", "torch|ray|mlflow|optuna|pyarrow"),
        ("best", "torch|ray|mlflow|optuna|pyarrow"),
        ("show . 1", "torch|ray|mlflow|optuna|pyarrow"),
        ("report", "torch|ray|mlflow"),
    ):
        done = command(
            "orchestrator",
            *(name.split() if " " in name else [name, "."]),
            cwd=copy,
            env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"},
        )
        assert not re.search(rf"\| +({heavy}|trap)$", done.stderr, re.MULTILINE)
    assert not [path for path in finished.dir.rglob("*") if path.suffix in (".pkl", ".pickle")]


def test_a_dry_run_and_a_bad_spec_create_nothing(tmp_path):
    sweep = Sweep(tmp_path, script(tmp_path, "") | {"slurm": {"time": "04:00:00", "workers": 3, "gpus": 2}})
    bare = {"PATH": "/nowhere"}
    resolved = json.loads(sweep.run("settings.width=3", "--dry-run", "--json", env=bare).stdout)
    assert (resolved["slurm"]["time"], resolved["settings"]["width"], resolved["resources"]["gpus"]) == (240, 3, 1)
    preview = sweep.run("--dry-run", env=bare).stdout
    assert all(words in preview for words in ("#SBATCH --gres=gpu:2", "#SBATCH --time=240", "24 GPU-hours"))
    assert "--local" in sweep.run(env=bare, code=2).stderr
    assert "a worker has" in refusal(sweep, "resources.gpus=1", "resources.cpus=9", "slurm.cpus=2")
    assert "the compute node itself" in refusal(sweep, "tracking.uri=http://localhost:5000")
    assert not sweep.dir.exists()


def test_bad_trials_stop_no_others_a_failed_process_is_not_reused_and_retry_reruns_only_them(tmp_path):
    points = [{"seed": 3}, {"fault": "raise"}, {"fault": "die"}, {"lr": 1e38, "optimizer": "sgd"}]
    points += [{"seed": 1}, {"seed": 2}, {"fault": "poison"}, {"fault": "exit"}]
    settings = {"cure": tmp_path / "cure", "diary": (diary := tmp_path / "diary"), "epochs": 1}
    sweep = Sweep(tmp_path, TOY | {"trainable": "toy:LatePoison", "include": points, "settings": settings})
    sweep.env |= ONE_SLOT
    sweep.run()
    states = ["complete", "failed", "failed", "diverged", "complete", "complete", "failed", "failed"]
    assert [row["state"] for row in sweep.trials()] == states
    status = sweep.ask("status").stdout
    assert all(words in status for words in ("RuntimeError: asked to fail", "SystemExit: asked to exit"))
    assert "then succeeded in a fresh process" in status
    assert "in misbehave" in sweep.ask("logs").stdout
    assert ("in misbehave" in sweep.ask("logs", 1).stdout, "in misbehave" in sweep.ask("logs", 0).stdout) == (
        True,
        False,
    )
    died = json.loads(sweep.ask("show", "trial-2", "--json").stdout)
    assert (died["state"], died["settings"]["fault"], died["weights"]) == ("failed", "die", None)
    assert [(one["node"], one["cause"]) for one in died["failures"]] == [(socket.gethostname(), "killed")] * 6
    assert "asked to fail" in sweep.ask("show", 1).stdout
    assert "trial-0000 to trial-0007" in sweep.ask("show", 8, code=2).stderr
    assert "is not a trial" in sweep.ask("logs", "../driver", code=2).stderr
    assert "already ended" in sweep.ask("cancel", 0).stdout
    (tmp_path / "cure").touch()
    diary.unlink()
    sweep.ask("retry")
    sweep.check_whole(8)
    assert [row["state"] for row in sweep.trials()] == [state.replace("failed", "complete") for state in states]
    assert len(read_diary(diary)) == 4 * 4


def test_when_every_trial_fails_the_cause_is_given(tmp_path):
    sweep = Sweep(tmp_path, script(tmp_path, "raise OSError('no luck')") | {"space": {"x": {"low": 1, "high": 500}}})
    assert "no luck" in sweep.run(code=1, env=ONE_SLOT).stderr
    assert sweep.status()["state"] == "failed"
    assert "no winner" in sweep.ask("best", code=1).stdout


@pytest.mark.slow
def test_the_terminal_shows_leaders_and_slots_a_second_command_changes_nothing_and_cancel_stops_it(tmp_path):
    spec = {
        "space": {"seed": [1, 2, 3]},
        "settings": {"pause": 0.1, "epochs": 500},
        "resources": {"cpus": 1},
        "pack": 1,
    }
    sweep = Sweep(tmp_path, TOY | spec)
    screen, line = pty.openpty()
    arguments = [sys.executable, "-m", "orchestrator.sweep", sweep.spec, "--dir", sweep.dir]
    with psutil.Popen(arguments, stdout=line, env=os.environ | sweep.env | ONE_SLOT | {"TERM": "xterm"}) as first:
        try:
            shown = b""
            while not re.search(rb"left.*trial-0000 +0\.\d+.*examples/s", shown, re.DOTALL):
                shown = shown[-5000:] + os.read(screen, 65536)
            threading.Thread(
                target=lambda: [None for _ in iter(lambda: os.read(screen, 65536), b"")], daemon=True
            ).start()
            listening = {
                one.laddr.ip
                for process in sweep.processes()
                for one in process.net_connections()
                if one.status == "LISTEN"
            }
            assert listening
            assert listening <= {"127.0.0.1", "::ffff:127.0.0.1"}
            assert "already live" in sweep.run("trials=2").stdout
            assert (sweep.status()["state"], sweep.status()["total"]) == ("running", 3)
            assert "Partial" in sweep.ask("report").stdout
            (worker,) = sweep.status()["workers"]
            assert (worker["node"], worker["device"], worker["trials"]) == (socket.gethostname(), "CPU", ["trial-0000"])
            # A batch of 16 takes 0.1 s to come.
            assert 60 < worker["examples_per_second"] < 170
            assert (worker["data_wait"] > 0.4, worker["memory"] > 2**25, worker["starved"]) == (True, True, False)
            assert sweep.ask("cancel", 0).stdout == "trial-0000 is cancelled.\n"
            wait_for(lambda: sweep.now().search[1].epoch if len(sweep.now().search) > 1 else 0)
            sweep.ask("cancel")
            assert first.wait(60) == 130
        finally:
            first.send_signal(signal.SIGKILL) if first.poll() is None else None
    assert (sweep.status()["state"], sweep.status()["workers"]) == ("cancelled", [])
    assert {run.info.status for run in sweep.runs(sweep.client())} == {"KILLED"}
    wait_for(lambda: not sweep.processes(), 30)
    assert sweep.ask("cancel", 1).stdout == "trial-0001 is cancelled.\n"
    assert (sweep.status()["state"], sweep.status()["trials"]["cancelled"]) == ("cancelled", 2)


def test_a_cancelled_trial_of_a_script_ends_its_process_cannot_win_and_can_be_run_again(tmp_path):
    text = """
        import os, sys, time
        x = int(sys.argv[1].partition("=")[2])
        print(f"loss={x}")
        if x == 1 and not os.path.exists("pid"):
            open("pid", "w").write(str(os.getpid()))
            time.sleep(600)
    """
    sweep = Sweep(tmp_path, script(tmp_path, text) | {"include": [{"x": 1}, {"x": 2}]})
    sweep.env |= ONE_SLOT
    process = sweep.start(cwd=tmp_path)
    wait_for(lambda: sweep.now().search and sweep.now().search[0].epoch)
    assert sweep.ask("logs", 0).stdout == "loss=1\n"
    sweep.ask("cancel", 0)
    assert process.wait(60) == 0
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))
    assert ([row["state"] for row in sweep.trials()], sweep.best()["params"]) == (["cancelled", "complete"], {"x": 2})
    assert "only a failed or cancelled" in sweep.ask("retry", 1, code=2).stderr
    sweep.ask("retry", 0)
    sweep.check_whole(2)
    assert sweep.best()["params"] == {"x": 1}


def test_the_image_sweep_prepares_raw_data_and_its_model_embeds_files(small_tasks, folders, tmp_path):
    settings = small_tasks["imagenet"] | {"epochs": 1, "data": str(shutil.copytree(folders, tmp_path / "raw"))}
    sweep = Sweep(
        tmp_path,
        {
            "trainable": "imagenet",
            "sampler": "grid",
            "space": {"penalty": ["none", "sgm"]},
            "settings": settings,
        },
    )
    sweep.run(env=ONE_SLOT)
    sweep.check_whole(2)
    program = "import mlflow, sys; print(mlflow.pyfunc.load_model(sys.argv[1]).predict(sys.argv[2:]).shape)"
    files = sorted(folders.glob("val/*/*"))[:3]
    assert (
        subprocess.check_output([sys.executable, "-c", program, sweep.dir / "model", *files], cwd=tmp_path)
        == b"(3, 512)\n"
    )
    again = Sweep(tmp_path, sweep.spec.read_text(), "again")
    launch.prepare(again.spec, [weights := f"settings.weights={sweep.dir}/model"], again.dir, local=False)
    assert "of the novel classes" in refusal(again, weights, "settings.split_seed=1")
    launch.prepare(sweep.spec, [f"settings.data={folders}"], sweep.dir, local=False)
    next((tmp_path / "raw").glob("train/*/*")).unlink()
    assert "the data's fingerprint" in refusal(sweep)


@pytest.mark.slow
def test_the_real_omniglot_learns(real_data, tmp_path):
    spec = YAML(typ="safe").load(ROOT / "search_spaces/omniglot.yaml") | {"trials": 1, "confirm": None}
    spec["settings"] |= {"data": real_data / "omniglot", "epochs": 2, "filters": 16, "lr": 1e-2}
    drive(planner := open_planner(tmp_path, spec | {"include": spec["include"][1:]}))
    tested = {name: found.mean for name, found in planner.state.verdict.test.items()}
    assert tested["test/accuracy"] > tested["test/within_alphabet"] > 0.35
    assert tested["test/lake_runs"] > 0.35
