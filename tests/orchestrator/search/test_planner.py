import math
import random
import statistics
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.errors import Halt
from orchestrator.search import faults
from orchestrator.search.results import sentences
from tests.support.inline import drive, open_planner, really, scripted
from tests.support.sweeps import TOY
from trainables.protocol import Failure

RANGE = {"low": 1e-6, "high": 1, "log": True}
VARIANTS = ["none", "decay", "sgm", "uniform", "weighted"]
XOR = {
    "trainable": "xor",
    "space": {"penalty": VARIANTS, "lambda1": RANGE, "lambda2": RANGE},
    "settings": {"epochs": 12},
}


def bowl(settings, epoch):
    return -abs(math.log10(settings.get("lambda1", 1e-9)) + 2) - abs(math.log10(settings.get("lambda2", 1e-9)) + 4)


def search(home, spec, score=bowl, *overrides, **options):
    planner = open_planner(home, spec, *overrides)
    drive(planner, scripted(planner, score), **options)
    return planner.state


@settings(max_examples=10)
@given(
    st.sampled_from(["auto", "tpe", "random", "qmc"]),
    st.integers(1, 40),
    st.integers(1, 4),
    st.lists(st.integers(1, 6), max_size=3),
)
def test_however_often_it_restarts_a_search_has_its_trials_each_once(
    tmp_path_factory, sampler, trials, slots, restarts
):
    home = tmp_path_factory.mktemp("sweep")
    for packs in [*restarts, None]:
        state = search(home, XOR | {"sampler": sampler, "trials": trials}, slots=slots, packs=packs)
    assert len({repr(sorted(trial.params.items())) for trial in state.search}) == len(state.search) == trials
    for trial in state.search:
        used = {"none": [], "decay": ["lambda2"], "sgm": ["lambda1"]}.get(
            trial.params["penalty"], ["lambda1", "lambda2"]
        )
        assert sorted(trial.params) == [*used, "penalty"]
        assert trial.state in ("complete", "pruned")
        assert [row[0] for row in trial.history] == list(range(1, trial.epoch + 1))


@pytest.mark.parametrize(
    ("sampler", "trials"), [("grid", None), ("grid", 100), ("tpe", 100), ("random", 100), ("qmc", 100)]
)
def test_a_finite_space_is_covered_once(sampler, trials, tmp_path):
    space = {
        "penalty": ["uniform", "weighted"],
        "lambda1": RANGE | {"points": 3},
        "hidden": {"low": 2, "high": 6, "step": 2},
    }
    inside = {"penalty": "uniform", "lambda1": 1e-3, "hidden": 4}
    state = search(tmp_path, XOR | {"space": space, "sampler": sampler, "trials": trials, "include": [inside]}, slots=3)
    assert Counter((t.params["penalty"], t.params["lambda1"], t.params["hidden"]) for t in state.search) == Counter(
        (penalty, strength, hidden)
        for penalty in space["penalty"]
        for strength in (1e-6, 1e-3, 1)
        for hidden in (2, 4, 6)
    )


@pytest.mark.parametrize("sampler", ["tpe", "random", "qmc"])
def test_every_kind_of_range_is_respected(sampler, tmp_path):
    space = {
        "hidden": {"low": 2, "high": 64, "log": True},
        "momentum": {"low": 0.5, "high": 0.9},
        "epochs": {"low": 2, "high": 4},
        "optimizer": ["sgd", "adam"],
    }
    state = search(
        tmp_path, {"trainable": "xor", "space": space, "sampler": sampler, "trials": 60}, lambda s, _: s["momentum"]
    )
    values = {name: [trial.params[name] for trial in state.search] for name in space}
    assert all(type(hidden) is int and 2 <= hidden <= 64 for hidden in values["hidden"])
    assert all(0.5 <= momentum <= 0.9 for momentum in values["momentum"])
    assert (set(values["epochs"]), set(values["optimizer"])) == ({2, 3, 4}, {"sgd", "adam"})
    assert all(trial.epoch == trial.params["epochs"] for trial in state.ranked())


def test_pruning_waits_out_the_grace_period_and_spares_included_points(tmp_path):
    state = search(
        tmp_path, XOR | {"trials": 90, "sampler": "random", "pruner": {"grace": 2}, "include": [{"penalty": "none"}]}
    )
    assert {(trial.state, trial.epoch) for trial in state.search} == {("pruned", 2), ("pruned", 6), ("complete", 12)}
    assert sum(trial.epoch == 2 for trial in state.search) == 59
    assert (state.search[0].params, state.search[0].state) == ({"penalty": "none"}, "complete")
    assert state.verdict.trial == max(state.search, key=lambda trial: trial.score).id


