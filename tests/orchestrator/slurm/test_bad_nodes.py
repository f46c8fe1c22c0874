"""Nodes that fail, vanish or are taken away, on separate hosts."""

import json
import time
from collections import Counter

import pytest

from tests.support import chaos
from tests.support.slurm import finish, toy, wrap
from tests.support.sweeps import ROOT, SUPPORT, Sweep, wait_for

pytestmark = pytest.mark.xdist_group("slurm")


@pytest.mark.parametrize(
    "layout",
    [
        {"profile": ROOT / "deploy/sites/mini.yaml", "workers": 2, "cpus": 3},
        {"workers": 1},
        {"workers": 2, "layout": "single"},
    ],
    ids=["two workers", "one worker", "single"],
)
@pytest.mark.slow
def test_a_node_that_goes_bad_is_dropped_named_and_excluded_and_no_trial_fails(layout, slurm, tmp_path, monkeypatch):
    # The profile has to say this itself.
    monkeypatch.delenv("ORCHESTRATOR_FAKE_GPUS")
    sweep = toy(tmp_path, 30, 1, settings={"troubles": tmp_path, "pause": 1}, **layout)
    sweep.run("resources.cpus=1")
    wait_for(lambda: len({trial.device for trial in sweep.now().ranked()}) == layout["workers"])
    bad = sweep.state().ranked()[0].device.partition(":")[0]
    (tmp_path / f"node-{bad}").touch()
    wait_for(lambda: sweep.now().dropped)
    dropped = time.time()
    wait_for(lambda: "layout" in layout or list(sweep.now().jobs.values()).count("worker") > layout["workers"])
    (tmp_path / "hurry").touch()
    finish(sweep, slurm, 30)
    found = sweep.status()
    assert (list(found["dropped_nodes"]), found["trials"]["complete"]) == ([bad], 30)
    assert f"Node {bad} was dropped" in (text := sweep.ask("status").stdout)
    assert "uncorrectable ECC" in text
    assert not [trial for trial in sweep.state().search if trial.ended > dropped and trial.device.startswith(bad)]
    for job in [job for job, role in sweep.state().jobs.items() if role == "worker"][layout["workers"] :]:
        assert f"ExcNodeList={bad}" in slurm("scontrol", "show", "job", job)
    assert sweep.curves() == chaos.undisturbed(tmp_path, json.loads(sweep.spec.read_text()))


@pytest.mark.slow
@pytest.mark.parametrize("flags", [{}, {"nodelist": "n1"}], ids=["other nodes", "no other node"])
def test_a_trial_that_is_at_fault_fails_and_costs_no_node(flags, slurm, tmp_path):
    sweep = toy(tmp_path, 2, 1, workers=1, flags=flags)
    sweep.run("space=null", "include=[{seed: 1}, {fault: raise}]")
    finish(sweep, slurm, 2)
    assert ([trial.state for trial in sweep.state().search], sweep.state().dropped) == (["complete", "failed"], {})


