"""Ordinary PyTorch habits give the right numbers, or a refusal that names the cause."""

import dataclasses

import pytest
import torch._dynamo  # noqa: F401  # Else each forked rehearsal imports it, with its first optimiser.

from orchestrator.errors import Refusal
from orchestrator.spec import rehearsal
from orchestrator.spec.load import load
from tests.support.packs import assignment, interrupted, train
from tests.support.sweeps import SUPPORT
from trainables.engine import loaded
from trainables.engine.pack_runner import PackRunner
from trainables.engine.stack import Stack
from trainables.protocol import Objective
from trainables.runtime import ownership
from trainables.runtime.hardware import CPU

PLAIN = {"epochs": 4, "penalty": "none", "lr": 0.01}


@pytest.fixture(autouse=True)
def own_process(monkeypatch):
    """As a training process is: it has not imported the task. A forked rehearsal spares importing torch."""
    ownership.forget(["habits"])
    run = rehearsal._run
    monkeypatch.setattr(rehearsal, "_run", lambda request, _: run(request, fork=True))
    yield
    loaded.unload()


def job(name, folder, metric="accuracy", members=None, **settings):
    members = members or {"trial": PLAIN | settings}
    return assignment(f"habits:{name}", members, folder, objective=Objective(f"validation/{metric}"))


def curve(*arguments, **settings):
    return train(job(*arguments, **settings))[0]["trial"]


def planned(name, **spec):
    given = {
        "trainable": f"habits:{name}",
        "import_path": str(SUPPORT),
        "sampler": "grid",
        "space": {"lr": [0.01, 0.1]},
    }
    return load(given | spec)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("LossObjective", "objective.goal: is required for loss"),
        ("InheritedDirection", "objective.goal: is required for r2"),
        ("Leak", r"about 8\d% of the validation examples are also in the train split"),
        ("TestsOnValidation", "100% of the test examples are also in the validation split"),
        ("FromOne", "run from 1 to 2 where the head allows 0 to 1"),
        ("Square", r"shape \(512, 1\) is compared with one of shape \(512,\).*habits.py:"),
        ("SquareLoss", r"pairs every example with every other.*in loss"),
        ("Vector", r"an array of shape \(2,\) for the metric 'per_class'"),
        ("Text", "the str '0.50' for the metric 'accuracy'"),
        ("Nothing", r"evaluate\(\) gave None"),
        ("Exits", "SystemExit: why"),
        ("Forgetful", "defaults would be ignored"),
        ("SeedsWeights", "fresh seeds would all start from the same weights"),
        ("SeedsLoader", "every epoch has the same order"),
        ("Unseedable", "two runs with one seed differ"),
        ("Uncheckpointed", "goes on differently after a pause"),
        ("SpoilsData", "in place"),
        ("LearnsFromValidation", "changes the network's features.2.running_mean"),
        ("FixedRate", r"space.lr: has no effect: read self.settings.lr in optimizer\(\)"),
    ],
)
def test_what_is_ambiguous_is_refused_before_anything_starts(name, cause):
    with pytest.raises(Refusal, match=cause):
        planned(name)


@pytest.mark.parametrize(
    ("name", "metric", "maximize", "packs"),
    [
        ("OneLogit", "mse", False, True),
        ("BinaryLogit", "accuracy", True, True),
        ("FineInput", "accuracy", True, True),
        ("OwnEverything", "mse", False, True),
        ("Loaded", "accuracy", True, True),
        ("BestSoFar", "accuracy", True, False),
        ("GlobalBody", "accuracy", True, False),
    ],
)
def test_the_rehearsal_finds_the_objective_and_whether_trials_may_share_the_task(name, metric, maximize, packs):
    traits = planned(name).traits
    assert (traits.objective, traits.maximize, traits.max_pack > 1, "lr" in traits.free) == (
        metric,
        maximize,
        packs,
        True,
    )


def test_a_setting_that_the_task_reads_is_each_trials_own(tmp_path):
    assert "lambda1" not in planned("ReadsLambda").traits.free
    for strength in (0.01, 0.03):
        assert curve("ReadsLambda", tmp_path, lambda1=strength)[4]["validation/seen"] == strength
    members = {str(rate): PLAIN | {"lr": rate} for rate in (0.01, 0.1)}
    failure = PackRunner(CPU).advance(job("ReadsLate", tmp_path, members=members), lambda: False)
    assert "it reads settings.lr" in failure.message