def test_tpe_learns_between_packs_avoids_divergence_and_uses_its_history_when_extended(tmp_path):
    def cliff(settings, epoch):
        """A third of the space diverges."""
        return None if settings["lambda2"] > 0.01 else bowl(settings, epoch)

    spec = XOR | {"space": {"lambda1": RANGE, "lambda2": RANGE}, "trials": 80}
    before = [(trial.params, trial.state) for trial in search(tmp_path, spec, cliff, slots=2).search]
    state = search(tmp_path, spec, cliff, "trials=120", slots=2)
    assert [(trial.params, trial.state) for trial in state.search[:80]] == before
    early, late = ([bowl(trial.params, 0) for trial in part] for part in (state.search[:20], state.search[80:]))
    assert statistics.median(late) > statistics.median(early) + 1
    assert sum(trial.state == "diverged" for trial in state.search[80:]) < 5
    assert state.trials[state.verdict.trial].state == "complete"


def test_a_task_may_minimise(tmp_path):
    state = search(tmp_path, XOR | {"trainable": "regression", "trials": 30}, lambda *point: -bowl(*point))
    assert state.trials[state.verdict.trial].score == min(trial.score for trial in state.search)


def test_no_trial_starts_once_the_time_is_spent(tmp_path):
    planner = open_planner(tmp_path, XOR | {"time_budget": "1m"})
    drive(planner, scripted(planner, bowl), packs=3)
    planner.state.seconds, drawn = 61, len(planner.state.search)
    drive(planner, scripted(planner, bowl))
    assert 0 < len(planner.state.search) <= drawn
    assert planner.state.verdict


def test_a_pack_that_runs_out_of_memory_is_split(tmp_path):
    planner = open_planner(
        tmp_path, TOY | {"trainable": "toy:Greedy", "space": {"lr": RANGE | {"points": 8}}, "settings": {"epochs": 1}}
    )
    assert len(drive(planner)[0].trials) == 8
    assert [trial.state for trial in planner.state.search] == ["complete"] * 8


def test_a_hopeless_sweep_stops_early(tmp_path):
    planner = open_planner(tmp_path, TOY | {"space": {"seed": {"low": 1, "high": 500}}, "settings": {"fault": "raise"}})
    drive(planner, slots=2)
    assert 8 <= len(planner.state.search) <= 10
    assert planner.state.verdict is None


def test_missing_data_pauses_then_halts_and_fails_no_trial(tmp_path, monkeypatch):
    monkeypatch.setattr(faults, "PAUSES", (0.01, 0.01))
    spec = TOY | {"settings": {"needs": tmp_path / "data"}}
    with pytest.raises(Halt, match="data is gone"):
        drive(open_planner(tmp_path, spec))
    (tmp_path / "data").touch()
    drive(planner := open_planner(tmp_path, spec))
    assert planner.state.search[0].state == "complete"


def test_crashes_fail_a_trial_only_when_it_makes_no_progress_between_them(tmp_path):
    planner = open_planner(
        tmp_path, TOY | {"space": {"seed": [1, 2]}, "pruner": {"grace": 1, "factor": 2}, "include": [{"seed": 1}]}
    )
    train, attempts = really(planner), Counter()

    def unlucky(pack):
        seed = pack.trials[0].params["seed"]
        attempts[seed] += 1
        return (
            [Failure("killed", "died")]
            if seed == 2 or attempts[seed] % faults.RULES["killed"].attempts
            else train(pack)
        )

    drive(planner, unlucky)
    assert [trial.state for trial in planner.state.search] == ["complete", "failed"]


def test_only_needed_checkpoints_are_kept(tmp_path):
    planner = open_planner(tmp_path, TOY | {"space": {"lr": RANGE | {"points": 12}}, "pruner": "asha"})
    most = 0
    while drive(planner, packs=1):
        most = max(most, len(list((tmp_path / "sweep/checkpoints").iterdir())))
    assert most <= 3
    assert len(list((tmp_path / "sweep/checkpoints").iterdir())) == 1


def noisy(effect, world):
    """A seed's luck shows on validation and on test alike, which is what flatters a chosen winner."""

    def score(settings, epoch):
        luck = random.Random(f"{world}{sorted(settings.items())}").gauss(0, 1)
        return luck + effect * (settings["penalty"] == "uniform")

    return score


def confirmed(home, effect, world):
    spec = XOR | {"trials": 8, "sampler": "random", "settings": {"epochs": 1}, "confirm": {"top": 3, "seeds": 5}}
    return search(home, spec | {"space": {"lambda1": RANGE}, "seed": world}, noisy(effect, world))


