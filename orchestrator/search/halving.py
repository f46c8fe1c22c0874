"""Asynchronous successive halving, which judges the trials of a pack together."""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterable

from orchestrator.spec.plan import Plan
from orchestrator.store.events import TrialState
from orchestrator.store.state import Trial


class Halving:
    def __init__(self, plan: Plan, trials: Iterable[Trial]) -> None:
        self.plan, self.sign = plan, plan.traits.sign
        self.scores: dict[int, list[float]] = defaultdict(list)
        for trial in trials:
            for rung, score in trial.rungs.items() if trial.rival else ():
                bisect.insort(self.scores[rung], self.sign * score)

    def fates(self, rung: int, scores: dict[Trial, float]) -> dict[Trial, TrialState]:
        """A trial goes on if it is among the best 1/factor so far. Ties survive."""
        assert self.plan.spec.pruner
        field = self.scores[rung]
        # The whole pack is entered before any of it is judged.
        for score in scores.values():
            bisect.insort(field, self.sign * score)
        bar = field[-math.ceil(len(field) / self.plan.spec.pruner.factor)]
        return {trial: "running" if self.sign * score >= bar else "pruned" for trial, score in scores.items()}