def test_a_rehearsal_that_takes_too_long_is_cut_short_and_refuses_nothing(monkeypatch):
    monkeypatch.setattr(rehearsal, "CPU_SECONDS", 0)
    traits = planned("Text").traits
    assert (traits.objective, traits.max_pack) == ("accuracy", 1)


@pytest.mark.parametrize(
    ("name", "twin", "metric"),
    [
        ("FlatTargets", "ColumnTargets", "mse"),
        ("FromNumpy", "Base", "accuracy"),
        ("Mapped", "Base", "accuracy"),
        ("Lazy", "Lazy", "accuracy"),
        ("Arrives", "Dropping", "accuracy"),
    ],
)
def test_two_ways_of_writing_one_task_agree(name, twin, metric, tmp_path):
    found = curve(name, tmp_path, metric)
    assert found == interrupted(job(twin, tmp_path, metric))["trial"]
    assert found[4]["train/loss"] < found[1]["train/loss"]


@pytest.mark.parametrize(
    "name",
    [
        *("BinaryLogit", "Views", "NumpyData", "Shuffled", "IgnoresStart", "EveryGenerator", "Loaded", "FrozenNorm"),
        *("GlobalBody", "CachedBody", "PropertyBody", "BestSoFar", "SideNan", "InPlace", "Unregistered"),
    ],
)
def test_a_trial_is_the_same_in_a_new_process_after_another_and_with_pauses(name, tmp_path):
    first = curve(name, tmp_path, lr=0.003)
    assert list(first) == [1, 2, 3, 4]
    assert first[4]["train/loss"] < first[1]["train/loss"]
    assert curve(name, tmp_path, lr=0.1, epochs=8)[8]["validation/accuracy"] > 0.75
    assert curve(name, tmp_path, lr=0.003) == first
    loaded.unload()
    assert interrupted(job(name, tmp_path, lr=0.003))["trial"] == first
    assert curve(name, tmp_path, lr=0.003, seed=1) != first


def test_a_loader_shuffles_anew_in_each_epoch_and_for_each_seed(tmp_path):
    firsts = [row["validation/first"] for seed in (0, 1) for row in curve("Shuffled", tmp_path, seed=seed).values()]
    assert len(set(firsts)) == 8


def test_a_frozen_layer_stays_frozen_and_precision_is_not_lowered(tmp_path):
    assert {row["validation/drift"] for row in curve("FrozenNorm", tmp_path).values()} == {0}
    assert curve("FineInput", tmp_path, epochs=20)[20]["validation/accuracy"] == 1


def test_a_side_metric_that_is_nan_is_left_out(tmp_path):
    last = curve("SideNan", tmp_path, epochs=10)[10]
    assert last["validation/accuracy"] > 0.9
    assert "validation/precision_2" not in last


def test_a_datasets_workers_change_no_number(tmp_path):
    assert interrupted(job("Loaded", tmp_path, workers=2, epochs=2))["trial"] == curve("Loaded", tmp_path, epochs=2)


@pytest.mark.parametrize(
    ("name", "metric", "stacks"),
    [
        *((name, "accuracy", True) for name in ("Dropping", "FrozenNorm", "Mapped", "Loaded", "InPlace", "SideNan")),
        *((name, "accuracy", True) for name in ("Pools", "PoolsInForward", "Strides")),
        *(("Views", "accuracy", True), ("Unregistered", "accuracy", False), ("OwnEverything", "mse", False)),
    ],
)
def test_a_pack_is_stacked_where_that_gives_each_trial_its_own_numbers(name, metric, stacks, tmp_path):
    members = {str(n): PLAIN | {"lr": 0.004 * (n + 1), "weights_seed": n, "penalty": "sgm"} for n in range(4)}
    runner = PackRunner(CPU)
    packed = train(pack := job(name, tmp_path, metric, members), runner)[0]
    assert [isinstance(learner, Stack) for learner in runner.pack.learners] == ([True] if stacks else [False] * 4)
    alone = train(dataclasses.replace(pack, members=pack.members[3:]))[0]["3"]
    assert packed["3"][4] == pytest.approx(alone[4], rel=1e-3)
