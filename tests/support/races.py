"""Confirmation alone, in memory, on made-up scores."""

import functools
import random

from orchestrator.search.confirm import Confirmation
from orchestrator.search.shortlist import Shortlist
from orchestrator.spec.plan import Plan
from orchestrator.spec.schema import Spec
from orchestrator.store import events
from orchestrator.store.state import State
from trainables.protocol import Traits
from trainables.regularization.variants import PENALTY_TRAITS


def normal(source, _):
    return source.gauss(0, 1)


def skewed(source, _):
    """Mostly a little above the mean, and sometimes far below."""
    return 1 - source.expovariate(1)


def collapsing(source, _):
    """One seed in ten fails badly."""
    return (1 - 10 * (source.random() < 0.1) + source.gauss(0, 1)) / 10**0.5


def unequal(source, is_control):
    return source.gauss(0, 1.35 if is_control else 0.4)


def skewed_candidates(source, is_control):
    """The hardest case: on a few seeds, a candidate with no gain looks better than the control, and steady."""
    return source.gauss(0, 1) if is_control else skewed(source, False)


NOISES = normal, skewed, collapsing, unequal, skewed_candidates


@functools.cache
def _plan(seeds, top):
    space = {"penalty": ["none", "uniform"], "lambda1": list(range(top))}
    spec = Spec(trainable="x", name="x", space=space, settings={"epochs": 1}, confirm={"top": top, "seeds": seeds})
    return Plan(spec=spec, traits=Traits("task", "score", **PENALTY_TRAITS))


def confirm(world, gains, seeds, noise=normal):
    """Return the verdict and the number of trainings. A seed's luck shows on validation and on test alike.

    `gains` are those of each candidate over the control, in deviations of the noise.
    """
    plan, state, source = _plan(seeds, len(gains)), State(), random.Random(world)
    state.apply(events.Launch(plan))

    def train(kind, params, score):
        name = f"{'confirm' if kind == 'confirm' else 'trial'}-{len(state.trials)}"
        state.apply(events.Create(name, len(state.trials), kind, params))
        state.apply(events.Progress(name, "complete", (1, score), False, None, 0, ""))
        state.apply(events.Test(name, {"test/score": score}))

    train("search", {"penalty": "none"}, 0)
    for number in range(len(gains)):
        train("search", {"penalty": "uniform", "lambda1": number}, 1 + source.random())
    shortlist = Shortlist(plan, state, [])
    while (confirmation := Confirmation(shortlist)).missing:
        for _, params in confirmation.missing:
            is_control = params["penalty"] == "none"
            train("confirm", params, noise(source, is_control) + (0 if is_control else gains[params["lambda1"]]))
    return confirmation.verdict(), len(state.trials) - len(state.search)


def claims_gain(verdict):
    return any(rival.difference and rival.difference.gain for rival in verdict.comparisons)
