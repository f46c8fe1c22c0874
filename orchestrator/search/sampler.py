"""Chooses new points. It keeps nothing that the journal lacks, so a restart changes nothing."""

import heapq
import itertools
import math
import random
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any

from optuna.samplers import TPESampler
from optuna.trial import FrozenTrial, TrialState

from orchestrator.search.study import Translator
from orchestrator.spec.plan import Params, Plan
from orchestrator.spec.space import Dimension
from orchestrator.store.state import Trial

# TPE starts once this many trials have a score. Until then points are spread evenly.
STARTUP = 10
# TPE's cost grows with its history, so it sees only the best trials and the latest.
_BEST, _LATEST = 25, 150
_TPE_TRIES, _RANDOM_TRIES = 3, 200


class Sampler:
    def __init__(self, plan: Plan, trials: Sequence[Trial]) -> None:
        """`trials` is the live list of search trials."""
        self.plan = plan
        self.space = plan.space
        self.trials = trials
        # A variant with nothing to tune is one point. TPE would keep asking for it, as it has seen so little of it.
        tunable = [variant for variant in self.space.variants if self.space.names(variant)]
        variants = {"penalty": Dimension(tunable, False)} if tunable and "penalty" in self.space.dimensions else {}
        self.translator = Translator(plan, self.space.dimensions | variants)
        self.seen = {plan.identity(trial.params) for trial in trials}
        self._grid = self._every_point()

    def admit(self, params: Params) -> bool:
        """Whether the configuration is new. From now on it is not."""
        identity = self.plan.identity(params)
        new = identity not in self.seen
        self.seen.add(identity)
        return new

    def draw(self, count: int) -> list[Params]:
        """Up to `count` new points; fewer only when the space has no more."""
        guided = self._guided() if self.plan.spec.sampler == "tpe" else iter(())
        points = []
        for number in range(len(self.trials), len(self.trials) + count):
            point = next(filter(self.admit, self._candidates(number, guided)), None)
            if point is None:
                break
            points.append(point)
        return points

    def _candidates(self, number: int, guided: Iterator[Params]) -> Iterator[Params]:
        kind = self.plan.spec.sampler
        if kind == "qmc":
            yield self._from_unit(self._sobol(number))
        elif kind == "tpe" and (number < STARTUP or number % 2 == 0):
            # TPE alone settles on the first good region that it finds, so every other point ignores it.
            if not self._near_divergence(point := self._from_unit(self._sobol(min(number, (number + STARTUP) // 2)))):
                yield point
        if kind != "grid":
            yield from itertools.islice(guided, _TPE_TRIES)
            source = random.Random(f"{self.plan.spec.seed}/{number}")
            for _ in range(_RANDOM_TRIES):
                yield self._from_unit([source.random() for _ in self.space.dimensions])
        # Wrapped, so that closing this generator does not close the shared one.
        yield from itertools.islice(self._grid, None)

    def _near_divergence(self, point: Params) -> bool:
        ended = [trial for trial in self.trials[-_LATEST:] if trial.state in ("complete", "pruned", "diverged")]
        if all(trial.state != "diverged" for trial in ended):
            return False
        return min(ended, key=lambda trial: self.space.distance(point, trial.params)).state == "diverged"

    def _from_unit(self, units: Sequence[float]) -> Params:
        by_name = dict(zip(self.space.dimensions, units, strict=False))
        return self.space.point(lambda name, dimension: dimension.from_unit(by_name[name]))

    @cached_property
    def _sobol_engine(self) -> Any:
        from scipy.stats import qmc

        return qmc.Sobol(max(1, len(self.space.dimensions)), rng=self.plan.spec.seed)

    def _sobol(self, number: int) -> list[float]:
        engine = self._sobol_engine
        if skipped := number - engine.num_generated:
            engine.fast_forward(skipped)
        return engine.random(1)[0].tolist()

    def _every_point(self) -> Iterator[Params]:
        """A finite space in a seeded order, so that a part of a grid is a fair sample of it."""
        if size := self.space.size:
            source = random.Random(self.plan.spec.seed)
            stride, start = round(size * 0.618) or 1, source.randrange(size)
            while math.gcd(stride, size) > 1:
                stride += 1
            yield from (self.space.at((start + index * stride) % size) for index in range(size))

    def _guided(self) -> Iterator[Params]:
        history = self._history()
        if sum(trial.state.is_finished() for trial in history) < STARTUP:
            return
        seed = random.Random(f"{self.plan.spec.seed}/tpe/{len(self.trials)}").getrandbits(32)
        study = self.translator.study(history, sampler=TPESampler(seed=seed, n_startup_trials=0, multivariate=True))
        while True:
            values = self.translator.decode(study.ask(self.translator.distributions).params)
            yield self.space.point(partial(_pick, values))

    def _history(self) -> list[FrozenTrial]:
        sign = 1 if self.plan.traits.maximize else -1
        complete = (trial for trial in self.trials if trial.state == "complete")
        best = heapq.nlargest(_BEST, complete, key=lambda trial: sign * (trial.score or 0.0))
        history = []
        for trial in sorted({*best, *self.trials[-_LATEST:]}, key=lambda trial: trial.number):
            # TPE ranks pruned trials by how far they got, and those without a curve last of all.
            # A survivor that is still training is told the same way, so its early score already counts.
            curve = {} if trial.state in ("diverged", "failed") else dict(trial.rungs)
            if trial.state == "complete":
                state = TrialState.COMPLETE
            elif curve or trial.state in ("diverged", "failed"):
                state = TrialState.PRUNED
            else:
                state = TrialState.RUNNING
            # A λ that a variant does not use is given a random value, so that TPE models all settings jointly.
            source = random.Random(trial.number)
            unused = {name: axis.dimension.from_unit(source.random()) for name, axis in self.translator.axes.items()}
            frozen = self.translator.frozen(trial, state, curve, unused | trial.params)
            if len(frozen.params) == len(self.translator.axes):
                history.append(frozen)
        return history


def _pick(values: Params, name: str, _: Dimension) -> Any:
    return values[name]
