"""Against real slurmctld and slurmd."""

import itertools
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import psutil
import pytest

from tests.support import chaos
from tests.support.slurm import INTERVAL, PAUSE, finish, light, progress, toy, wrap
from tests.support.sweeps import ROOT, SUPPORT, as_user, kill_tree, wait_for

pytestmark = pytest.mark.xdist_group("slurm")


def repeats(sweep):
    counts = Counter(step[1:4] for step in sweep.steps())
    return counts.total() - len(counts)


def test_a_head_and_two_workers(slurm, tmp_path):
    """Submitted from inside another job, in an awkward folder, with the code edited while it is queued."""
    shutil.copy(SUPPORT / "toy.py", tmp_path)
    notes = f"export HF_TOKEN=hf_s3cr3t; env > {tmp_path}/env-$SLURM_JOB_ID"
    name, slow = "a $(touch pwned) 'b' %j\n#SBATCH --bad", {"pause": 0.5, "troubles": tmp_path}
    sweep = toy(tmp_path, 6, 60, name, slow, workers=2, gpus=2, cpus=2, setup=[notes])
    outer = {
        "SLURM_JOB_ID": "999",
        "SLURM_MEM_PER_CPU": "7",
        "SLURM_NTASKS": "9",
        "CUDA_VISIBLE_DEVICES": "7",
        "SBATCH_GRES": "gpu:9",
    }
    slurm("scontrol", "update", "partition=main", "state=down")
    try:
        sweep.run(f"import_path={tmp_path}", env=outer, cwd=tmp_path)
        (tmp_path / "toy.py").write_text("raise SystemExit('edited')")
        assert not sweep.processes()
        found = sweep.status()
        assert found["state"] == "queued"
        # No worker holds a GPU, or could, before the head runs.
        assert [(job["role"], job["state"]) for job in found["jobs"]] == [("head", "PENDING")]
        assert "already live" in sweep.run().stdout
        assert len(slurm.jobs()) == 1
    finally:
        slurm("scontrol", "update", "partition=main", "state=up")
    progress(sweep, slurm, jobs=2)
    assert sweep.status()["state"] == "running"
    workers = wait_for(lambda: len(rows := sweep.status()["workers"]) == 4 and rows)
    assert {row["node"] for row in workers} == {job.node for job in slurm.jobs("worker")}
    assert Counter(row["device"] for row in workers) == {"GPU 0": 2, "GPU 1": 2}
    token = (sweep.dir / "private/ray-token").read_text()
    assert (sweep.dir / "private/ray-token").stat().st_mode & 0o077 == 0
    assert not any(token in " ".join(process.info["cmdline"] or []) for process in psutil.process_iter(["cmdline"]))
    assert not any(
        file.path == f"{sweep.dir}/mlflow.db" for process in sweep.processes() for file in process.open_files()
    )
    temps = {Path(p.environ()["RAY_TMPDIR"]).parent: p for p in sweep.processes() if p.name() == "raylet"}
    assert len(temps) == 3
    for temp, raylet in temps.items():
        assert Path(f"/proc/{raylet.pid}/root{temp}").stat().st_mode & 0o777 == 0o700
    wait_for(lambda: len({(step.job, step.gpus) for step in sweep.steps()}) == 4)
    (tmp_path / "hurry").touch()
    assert "finished" in sweep.run("--wait").stdout
    finish(sweep, slurm, 6)

    steps = sweep.steps()
    assert Counter(gpus for _, gpus in {(step.job, step.gpus) for step in steps}) == {"0": 2, "1": 2}
    for place in {(step.job, step.gpus) for step in steps}:
        seeds = [step.seed for step in steps if (step.job, step.gpus) == place]
        assert len(list(itertools.groupby(seeds))) == len(set(seeds)), "two trials shared a GPU"
    assert {step.threads for step in steps} == {1}
    for path in tmp_path.glob("env-*"):
        assert not {f"{name}={value}" for name, value in outer.items()} & set(path.read_text().splitlines())
    assert [path.name for path in sweep.dir.rglob("*") if path.is_file() and token.encode() in path.read_bytes()] == [
        "ray-token"
    ]
    holders = [path for path in sweep.dir.rglob("*") if path.is_file() and b"hf_s3cr3t" in path.read_bytes()]
    # The copy of the project has the spec.
    assert {(path.name, path.parent.stat().st_mode & 0o077) for path in holders} == {
        ("setup.sh", 0),
        (sweep.spec.name, 0),
    }
    assert sum("HF_TOKEN=hf_s3cr3t" in path.read_text() for path in tmp_path.glob("env-*")) == 3
    assert not list(tmp_path.rglob("pwned"))


