"""Who is blamed, with the real planner and simulated slots. The cluster tests do the same on real ones."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.errors import Halt
from orchestrator.search import faults
from orchestrator.slurm.allowance import ROUNDS, Allowance
from tests.support.inline import drive, open_planner, scripted
from tests.support.sweeps import TOY
from trainables.protocol import Failure, Place


def grid(home, trials, **spec):
    return open_planner(
        home, {"trainable": "xor", "sampler": "grid", "space": {"seed": list(range(trials))}, "pack": 1} | spec
    )


def failing(planner, failure_of):
    """`failure_of(pack)` gives a pack's failure, if it has one."""
    train = scripted(planner, lambda settings, _: settings["seed"])
    return lambda pack: [failure] if (failure := failure_of(pack)) else train(pack)


def states(planner):
    return {trial.params["seed"]: trial.state for trial in planner.state.search}


@settings(max_examples=30)
@given(
    nodes=st.sampled_from(["ab", "abc", "aabb", "abbcc"]),
    bad=st.sampled_from(["", "a", "ac"]),
    goes_bad=st.integers(0, 10),
    cause=st.sampled_from(["error", "killed", "hung"]),
    guilty=st.sets(st.integers(0, 39), max_size=4),
    pack=st.sampled_from([1, 3]),
)
def test_exactly_the_trials_at_fault_fail_and_only_bad_nodes_are_dropped(
    tmp_path_factory, nodes, bad, goes_bad, cause, guilty, pack
):
    planner = grid(tmp_path_factory.mktemp("sweep"), 40, pack=pack)

    def failure_of(pack):
        if pack.place.node in bad and len(planner.state.ranked()) >= goes_bad:
            return Failure(cause, "the node's error")
        return Failure("error", "its own") if guilty & {trial.params["seed"] for trial in pack.trials} else None

    drive(planner, failing(planner, failure_of), slots=list(nodes))
    assert states(planner) == {seed: "failed" if seed in guilty else "complete" for seed in range(40)}
    assert set(planner.state.dropped) <= set(bad)
    if cause == "error" and pack == 1 and not guilty:
        assert set(planner.state.dropped) == set(bad) & set(nodes)


def test_where_there_is_no_other_node_a_run_of_failures_stops_the_sweep_and_fails_no_trial(tmp_path):
    planner = grid(tmp_path, 100)
    with pytest.raises(Halt, match=r"in a row failed.*CUDA error"):
        drive(planner, failing(planner, lambda _: len(planner.state.ranked()) > 5 and Failure("error", "CUDA error")))
    assert "failed" not in states(planner).values()
    assert planner.state.verdict is None
    drive(planner := grid(tmp_path, 100), failing(planner, lambda _: None))
    assert set(states(planner).values()) == {"complete"}


def test_a_space_of_which_most_fails_still_finishes(tmp_path):
    planner = grid(tmp_path, 100)
    drive(
        planner,
        failing(planner, lambda pack: pack.trials[0].params["seed"] % 4 and Failure("error", "too large")),
        slots=2,
    )
    assert list(states(planner).values()).count("complete") == 25


def test_a_node_whose_mount_is_stale_is_dropped_while_the_others_train(tmp_path, monkeypatch):
    monkeypatch.setattr(faults, "PAUSES", (0, 0))
    planner = grid(tmp_path, 20)
    drive(
        planner,
        failing(planner, lambda pack: pack.place.node == "a" and Failure("storage", "Stale file handle")),
        slots=["a", "b"],
    )
    assert (set(states(planner).values()), list(planner.state.dropped)) == ({"complete"}, ["a"])


def test_preemption_never_fails_a_trial(tmp_path):
    planner, left = grid(tmp_path, 1), list(range(50))
    drive(planner, failing(planner, lambda _: left and Failure("preempted", str(left.pop()))))
    assert (states(planner), planner.state.incidents["scheduler", "here"]) == ({0: "complete"}, (50, "0"))


def test_a_state_that_no_checkpoint_can_restore_fails_at_the_first_save(tmp_path):
    assert len(drive(planner := open_planner(tmp_path, TOY | {"trainable": "toy:NumpyState", "pruner": "asha"}))) == 2
    assert "numpy" in planner.state.search[0].error
    assert "get_extra_state" in planner.state.search[0].error


def test_there_is_no_verdict_until_the_test_can_be_scored(tmp_path):
    spec = TOY | {"trainable": "toy:NoTestFile", "confirm": {"seeds": 2}, "settings": {"cure": tmp_path / "test.csv"}}
    with pytest.raises(Halt, match=r"no verdict.*FileNotFoundError"):
        drive(planner := open_planner(tmp_path, spec))
    assert (planner.state.verdict, {trial.state for trial in planner.state.trials.values()}) == (None, {"complete"})
    (tmp_path / "test.csv").touch()
    planner = open_planner(tmp_path, spec)
    assert all(pack.key.test for pack in drive(planner))
    assert planner.state.verdict.test["test/accuracy"].mean > 0.5


@given(st.integers(1, 8), st.booleans(), st.booleans())
def test_whatever_the_queue_does_a_week_brings_only_a_few_submissions_that_get_no_work(workers, has_workers, advancing):
    now, submitted = [0.0], 0
    allowance = Allowance(workers, 0, lambda: now[0])
    for tick in range(2000):
        now[0] += 300
        allowance.observe(tick * (advancing and has_workers), set())
        try:
            if not allowance.permits(has_workers, str):
                continue
        except Halt:
            assert not has_workers
            break
        if tick % 3 == 0:
            allowance.refused("no")
        else:
            allowance.submitted(str(submitted := submitted + 1))
    assert ROUNDS * workers <= submitted <= ROUNDS * workers + 14


def test_a_passing_error_on_a_good_node_does_not_confirm_another_on_a_bad_one(tmp_path):
    planner, once = grid(tmp_path, 6), set()

    def failure_of(pack):
        trial = pack.trials[0]
        if pack.place.node == "bad":
            return Failure("error", "ECC error")
        return None if trial in once else once.add(trial) or Failure("error", "device-side assert")

    drive(planner, failing(planner, failure_of), slots=["bad", "good"])
    assert set(states(planner).values()) == {"complete"}


def test_a_node_is_dropped_even_if_its_trials_failed_in_different_jobs(tmp_path):
    planner = grid(tmp_path, 2)
    train = failing(planner, lambda pack: pack.place.node == "bad" and Failure("error", "ECC error"))
    planner.faults.join(good := Place("good"))
    for job in ("1", "2"):
        for place in [Place("bad", job, job)] * 2 + [good]:
            pack = planner.next_pack(2, place)
            (reply,) = train(pack)
            (planner.report if place == good else planner.failure)(pack, reply)
        planner.faults.leave(Place("bad", job, job))
    assert list(planner.state.dropped) == ["bad"]
