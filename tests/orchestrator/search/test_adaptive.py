"""The sampler, the pruner, the budget and a growing sweep, on made-up curves."""

import math
import random
import statistics

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.spec.changes import outside
from tests.benchmarks.replay import Replay, plan_for

UNIT = {"low": 0, "high": 1}


class Bowl:
    """The best point is (0.7, 0.4). `lag` is how far behind the points near it are in the first epochs."""

    integers = ()

    def __init__(self, lag=0.0, noise=0.0, epochs=27, cliff=math.inf):
        self.lag, self.noise, self.epochs, self.cliff = lag, noise, epochs, cliff
        self.space = {"x": UNIT, "y": UNIT}

    def loss(self, params):
        return math.hypot(params["x"] - 0.7, params["y"] - 0.4)

    def run(self, params, seed, _):
        luck, final = random.Random(seed).gauss(0, self.noise), 1 - self.loss(params)
        early = [self.lag * final * (epoch < 4) for epoch in range(1, 2 * self.epochs)]
        return Curve(math.nan if params["y"] > self.cliff else final + luck - behind for behind in early)


class Curve(list):
    def tolist(self):
        return self


def sweep(problem, kind="task", slots=1, **spec):
    replay = Replay(problem, True, slots)
    return replay.finish(plan_for(problem, kind, **spec)), replay.spent


@pytest.mark.parametrize("kind", ["task", "function"])
def test_pruning_cuts_early_where_early_scores_predict_and_waits_where_they_mislead(kind):
    spent = {}
    for lag in (0, 2):
        state, spent[lag] = sweep(problem := Bowl(lag), kind, trials=40, sampler="qmc")
        assert state.verdict.params == min((trial.params for trial in state.search), key=problem.loss)
    assert spent[0] < 40 * 27 / 4
    assert spent[2] > 1.3 * spent[0]


class Plateau(Bowl):
    """Much of the space fails from the start. On the rest, a small and narrow peak grows with the epochs."""

    def loss(self, params):
        return -self.run(params, 0, False)[self.epochs - 1]

    def run(self, params, *_):
        peak = 0.02 * math.exp(-((super().loss(params) / 0.15) ** 2))
        level = 0.95 - 2 * max(0, 0.4 - params["x"]) ** 2
        return Curve(level + peak * epoch / self.epochs for epoch in range(1, self.epochs + 1))


def test_a_forecast_that_is_sure_and_wrong_costs_no_winner():
    for seed in range(12):
        state, _ = sweep(problem := Plateau(epochs=12), trials=32, sampler="random", seed=seed)
        assert problem.loss(state.verdict.params) < min(problem.loss(trial.params) for trial in state.search) + 0.001


@settings(max_examples=25)
@given(
    st.sampled_from(["task", "function"]),
    st.sampled_from(["auto", "asha", None]),
    st.sampled_from([1, 1.5, 2, 3.5, 8, 14]),
    st.sampled_from([1, 3, 8]),
    st.booleans(),
    st.integers(0, 3),
)
def test_a_budget_holds_over_restarts_and_leaves_a_winner_trained_in_full(
    kind, pruner, budget, slots, confirm, restarts
):
    problem = Bowl(noise=0.05, epochs=9)
    replay = Replay(problem, True, 1 if restarts else slots)
    plan = plan_for(problem, kind, budget=budget, pruner=pruner, confirm=confirm, sampler="random")
    # A function that saves nothing would repeat its epochs.
    for _ in range(restarts * (kind == "task")):
        list(zip(range(5), replay.steps(plan), strict=False))
    state = replay.finish(plan)
    assert replay.spent <= budget * 9
    assert state.trials[state.verdict.weights].epoch == 9
    assert {trial.state for trial in state.trials.values()} <= {"complete", "pruned"}
    assert bool(state.verdict.confirmed) == (confirm and budget >= 8) or state.verdict.short


@pytest.mark.parametrize("kind", ["task", "function"])
def test_a_winner_comes_before_the_budget_where_the_first_trials_diverge(kind):
    state, _ = sweep(Bowl(cliff=0.05), kind, budget=1, sampler="random")
    assert sum(trial.state == "diverged" for trial in state.search) > 1
    assert len(state.ranked()) == 1