def test_a_true_gain_is_found_on_shared_fresh_seeds_and_only_the_chosen_see_the_test(tmp_path):
    state = confirmed(tmp_path, 8, 0)
    (comparison,) = state.verdict.comparisons
    assert comparison.control == "none"
    assert comparison.difference.gain
    assert comparison.difference.low < 8 < comparison.difference.high
    repeats = [trial for trial in state.trials.values() if trial.kind == "confirm"]
    # All four start on the same seeds, and only the winner and the control need more.
    assert list(Counter(trial.params["seed"] for trial in repeats).values()) == [4, 4, 2, 2, 2]
    assert 0 not in {trial.params["seed"] for trial in repeats}
    assert [trial.kind for trial in state.trials.values() if trial.test] == ["confirm"] * 10


def test_seeds_are_never_pruned_against_each_other(tmp_path):
    spec = {"trainable": "xor", "sampler": "grid", "test": "all", "space": {"seed": {"low": 1, "high": 30}}}
    state = search(tmp_path, spec, lambda settings, _: random.Random(settings["seed"]).gauss(0, 1))
    assert [(trial.state, bool(trial.test)) for trial in state.search] == [("complete", True)] * 30


def test_trials_that_were_drawn_and_not_started_do_not_start_after_the_time_is_spent(tmp_path):
    planner = open_planner(
        tmp_path,
        {"trainable": "xor", "time_budget": "1m", "sampler": "random", "space": {"momentum": {"low": 0, "high": 0.9}}},
    )
    drive(planner, train := scripted(planner, lambda settings, _: settings["momentum"]), packs=1)
    assert len(planner.state.search) > 100
    planner.state.seconds = 61
    drive(planner, train)
    assert [trial.state for trial in planner.state.search] == ["complete"]


def test_a_test_score_that_is_no_number_on_some_seeds_leaves_a_verdict_on_the_rest(tmp_path):
    def patchy(settings, epoch):
        return None if epoch == "test" and settings["seed"] % 2 else noisy(8, 0)(settings, epoch)

    state = search(
        tmp_path, XOR | {"trials": 4, "space": {"lambda1": RANGE}, "confirm": {"top": 1, "seeds": 40}}, patchy
    )
    tests = [run.test for run in state.trials.values() if run.test and run.params.get("penalty") != "none"]
    assert 2 <= state.verdict.comparisons[0].difference.seeds == len(tests) < state.verdict.confirmed.seeds
    assert state.verdict.test["test/accuracy"].mean == pytest.approx(
        statistics.fmean(one["test/accuracy"] for one in tests)
    )


@pytest.mark.parametrize(
    ("spec", "best", "headline"),
    [
        (
            {"space": {"penalty": ["none", "decay", "uniform"]}},
            {"penalty": "decay"},
            "weight decay on the last layer alone did best",
        ),
        (
            {"space": {"hidden": [2, 4, 8]}, "settings": {"penalty": "none"}},
            {"hidden": 4},
            "and is clearly ahead of the runner-up",
        ),
        (
            {"space": {"hidden": [2, 4]}, "confirm": {"controls": [{"hidden": 9}]}},
            {"hidden": 4},
            "the winner beats the control",
        ),
        (
            {"space": {"hidden": [2, 4]}, "confirm": {"controls": [{"hidden": 9}]}},
            {"hidden": 9},
            "the control did best",
        ),
    ],
)
def test_the_headline_says_who_won_with_or_without_a_penalty(spec, best, headline, tmp_path):
    def score(settings, epoch):
        return noisy(0, 0)(settings, epoch) + 20 * (best.items() <= settings.items())

    state = search(tmp_path, {"trainable": "xor", "sampler": "grid", "pruner": "none", "confirm": True} | spec, score)
    assert best.items() <= state.verdict.params.items()
    assert headline in sentences(state)[0]


@pytest.mark.parametrize("sampler", ["grid", "tpe", "qmc"])
def test_a_setting_is_drawn_only_when_its_condition_holds(sampler, tmp_path):
    space = {
        "optimizer": ["sgd", "adam"],
        "momentum": {"low": 0.1, "high": 0.5, "points": 5, "when": {"optimizer": ["sgd"]}},
        "schedule": {"values": ["constant", "cosine"], "when": {"optimizer": "adam"}},
        "warmup": {"values": [0.1, 0.2, 0.3], "when": {"schedule": "cosine"}},
    }
    seen = []
    state = search(
        tmp_path,
        {"trainable": "xor", "space": space, "sampler": sampler, "trials": 50},
        lambda s, _: seen.append(s) or s["warmup"],
    )
    assert Counter(tuple(sorted(trial.params)) for trial in state.search) == {
        ("momentum", "optimizer"): 5,
        ("optimizer", "schedule"): 1,
        ("optimizer", "schedule", "warmup"): 3,
    }
    assert {one["momentum"] for one in seen if one["optimizer"] == "adam"} == {0.9}
