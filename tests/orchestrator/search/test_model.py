import math
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from scipy.stats import multivariate_normal

from orchestrator.search import gp
from orchestrator.search.estimates import fitted
from orchestrator.search.features import Features, Warp
from orchestrator.spec.plan import Plan
from orchestrator.spec.schema import Range, Spec
from orchestrator.spec.space import Dimension
from orchestrator.store import events
from orchestrator.store.state import State
from trainables.protocol import Traits

UNIT = {"low": 0, "high": 1}


def test_the_likelihood_is_scipys_and_its_gradient_is_that_of_finite_differences():
    source, groups = np.random.default_rng(0), np.array([0, 1, 1, 2])
    trials = source.integers(12, size=30)
    inputs = gp.Inputs(source.random((12, 4))[trials], -source.choice([0, 1.0, 2.5], 30), trials)
    scores, others, logs = source.normal(size=30), source.normal(size=30), source.normal(size=9) / 2
    scales = gp.Scales(groups, logs)
    normal = multivariate_normal(cov=scales.covariance(inputs, inputs, luck=1) + scales.noise**2 * np.eye(30))

    def value(logs, scores=scores):
        return gp.loss(logs, groups, inputs, scores)[0]

    assert value(logs) - value(logs, others) == pytest.approx(normal.logpdf(others) - normal.logpdf(scores), rel=1e-4)
    assert gp.loss(logs, groups, inputs, scores)[1] == pytest.approx(approx_fprime(logs, value, 1e-6), abs=1e-3)


@given(st.lists(st.floats(-1e30, 1e30) | st.just(-math.inf), min_size=1).filter(lambda found: max(found) > -math.inf))
def test_any_scores_are_warped_to_numbers_in_the_same_order(scores):
    scores = np.sort(scores)
    warped = Warp(scores)(scores)
    assert np.isfinite(warped).all()
    assert (np.diff(warped) >= 0).all()


@given(
    st.sampled_from(
        [
            (Range(low=1e-5, high=2, log=True), False),
            (Range(low=1e-5, high=1, log=True, points=6), False),
            (Range(low=-1, high=1, step=0.3), False),
            (Range(low=1, high=9), True),
            (Range(low=2, high=300, log=True), True),
            (["a", None, 3], False),
        ]
    ),
    st.floats(0, 1),
)
def test_a_dimension_holds_its_values_and_finds_their_place_again(given, unit):
    dimension = Dimension(*given)
    value = dimension.from_unit(unit)
    assert dimension.holds(value)
    assert not dimension.holds(1000)
    assert dimension.from_unit(dimension.to_unit(value)) == pytest.approx(value)


def plan_of(space, maximize=True, **conditions):
    spec = Spec(trainable="x", name="x", space=space, settings={"epochs": 1})
    return Plan(spec=spec, traits=Traits("task", "score", maximize), conditions=conditions)


def test_a_proposal_is_judged_at_the_point_that_would_be_trained():
    space = {"kind": ["a", "b", "c"], "inner": [1, 2], "x": UNIT, "y": UNIT | {"points": 4}}
    features = Features(plan_of(space, inner={"kind": ["a", "c"]}, x={"inner": [2]}))
    rows = np.random.default_rng(0).random((200, 4))
    np.testing.assert_allclose(features.snapped(rows), [features.units(features.point(row)) for row in rows])


@pytest.mark.parametrize("sign", [1, -1])
def test_estimates_see_through_noise_to_the_mean_and_to_what_matters(sign):
    def mean(point):
        return -sign * (4 * (point["x"] - 0.3) ** 2 + point["y"] / 2)

    plan, state, source = plan_of(dict.fromkeys("xyz", UNIT), sign > 0), State(), random.Random(0)
    state.apply(events.Launch(plan))
    for number in range(200):
        point = {name: source.random() for name in "xyz"}
        state.apply(events.Create(name := f"trial-{number}", number, "search", point))
        state.apply(events.Progress(name, "complete", (1, mean(point) + source.gauss(0, 0.25)), False, None, 0, ""))
    estimates, points = fitted(plan, state), [trial.params for trial in state.search]
    means, deviations = estimates.estimate(points)
    errors = means - [mean(point) for point in points]
    assert errors.std() < 0.1
    assert np.mean(abs(errors) < 2 * deviations) > 0.85
    # The variances of the two terms are 0.30 and 0.021.
    assert estimates.importances() == pytest.approx({"x": 0.935, "y": 0.065, "z": 0}, abs=0.05)
    nominees = estimates.nominees(state.search, 5)
    assert sum(sign * mean(trial.params) for trial in nominees) > sum(
        sign * mean(trial.params) for trial in state.ranked()[:5]
    )