@pytest.mark.parametrize("kind", ["task", "function"])
def test_drawn_trials_have_their_own_seeds_and_included_points_and_grids_share_one(kind):
    problem, name = Bowl(), "weights_seed" if kind == "task" else "seed"
    state, _ = sweep(problem, kind, trials=12, include=[{"x": 0, "y": 0}])
    assert [trial.seeds for trial in state.search if trial.kind == "include"] == [{}]
    assert len({trial.seeds[name] for trial in state.search[1:]}) == 11
    assert state.verdict.params.keys() == {"x", "y"}
    grid = dict.fromkeys("xy", UNIT | {"points": 2})
    for spec in ({"sampler": "grid", "space": grid}, {"trials": 4, "settings": {"epochs": 3, "seed": 7}}):
        assert not any(trial.seeds for trial in sweep(problem, kind, **spec)[0].search)


def test_in_noise_the_winner_is_nearer_the_best_point_than_the_luckiest_trial_is():
    problem = Bowl(noise=0.5, epochs=1)
    states = [sweep(problem, trials=96, pack=24, seed=seed)[0] for seed in range(12)]
    chosen = statistics.fmean(problem.loss(state.verdict.params) for state in states)
    assert chosen < 0.9 * statistics.fmean(problem.loss(state.ranked()[0].params) for state in states)
    assert all(bool(state.verdict.estimate) == (state.verdict.trial != state.ranked()[0].id) for state in states)


@pytest.mark.parametrize(
    "sampler", ["auto", {"name": "tpe", "n_startup_trials": 6}, "cmaes", pytest.param("gp", marks=pytest.mark.slow)]
)
def test_each_adaptive_sampler_closes_in_and_goes_on_from_its_history(sampler):
    problem = Bowl(epochs=1, cliff=0.8)
    replay = Replay(problem, True, 2)
    for trials in (40, 60):
        state = replay.finish(plan_for(problem, trials=trials, sampler=sampler))
    # Random points have a median of 0.42.
    assert statistics.median(problem.loss(trial.params) for trial in state.search[40:]) < 0.25
    assert problem.loss(state.verdict.params) < 0.07


def test_a_widened_sweep_uses_its_history_and_a_freed_setting_keeps_its_old_value():
    problem = Bowl(epochs=1)
    replay, fixed = Replay(problem, True), {"epochs": 1, "y": 0.4}
    replay.finish(plan_for(problem, trials=12, space={"x": {"low": 0, "high": 0.6}}, settings=fixed))
    state = replay.finish(plan_for(problem, trials=24, settings={"epochs": 1}))
    assert {trial.params["y"] for trial in state.search[:12]} == {0.4}
    assert problem.loss(state.verdict.params) < 0.06


def test_a_grid_that_gains_and_loses_choices_trains_only_its_new_points():
    problem = Bowl(epochs=1)
    replay = Replay(problem, True)
    first, second = (plan_for(problem, sampler="grid", space={"x": xs, "y": [0.4]}) for xs in ([0, 0.5], [0.5, 0.7, 1]))
    second.outside = outside(second, [trial.params for trial in replay.finish(first).search], first)
    state = replay.finish(second)
    assert sorted(trial.params["x"] for trial in state.search) == [0, 0.5, 0.7, 1]
    assert (second.total, state.verdict.params["x"]) == (4, 0.7)


def test_a_cancelled_trial_trains_no_further_and_never_wins():
    problem = Bowl()
    replay, cancelled = Replay(problem, True), {}
    for state in replay.steps(plan_for(problem, trials=12, sampler="qmc")):
        if not cancelled and len(state.search) == 6:
            best = min(replay.planner.auto.waiting, key=lambda trial: problem.loss(trial.params))
            replay.planner.cancel(best)
            cancelled[best] = best.epoch
    assert [(trial.state, trial.epoch) for trial in cancelled] == [("cancelled", *cancelled.values())]
    assert state.verdict.trial != best.id