@pytest.mark.parametrize("requeue", [False, True], ids=["", "and a requeued head"])
@pytest.mark.slow
def test_a_cancelled_worker_a_starved_gpu_and_preemption_of_everything(requeue, slurm, tmp_path):
    sweep = toy(tmp_path, 2, 200, settings={"troubles": tmp_path}, workers=2, cpus=1, gpus=1)
    sweep.run()
    progress(sweep, slurm, jobs=2)
    slurm("scancel", slurm.jobs("worker")[0].id)
    progress(sweep, slurm)
    # The toy task sleeps for each batch.
    wait_for(
        lambda: time.sleep(1) or re.search(r"GPU \d on n\d is starved: it waits for data", sweep.ask("status").stdout)
    )
    if requeue:
        slurm("scontrol", "requeue", slurm.jobs("head")[0].id)
        wait_for(lambda: slurm.jobs("head", "PENDING"))
        progress(sweep, slurm)
    slurm("sbatch", "--partition=urgent", "--nodes=3", "--exclusive", "--output=/dev/null", "--wait", "--wrap=true")
    (tmp_path / "hurry").touch()
    finish(sweep, slurm, 2)
    assert sweep.state().generation >= 3 + requeue
    assert repeats(sweep) <= (1 + 2 * requeue + 2) * (INTERVAL / PAUSE + 1)


@pytest.mark.slow
def test_the_warning_checkpoints_at_once_and_a_lost_head_is_replaced(slurm, tmp_path):
    sweep = toy(tmp_path, 1, 70, workers=1)
    sweep.run()
    for role in ("worker", "head"):
        progress(sweep, slurm)
        job, generation = slurm.jobs(role)[0], sweep.state().generation
        slurm("scancel", "--batch", "--signal=USR2", job.id)
        wait_for(lambda job=job: job not in slurm.jobs())
    progress(sweep, slurm)
    assert sweep.state().generation == generation + 1
    assert repeats(sweep) == 0
    kill_tree(sweep.state().owner.pid)
    finish(sweep, slurm, 1)


@pytest.mark.slow
def test_a_worker_is_not_idle_while_its_trainer_is_slow_to_start(slurm, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import os, time\ntime.sleep(6 * ('RAY_JOB_ID' in os.environ))")
    sweep = toy(tmp_path, 1, 2, workers=1, idle="3s", setup=[f"export PYTHONPATH={tmp_path}:$PYTHONPATH"])
    sweep.run()
    finish(sweep, slurm, 1)
    assert len(list((sweep.dir / "logs").glob("worker-*.log"))) == 1


@pytest.mark.slow
def test_cancelling_one_sweep_leaves_its_neighbour_and_idle_workers_leave(slurm, tmp_path):
    together = {"flags": {"nodelist": "n1"}, "head": {"cpus": 1, "flags": {"nodelist": "n2"}}}
    doomed, spared = (
        toy(tmp_path, 1, 5000, "doomed", **together),
        toy(tmp_path, 2, 50, "the spared", workers=2, idle="2s", **together),
    )
    doomed.run()
    spared.run("include=[{seed: 1, epochs: 1}]", "trials=2")
    progress(doomed, slurm)
    progress(spared, slurm)
    doomed.ask("cancel")
    assert (doomed.status()["state"], doomed.status()["jobs"]) == ("cancelled", [])
    wait_for(lambda: not doomed.processes(), 30)
    wait_for(lambda: [job.role for job in slurm.jobs()].count("worker") == 1 and spared.state().wants_to_run)
    finish(spared, slurm, 2)
    assert (repeats(spared), spared.state().generation) == (0, 2)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("slurm.partition=nowhere", "invalid partition"),
        ("slurm.flags.no-such-flag=1", "no-such-flag"),
        ("slurm.gpus=8", "2 GPUs, not 8"),
        ("slurm.head.mem=900G", "slurm.head"),
    ],
)
def test_sbatchs_refusal_is_shown_and_leaves_nothing(override, message, slurm, tmp_path):
    sweep = light(tmp_path, 1, 1, workers=1)
    assert message in sweep.run(override, code=2).stderr
    assert not slurm.jobs()
    assert not sweep.dir.exists()


