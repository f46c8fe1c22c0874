"""Sites with policies, wrappers and moods of their own, on real slurmctld, slurmdbd and MariaDB."""

import json
import shutil
import time

import pytest

from tests.support import images
from tests.support.slurm import finish, light, progress, toy, wrap
from tests.support.sweeps import ROOT, Sweep, command, wait_for

pytestmark = pytest.mark.xdist_group("slurm")
# The score shows the helper, the data and the GPU. Each trial waits for the other, so they cannot take turns on one GPU.
_PROJECT = {
    "tools/helper.py": "OFFSET = 10",
    "data/number.txt": "100",
    "train.py": """
import glob, os, pathlib, time
from tools.helper import OFFSET
open(f"began-{os.environ['CUDA_VISIBLE_DEVICES']}", "w")
while len(glob.glob("began-*")) < 2:
    time.sleep(0.1)
number = int((pathlib.Path(__file__).parent / "data/number.txt").read_text()) + int(open("data/number.txt").read())
print(f"loss={number + OFFSET + int(os.environ['CUDA_VISIBLE_DEVICES'])}")
""",
}


def submissions(sweep, role="worker"):
    return list(sweep.state().jobs.values()).count(role)


@pytest.mark.slow
def test_a_hidden_partition_wrappers_a_submit_limit_and_defaults_from_the_environment(site, tmp_path):
    wrap(tmp_path, "squeue", 'echo "Welcome | to the | cluster | !"; exec $real "$@"')
    environment = wrap(tmp_path, "sbatch", 'echo "Charged to 7 accounts"; exec $real --parsable "$@"')
    environment |= {"SBATCH_PARTITION": "secret", "SLURM_CLUSTERS": "mini", "SBATCH_RESERVATION": "ours"}
    site(
        "scontrol",
        "create",
        "reservation=ours",
        "starttime=now",
        "duration=60",
        "nodes=n3",
        "accounts=lab",
        "partition=secret",
    )
    site.limit("MaxSubmitJobs=2")
    sweep = light(tmp_path, 3, 5, workers=3, cpus=1)
    try:
        sweep.run(env=environment)
        progress(sweep, site)
        found = sweep.status()
        assert [(job["role"], job["where"]) for job in found["jobs"]] == [("head", "n3"), ("worker", "n3")]
        assert "AssocMaxSubmitJobLimit" in found["incidents"][0]["message"]
        assert set(site("squeue", "--all", "-h", "-o", "%P,%v").split()) == {"secret,ours"}
        finish(sweep, site, 3)
    finally:
        site.clear()
        site("scontrol", "delete", "reservation=ours")
    assert submissions(sweep) == 1


@pytest.mark.parametrize(
    "policy",
    [
        "demands a GPU",
        pytest.param("runs one job", marks=pytest.mark.slow),
        pytest.param("refuses no GPU", marks=pytest.mark.slow),
        pytest.param("queues one job", marks=pytest.mark.slow),
    ],
)
def test_where_no_separate_head_could_run_it_runs_inside_a_worker_and_a_script_as_it_was_submitted(
    policy, site, tmp_path
):
    for name, text in _PROJECT.items():
        images.write(tmp_path / name, text.encode())
    spec = {
        "trainable": "train.py",
        "objective": {"metric": "loss", "goal": "min"},
        "space": {"x": [1, 2, 3]},
        "trials": 3,
    }
    sweep = Sweep(
        tmp_path, spec | {"slurm": {"partition": "gpu", "workers": 2, "gpus": 2, "cpus": 2, "head": {"cpus": 1}}}
    )
    if "GPU" in policy:
        flags = ["Flags=DenyOnLimit"] * ("refuses" in policy)
        site("sacctmgr", "-i", "add", "qos", qos := policy[:6], "MinTRESPerJob=gres/gpu=1", *flags)
        wait_for(
            lambda: (
                site("scontrol", "update", "partition=gpu", f"qos={qos}", check=False)
                or qos in site("scontrol", "show", "partition=gpu")
            )
        )
    else:
        site("scontrol", "update", "partition=gpu", "qos=normal")
        site.limit("MaxJobs=1" if "runs" in policy else "MaxSubmitJobs=1")
    assert "No trial is pruned, since settings.epochs" in sweep.run().stdout
    for name in ("train.py", "tools/helper.py"):
        (tmp_path / name).write_text("raise SystemExit('edited')")
    finish(sweep, site, 3)
    assert sweep.state().plan.placement.head_trains
    assert set(sweep.state().jobs.values()) <= {"head", "worker"}
    assert {trial.score for trial in sweep.state().search} == {210, 211}
    assert sweep.state().gpu_seconds > 0


