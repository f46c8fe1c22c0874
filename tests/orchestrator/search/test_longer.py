"""Changing a sweep between commands, with real training."""

import pytest

from orchestrator.errors import Refusal
from tests.support.inline import drive, open_planner

SPEC = {
    "trainable": "xor",
    "trials": 4,
    "sampler": "qmc",
    "pruner": "none",
    "space": {"lambda1": {"low": 1e-4, "high": 0.1, "log": True}},
    "settings": {"epochs": 2, "steps_per_epoch": 5, "hidden": 8},
}


def run(home, *overrides):
    home.mkdir(exist_ok=True)
    packs = drive(planner := open_planner(home, SPEC, *overrides))
    return planner.state, packs


def losses(trial):
    return [metrics["train/loss"] for _, _, metrics in trial.history]


@pytest.mark.parametrize(("schedule", "first_epoch"), [("constant", 2), ("cosine", 0)])
def test_with_more_epochs_the_leaders_end_as_if_trained_that_long_from_the_start(tmp_path, schedule, first_epoch):
    recipe = f"settings.schedule={schedule}"
    before, _ = run(tmp_path / "grown", recipe)
    grown, packs = run(tmp_path / "grown", recipe, "settings.epochs=4")
    fresh, _ = run(tmp_path / "fresh", recipe, "settings.epochs=4")
    assert [trial.epoch for trial in grown.search] == [2] * 4 + [4] * 3
    assert grown.trials[grown.verdict.trial].epoch == 4
    heir = next(trial for trial in grown.search if trial.source == before.verdict.trial)
    assert next(pack.key.epoch for pack in packs if heir in pack.trials) == first_epoch
    twin = next(trial for trial in fresh.search if trial.params == heir.params)
    assert losses(heir) == pytest.approx(losses(twin), rel=1e-4)


def test_what_cannot_be_compared_is_refused_with_an_override_that_works(tmp_path):
    run(tmp_path)
    with pytest.raises(Refusal, match="It can be raised, but not lowered"):
        run(tmp_path, "settings.epochs=1")
    with pytest.raises(Refusal, match=r"give space.hidden=\[8,16\]"):
        run(tmp_path, "settings.hidden=16")
    state, _ = run(tmp_path, "space.hidden=[8,16]", "trials=8")
    assert [trial.params["hidden"] for trial in state.search[:4]] == [8] * 4
    assert 16 in {trial.params["hidden"] for trial in state.search[4:]}