def test_drained_nodes_are_no_reason_to_refuse_but_a_limit_that_is_never_met_is(slurm, tmp_path):
    sweep = light(tmp_path, 1, 1, workers=1)
    slurm("scontrol", "update", "node=n[1-3]", "state=drain", "reason=maintenance")
    slurm("scontrol", "update", "partition=main", "MaxTime=30")
    try:
        assert "main offers 30 minutes, not 120" in sweep.run("slurm.time=2h", code=2).stderr
        assert not slurm.jobs()
        sweep.run()
        assert [job.state for job in slurm.jobs()] == ["PENDING"]
        sweep.ask("cancel")
    finally:
        slurm("scontrol", "update", "partition=main", "MaxTime=UNLIMITED")
        slurm("scontrol", "update", "node=n[1-3]", "state=resume")


def test_jobs_stand_when_squeue_gives_no_answer_after_their_submission(slurm, tmp_path):
    sweep = light(tmp_path, 1, 1, workers=1, flags={"hold": True})
    sweep.run(env=wrap(tmp_path, "squeue", "echo 'Socket timed out' >&2; exit 1"))
    assert [job.role for job in slurm.jobs()] == ["head"]


def test_a_job_that_can_never_start_is_cancelled_although_squeue_then_falls_silent(slurm, tmp_path):
    sweep = light(tmp_path, 1, 1, workers=1, flags={"hold": True})
    once = (
        f'[ -e {tmp_path}/asked ] && exit 1; touch {tmp_path}/asked; $real "$@" | sed s/JobHeldUser/PartitionTimeLimit/'
    )
    assert "can never start" in sweep.run(env=wrap(tmp_path, "squeue", once), code=2).stderr
    assert not slurm.jobs()


def test_an_estimate_is_one_job_like_a_workers_which_ctrl_c_cancels(slurm, tmp_path):
    sweep = light(tmp_path, 8, 5, workers=2, gpus=2, cpus=2, mem="3G", layout="single")
    before, found = set(tmp_path.iterdir()), json.loads(sweep.run("--estimate", "--json").stdout)
    assert (found["probe"]["slots"], found["probe"]["memory_limit"]) == (2, 1.25 * 2**30)
    assert found["probe"]["node"] in ("n1", "n2", "n3")
    assert len({step.job for step in sweep.steps()} - {"-"}) == 1
    assert {step.gpus for step in sweep.steps()} == {"0", "1"}
    assert found["probe"]["seconds_per_epoch"] == pytest.approx(4 * PAUSE, rel=0.25)
    assert found["sweep"]["gpu_hours"] * 3600 == pytest.approx(4 * found["sweep"]["seconds"])
    waiting = sweep.start("--estimate", "slurm.flags.hold=true")
    assert "Probing in job" in waiting.stdout.readline()
    assert slurm("squeue", "-h", "-o", "%D %l %b").split() == ["1", "20:00", "gres:gpu:2"]
    waiting.send_signal(signal.SIGINT)
    assert (waiting.wait(30), slurm.jobs()) == (130, [])
    assert set(tmp_path.iterdir()) - before == {tmp_path / "diary5"}