@pytest.mark.slow
def test_seven_requeues_while_a_trial_loads_its_data_cost_it_nothing(slurm, tmp_path):
    sweep, loads = (
        toy(tmp_path, 1, 2, settings={"loading": 0.2, "cure": tmp_path / "cure"}, workers=1),
        tmp_path / "loads",
    )
    sweep.run()
    for count in range(1, 8):
        wait_for(lambda count=count: slurm.hurry() or (loads.exists() and len(loads.read_text().split()) >= count), 180)
        slurm("scontrol", "requeue", loads.read_text().split()[-1])
    (tmp_path / "cure").touch()
    finish(sweep, slurm, 1)
    found = sweep.status()
    assert found["trials"]["complete"] == 1
    assert {incident["owner"] for incident in found["incidents"]} == {"scheduler"}
    assert sum(incident["count"] for incident in found["incidents"]) >= 6


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "faults", "trials"), [("task", 100, 130), ("script", 20, 30), ("function", 20, 30)])
def test_chaos(kind, faults, trials, slurm, tmp_path):
    spec = chaos.spec(trials, epochs=12, pause=0.06, kind=kind, troubles=tmp_path)
    sweep = Sweep(tmp_path, spec | {"slurm": {"workers": 2, "cpus": 3, "gpus": 1, "head": {"cpus": 1}}})
    refusing = tmp_path / "refusing"
    sweep.env |= wrap(
        tmp_path, "sbatch", f'[ -e {refusing} ] && echo "Socket timed out" >&2 && exit 1; exec $real "$@"'
    )

    def on_a_job(*command, role):
        def strike(source):
            jobs = slurm.jobs(role, "RUNNING")
            return bool(jobs) and slurm(*command, source.choice(jobs).id, check=False)

        return strike

    def ensure_running():
        slurm.hurry()
        slurm("scontrol", "update", "node=n[1-3]", "state=resume", check=False)
        if not slurm.jobs():
            sweep.run()

    def cut_link(source):
        if not (jobs := slurm.jobs(state="RUNNING")):
            return False
        slurm.link(node := source.choice(jobs).node, "down")
        time.sleep(source.choice([2, 8, 35]))
        slurm.link(node, "up")

    def refuse(source):
        refusing.touch()
        on_a_job("scancel", role="worker")(source)
        time.sleep(8)
        refusing.unlink()

    def bad_node(source):
        """The first that goes bad stays so. With three nodes, no second can be spared."""
        if list(tmp_path.glob("node-*")) or not (jobs := slurm.jobs("worker", "RUNNING")):
            return False
        (tmp_path / f"node-{source.choice(jobs).node}").touch()

    strikes = chaos.process_strikes(sweep) | chaos.trouble_strikes(sweep, tmp_path, kind)
    strikes |= {
        "cancel a worker": on_a_job("scancel", role="worker"),
        "requeue the head": on_a_job("scontrol", "requeue", role="head"),
        "warn a job": on_a_job("scancel", "--batch", "--signal=USR2", role=None),
        "cut a link": cut_link,
        "sbatch refuses": refuse,
        "bad node": bad_node,
    }
    sweep.run()
    ledger, struck = chaos.run(sweep, faults, 1, strikes, ensure_running)
    (tmp_path / "hurry").touch()
    wait_for(lambda: time.sleep(1) or (sweep.now().phase == "finished" and sweep.now().closed) or ensure_running(), 900)
    finish(sweep, slurm, trials)
    print(Counter(struck), sweep.ask("status").stdout)
    ledger.check()
    assert set(sweep.state().dropped) <= {path.name[5:] for path in tmp_path.glob("node-*")}
    assert sweep.status()["trials"]["complete"] == trials
    assert sweep.curves() == chaos.undisturbed(tmp_path, spec)


@pytest.mark.slow
def test_the_small_imagenet_sweep_names_the_same_winner_when_a_node_goes_bad(slurm, real_data, tmp_path):
    """The shipped spec in full. On the bad node, every batch raises from the moment that the file appears."""
    (tmp_path / "sitecustomize.py").write_text((SUPPORT / "guard/sitecustomize.py").read_text() + _BAD_NODE)
    text, data = (
        (ROOT / "search_spaces/imagenet_small.yaml").read_text(),
        f"settings.data={real_data}/imagenet/tiny.tar.gz",
    )
    sweep, calm = Sweep(tmp_path, text), Sweep(tmp_path, text, "calm")
    stage = "settings.stage=$TMPDIR"
    jobs = "slurm={workers: 2, cpus: 1, gpus: 2, head: {cpus: 1}}", "resources.gpus=1"
    sweep.run(data, stage, *jobs, env={"PYTHONPATH": str(tmp_path)})
    wait_for(lambda: len(sweep.now().ranked()) >= 2, 3600)
    bad = slurm.jobs("worker", "RUNNING")[0].node
    (tmp_path / f"node-{bad}").touch()
    finish(sweep, slurm, 6, 3600)
    state = sweep.state()
    print(sweep.ask("status").stdout, sweep.ask("best").stdout)
    # Whether it is dropped depends on how many trials it is given afterwards.
    assert (("node", bad) in state.incidents, set(state.dropped) <= {bad}) == (True, True)
    assert {trial.state for trial in state.trials.values()} <= {"complete", "pruned"}
    assert sweep.best()["test"]["test/accuracy"]["mean"] > 0.1

    # The first points of a search do not depend on any result, so these are the same trials.
    calm.run(data, "resources.cpus=1", timeout=3600)
    assert [trial.params for trial in calm.state().search] == [trial.params for trial in state.search]
    print(calm.ask("best").stdout)
    assert calm.best()["params"] == sweep.best()["params"]
    assert calm.best()["objective"] == sweep.best()["objective"]
    ours, theirs = sweep.curves(), calm.curves()
    # Results that arrive in another order may prune a losing trial at another rung.
    assert all(
        one == other
        for params in ours.keys() & theirs.keys()
        for one, other in zip(ours[params], theirs[params], strict=False)
    )


_BAD_NODE = """
if "SLURMD_NODENAME" in os.environ and sys.orig_argv[1:2] and sys.orig_argv[1].endswith("fork_server.py"):
    import torch

    def _check(module, inputs):
        if os.path.exists(os.path.join(os.path.dirname(__file__), "node-" + os.environ["SLURMD_NODENAME"])):
            raise RuntimeError("CUDA error: uncorrectable ECC error encountered")

    torch.nn.modules.module.register_module_forward_pre_hook(_check)
"""
