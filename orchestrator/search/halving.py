"""Asynchronous successive halving, which judges the trials of a pack together."""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterable

from orchestrator.spec.plan import Plan
from orchestrator.store.state import Trial

GRACE_SHARE = 0.25
# A later cut would save too little to be worth losing a result.
LAST_CUT_SHARE = 0.75


class Halving:
    def __init__(self, plan: Plan, trials: Iterable[Trial]) -> None:
        self.pruner = plan.spec.pruner
        self.sign = plan.traits.sign
        shortest = plan.fixed["epochs"]
        if searched := plan.space.dimensions.get("epochs"):
            shortest = min(searched.given) if isinstance(searched.given, list) else searched.given.low
        self.grace = (self.pruner and self.pruner.grace) or math.ceil(shortest * GRACE_SHARE)
        self.scores: dict[int, list[float]] = defaultdict(list)
        for trial in trials:
            for rung, score in trial.rungs.items():
                self.enter(rung, score)

    def next_stop(self, epoch: int, epochs: int) -> int:
        """The first cut after `epoch`, or else the end."""
        if self.pruner is None:
            return epochs
        rung = self.grace
        while rung <= epoch:
            rung *= self.pruner.factor
        return rung if rung <= LAST_CUT_SHARE * epochs else epochs

    def enter(self, rung: int, score: float) -> None:
        bisect.insort(self.scores[rung], self.sign * score)

    def survives(self, rung: int, score: float) -> bool:
        """Whether a score that has been entered is among the best 1/factor so far. Ties survive."""
        assert self.pruner
        scores = self.scores[rung]
        return self.sign * score >= scores[-math.ceil(len(scores) / self.pruner.factor)]