def test_any_flag_can_be_changed_or_dropped(slurm, tmp_path):
    flags = {"signal": None, "requeue": None, "gpus-per-node": 2, "--mail_type": "END", "exclusive": True}
    preview = light(tmp_path, 1, 1, flags=flags, cpus=2).run("--dry-run").stdout
    head, worker = preview.split("# The worker job")
    assert all(flag in worker for flag in ("--gpus-per-node=2", "--mail-type=END", "--exclusive\n"))
    assert not any(flag in worker for flag in ("--signal", "--requeue", "--gres", "wckey"))
    assert ("--mail-type" in head, "--gpus" in head, "--exclusive" in head) == (True, False, False)


@pytest.mark.slow
def test_jobs_that_keep_failing_stop_the_sweep_with_the_reason(slurm, tmp_path):
    sweep = light(tmp_path, 1, 1, setup="no_such_module_system load", head={"setup": [], "cpus": 1})
    assert "no_such_module_system: command not found" in sweep.run("--wait", code=1).stderr
    wait_for(lambda: not slurm.jobs())
    assert "no_such_module_system" in sweep.run("--wait", "slurm.head.setup=null", code=1).stderr


@pytest.mark.slow
def test_the_cap_on_gpu_hours_stops_the_sweep_and_its_jobs(slurm, tmp_path):
    sweep = light(tmp_path, 1, 5000, gpus=2, cpus=1, max_gpu_hours=24 / 3600, setup="sleep 4", head={"setup": []})
    assert "raise slurm.max_gpu_hours" in sweep.run("resources={gpus: 1, cpus: 1}", "--wait", code=1).stderr
    # The 4 s of setup count too.
    assert 24 <= sweep.state().gpu_seconds < 50
    assert (sweep.steps()[-1].time - sweep.steps()[0].time if sweep.steps() else 0) * 2 < sweep.state().gpu_seconds - 8
    wait_for(lambda: not slurm.jobs())


@pytest.mark.slow
def test_one_allocation_of_two_nodes(slurm, tmp_path):
    sweep = toy(tmp_path, 2, 20, layout="single", workers=2, gpus=1, cpus=2)
    sweep.run()
    assert len(slurm.jobs()) == 1
    finish(sweep, slurm, 2)
    assert {trial.device.partition(":")[0] for trial in sweep.state().search} == {"n1", "n2"}


@pytest.mark.parametrize(
    "request_",
    [
        ["--gpus=4", "--cpus-per-task=2"],
        pytest.param(["--ntasks-per-node=2", "--gpus-per-task=1"], marks=pytest.mark.slow),
    ],
)
def test_every_gpu_of_the_users_own_job_is_used_however_it_was_asked_for(request_, slurm, tmp_path):
    sweep = light(tmp_path, 4, 15)
    program = [sys.executable, "-m", "orchestrator.sweep", str(sweep.spec), "resources.gpus=1", "--dir", str(sweep.dir)]
    subprocess.run(["sbatch", "--nodes=2", *request_, f"--wrap={shlex.join(program)}"], check=True, **as_user())
    finish(sweep, slurm, 4)
    assert {trial.device for trial in sweep.state().search} == {
        f"{node}: cuda, 1 threads, GPU {gpu}" for node in ("n1", "n2") for gpu in (0, 1)
    }


