"""What the scores so far, those of unfinished curves included, say of each configuration's mean at full length."""

import heapq
import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from orchestrator.search import gp
from orchestrator.search.features import Features, Warp
from orchestrator.spec.plan import Plan
from orchestrator.store.state import UNFINISHED, State, Trial

#: Nothing is fitted to fewer trials than this.
FEWEST = 4
# The cost grows with the cube of the scores. So only this many trials are modelled, and fewer scores set the scales.
_TRIALS, _FITTED_SCORES = 300, 256
# The scales are fitted again each time that the scores have grown by this factor; later, when they have doubled.
_REFIT = 1.3


class Model:
    def __init__(self, plan: Plan, state: State, size: int = _TRIALS) -> None:
        self.plan, self.state, self.size = plan, state, size
        self.features = Features(plan)
        self._units: dict[Trial, list[float] | None] = {}
        self._scores: dict[Trial, list[tuple[float, float]]] = {}
        #: How many scores have been noted, those of trials that have since been left out included.
        self.noted = self._fitted_at = 0
        self._scales: gp.Scales | None = None
        self._posterior: gp.Posterior | None = None
        self.note(state.search)

    def units(self, trial: Trial) -> list[float] | None:
        if trial not in self._units:
            self._units[trial] = self.features.units(trial.params) if self.features.modelled else None
        return self._units[trial]

    def time(self, trial: Trial, epoch: int) -> float:
        length = self.plan.epochs(trial.params if trial.rival else {})
        return math.log(epoch / length) if length else 0.0

    def note(self, trials: Iterable[Trial]) -> None:
        """Take in what has become of these trials."""
        for trial in trials:
            scores = [] if trial.kind == "confirm" else self._curve(trial)
            if scores and self.units(trial) and scores != (known := self._scores.get(trial, [])):
                self.noted += max(1, len(scores) - len(known))
                self._scores[trial], self._posterior = scores, None

    def _curve(self, trial: Trial) -> list[tuple[float, float]]:
        sign = self.plan.traits.sign
        curve = {self.time(trial, epoch): sign * score for epoch, score in trial.rungs.items()}
        if trial.state == "complete" and trial.score is not None:
            curve[0.0 if trial.rival else self.time(trial, trial.epoch)] = sign * trial.score
        elif trial.state in ("diverged", "failed"):
            curve = (curve or {self.first_time: -math.inf}) | {0.0: -math.inf}
        return list(curve.items())

    @property
    def first_time(self) -> float:
        """When a new trial gives its first score."""
        return min(0.0, math.log(self.plan.grace / self.plan.full_length)) if self.plan.prunes else 0.0

    @property
    def typical_time(self) -> float:
        """How far half of the trials have got."""
        return float(np.median([max(curve)[0] for curve in self._scores.values()]))

    @property
    def trials(self) -> list[Trial]:
        return list(self._scores)

    def posterior(self) -> gp.Posterior | None:
        """Over warped scores, of which higher is better."""
        if self._posterior or len(self._scores) < FEWEST:
            return self._posterior
        if len(self._scores) > self.size * 1.2:
            self._scores = {trial: self._scores[trial] for trial in self._chosen(self.size)}
        times, scores = np.array([score for curve in self._scores.values() for score in curve]).T
        if not np.isfinite(scores).any():
            return None
        counts = [len(curve) for curve in self._scores.values()]
        inputs = self.inputs(self.trials).take(np.repeat(np.arange(len(counts)), counts))._replace(times=times)
        self.warp = Warp(scores)
        warped = self.warp(scores)
        if self._scales is None or self.noted >= self._fitted_at * (_REFIT if self.noted < _FITTED_SCORES else 2):
            some = self._chosen(len(counts) * _FITTED_SCORES // len(scores))
            rows = np.flatnonzero(np.isin(inputs.trials, [trial.number for trial in some]))
            self._scales = gp.fit(self.features.groups, inputs.take(rows), warped[rows], self._scales)
            self._fitted_at = self.noted
        self._posterior = gp.Posterior(self._scales, inputs, warped)
        return self._posterior

    def _chosen(self, count: int) -> list[Trial]:
        """In turn: the unfinished trials, the best, the latest, and a sample of all."""
        trials = self.trials
        orders = (
            sorted((trial for trial in trials if trial.state in UNFINISHED), key=self._scores_last, reverse=True),
            heapq.nlargest(count, trials, key=self.state.merit),
            sorted(trials, key=lambda trial: -trial.number),
            sorted(trials, key=lambda trial: trial.number * 0.6180339887 % 1),
        )
        turns = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*orders)))
        return list(dict.fromkeys(turns))[:count]

    def _scores_last(self, trial: Trial) -> tuple[float, float]:
        return max(self._scores[trial])

    def inputs(self, trials: Sequence[Trial]) -> gp.Inputs:
        """These trials at full length. Each must have `units`."""
        points = self.features.of(np.array([self.units(trial) for trial in trials]))
        return gp.at(points)._replace(trials=np.array([trial.number for trial in trials]))