def test_a_limit_that_only_the_queue_shows_is_refused_and_a_thin_default_gets_memory(site, tmp_path):
    sweep = light(tmp_path, 1, 1, workers=1, cpus=2)
    assert "--mem=5G" in sweep.run("slurm.partition=thin", "--dry-run").stdout.partition("# The worker job")[2]
    assert "--mem" not in sweep.run("--dry-run").stdout.partition("# The worker job")[2]
    site.limit("MaxWall=10")
    assert "can never start: AssocMaxWallDurationPerJobLimit" in sweep.run(code=2).stderr
    assert not site.jobs()


def test_a_moved_folder_takes_its_jobs_along_and_a_copy_does_not(slurm, tmp_path):
    sweep = light(tmp_path, 1, 1, workers=1, flags={"hold": True})
    sweep.run()
    copy = shutil.copytree(sweep.dir, tmp_path / "copy", symlinks=True)
    assert "not running" in command("orchestrator", "cancel", copy).stdout
    assert len(slurm.jobs()) == 1
    sweep.dir = sweep.dir.rename(tmp_path / "moved")
    assert "Cancelled" in sweep.ask("cancel").stdout
    assert not slurm.jobs()


@pytest.mark.slow
def test_a_queue_that_shows_nothing_gets_no_more_workers_than_were_asked_for(slurm, tmp_path):
    sweep = toy(tmp_path, 4, 60, workers=2, cpus=1)
    sweep.run(env=wrap(tmp_path, "squeue", "true"))
    finish(sweep, slurm, 4)
    assert submissions(sweep) == 2


@pytest.mark.slow
def test_sbatch_refusing_for_a_while_only_delays_the_sweep(slurm, tmp_path):
    sweep, refusing = toy(tmp_path, 1, 40, workers=1), tmp_path / "refusing"
    sweep.run(
        env=wrap(tmp_path, "sbatch", f'[ -e {refusing} ] && echo "Socket timed out" >&2 && exit 1; exec $real "$@"')
    )
    progress(sweep, slurm)
    refusing.touch()
    slurm("scancel", slurm.jobs("worker")[0].id)
    time.sleep(35)
    assert "Socket timed out" in sweep.ask("status").stdout
    refusing.unlink()
    finish(sweep, slurm, 1)


@pytest.mark.slow
def test_jobs_that_a_failed_prolog_leaves_held_are_replaced(slurm, tmp_path):
    sweep, prolog, conf = toy(tmp_path, 1, 2, workers=1), tmp_path / "prolog", slurm.home / "slurm.conf"
    # The first head fails, and so does the first worker.
    prolog.write_text(f"#!/bin/sh\necho >>{tmp_path}/count\nexit $(($(wc -l <{tmp_path}/count) % 2))\n")
    prolog.chmod(0o755)
    before = conf.read_text()
    conf.write_text(f"{before}Prolog={prolog}\n")
    slurm("scontrol", "reconfigure")
    try:
        following = sweep.start("--wait")
        wait_for(
            lambda: (
                slurm("scontrol", "update", "node=n[1-3]", "state=resume", check=False)
                or time.sleep(1)
                or following.poll() is not None
            ),
            300,
        )
    finally:
        conf.write_text(before)
        slurm("scontrol", "reconfigure")
    assert following.returncode == 0, following.stdout.read()
    finish(sweep, slurm, 1)
    assert "requeued held" in sweep.ask("status").stdout


@pytest.mark.slow
def test_no_gpu_is_held_while_a_requeued_head_waits(slurm, tmp_path):
    sweep = toy(tmp_path, 2, 60, workers=2, gpus=1, cpus=1)
    sweep.run()
    progress(sweep, slurm, jobs=2)
    slurm("scontrol", "requeuehold", head := slurm.jobs("head")[0].id)
    slurm("scontrol", "uhold", head)
    wait_for(lambda: not slurm.jobs("worker"), 60)
    slurm("scontrol", "release", head)
    finish(sweep, slurm, 2)


@pytest.mark.parametrize("mended", [False, True], ids=["", "and with it, it runs"])
@pytest.mark.slow
def test_without_the_walk_throughs_profile_fake_gpus_stop_the_sweep(mended, slurm, tmp_path, monkeypatch):
    monkeypatch.delenv("ORCHESTRATOR_FAKE_GPUS")
    sweep = Sweep(tmp_path, (ROOT / "search_spaces/xor.yaml").read_text())
    small = "trials=8", "confirm=none", "--wait"
    refusal = sweep.run(*small, "slurm={gpus: 1, workers: 1, flags: {exclude: 'n[2-3]'}}", code=1).stderr
    assert all(words in refusal for words in ("dropping n1", "cannot run a kernel", "download.pytorch.org"))
    assert json.loads(sweep.ask("status", "--json").stdout)["trials"]["failed"] == sweep.state().advances == 0
    if mended:
        wait_for(lambda: not slurm.jobs())
        sweep.run(*small, f"slurm.profile={ROOT}/deploy/sites/mini.yaml")
        finish(sweep, slurm, 8)