@pytest.mark.parametrize(("cpus", "memory", "slots"), [(1, "7G", 1), (3, "3G", 2)])
def test_inside_the_users_own_job_the_slots_are_those_of_the_allocation(cpus, memory, slots, slurm, tmp_path):
    program = [sys.executable, "-m", "orchestrator.sweep", str(light(tmp_path, 9, 1).spec), "--dry-run"]
    job = ["sbatch", f"--cpus-per-task={cpus}", f"--mem={memory}", "--output=shown", f"--wrap={shlex.join(program)}"]
    subprocess.run(job, check=True, **as_user())
    wait_for(lambda: not slurm.jobs())
    assert f"Slots: {slots}, each of 1 CPUs" in (tmp_path / "shown").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    "launcher", [["sbatch", "--wait", "--nodes=1"], ["salloc", "--nodes=2"]], ids=["sbatch", "salloc"]
)
def test_inside_the_users_own_job_it_keeps_to_the_allocation(launcher, slurm, tmp_path):
    sweep = light(tmp_path, 3, 3)
    program = [sys.executable, "-m", "orchestrator.sweep", str(sweep.spec), "--dir", str(sweep.dir)]
    program = [f"--wrap={shlex.join(program)}"] if launcher[0] == "sbatch" else program
    subprocess.run(
        [*launcher, "--cpus-per-task=1", "--mem=3G", *program],
        env=os.environ | sweep.env,
        cwd=tmp_path,
        check=True,
        **as_user(),
    )
    finish(sweep, slurm, 3)
    assert {step.threads for step in sweep.steps()} == {1}
    if launcher[0] == "sbatch":
        assert len(list(itertools.groupby(step.seed for step in sweep.steps()))) == 3


@pytest.mark.slow
def test_a_trial_that_spans_two_gpus_trains_in_two_processes(slurm, tmp_path):
    sweep = toy(tmp_path, 1, 3, workers=1)
    sweep.run("resources={gpus: 2, cpus: 2}")
    finish(sweep, slurm, 1)
    assert {(step.gpus, step.threads) for step in sweep.steps()} == {("0,1", 1)}
    assert set(Counter(step[1:4] for step in sweep.steps()).values()) == {2}


@pytest.mark.slow
def test_the_example_sbatch_script(slurm, tmp_path):
    sweep = toy(tmp_path, 2, 20)
    line = ["sbatch", "--wait", ROOT / "deploy/sweep.sbatch", sweep.spec, "resources.gpus=1", "--dir", sweep.dir]
    subprocess.run(
        line, env=os.environ | {"PATH": f"{sys.prefix}/bin:{os.environ['PATH']}"}, cwd=tmp_path, check=True, **as_user()
    )
    finish(sweep, slurm, 2)
    assert {step.gpus for step in sweep.steps()} == {"0"}


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["jobs", "single"])
def test_five_time_limits_in_a_row(layout, slurm, tmp_path):
    sweep = toy(tmp_path, 1, 5000, layout=layout, time=1, cpus=2)
    sweep.run()
    wait_for(lambda: slurm.hurry() or time.sleep(1) or sweep.now().generation >= 2 + 5, 900)
    progress(sweep, slurm)
    assert repeats(sweep) == 0
    assert sweep.status()["state"] == "running"
    sweep.ask("cancel")


@pytest.mark.slow
def test_the_old_copy_on_a_node_declared_dead_does_no_damage(slurm, tmp_path):
    sweep = toy(tmp_path, 2, 200, workers=1)
    sweep.run()
    progress(sweep, slurm)
    node, stale = slurm.jobs("head")[0].node, sweep.state().owner.pid
    os.kill(int((slurm.home / f"run/{node}.pid").read_text()), signal.SIGKILL)
    try:
        wait_for(lambda: slurm.hurry() or sweep.now().owner.pid != stale, 180)
        wait_for(lambda: not psutil.pid_exists(stale) or psutil.Process(stale).status() == "zombie")
        wait_for(lambda: slurm.hurry() or (sweep.now().verdict and sweep.now().closed), 400)
    finally:
        subprocess.run([ROOT / "deploy/mini-slurm", "boot", slurm.home, node], check=True)
    finish(sweep, slurm, 2)
    assert sweep.curves() == chaos.undisturbed(tmp_path, json.loads(sweep.spec.read_text()))
