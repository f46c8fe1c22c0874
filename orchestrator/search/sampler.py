"""Chooses new points, from what the journal holds."""

import itertools
import math
import random
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from orchestrator.search.model import Model
from orchestrator.search.optuna_samplers import OptunaSampler
from orchestrator.search.proposals import propose
from orchestrator.spec.plan import Plan
from orchestrator.spec.schema import OPTUNA_SAMPLERS
from orchestrator.store.state import UNFINISHED, State
from trainables.protocol import Params

# Under `auto`, points are spread evenly until this many trials have a score.
STARTUP = 8
# In a long sweep, one search for points serves for this share of the trials so far.
_REUSED_SHARE = 0.02
_GUIDED_TRIES, _RANDOM_TRIES = 8, 200


class Sampler:
    def __init__(self, plan: Plan, state: State, model: Model | None = None) -> None:
        self.plan, self.space, self.state = plan, plan.space, state
        self.model = model or Model(plan, state)
        self.optuna = OptunaSampler(plan, state) if plan.spec.sampler in OPTUNA_SAMPLERS else None
        self.seen = {plan.identity(trial.params) for trial in state.search}
        self._grid = self._every_point()
        self._proposals: Iterator[Params] = iter(())
        self._stale_at = 0

    def admit(self, params: Params) -> bool:
        """Whether the configuration is new. From now on it is not."""
        identity = self.plan.identity(params)
        new = identity not in self.seen
        self.seen.add(identity)
        return new

    def draw(self, count: int) -> list[Params]:
        """Up to `count` new points; fewer only when the space has no more."""
        first, points = self.state.numbers["trial"], []
        guide = self._guide(first, count)
        for number in range(first, first + count):
            if (point := next(filter(self.admit, self._candidates(number, guide)), None)) is None:
                break
            points.append(point)
        return points

    def _guide(self, first: int, count: int) -> Iterator[Params] | None:
        seed, model = random.Random(f"{self.plan.spec.seed}/guided/{first}").getrandbits(32), self.model
        if self.optuna:
            return self.optuna.points(seed)
        if self.plan.spec.sampler != "auto" or len(model.trials) < STARTUP:
            return None
        if first + count > self._stale_at:
            if not model.posterior():
                return None
            count = max(count, min(32, int(first * _REUSED_SHARE)))
            pending = [trial for trial in self.state.search[-1024:] if trial.state in UNFINISHED and not trial.rungs]
            points = map(model.features.point, propose(model, pending, count, seed))
            self._proposals, self._stale_at = points, first + count
        return self._proposals

    def _candidates(self, number: int, guide: Iterator[Params] | None) -> Iterator[Params]:
        kind = self.plan.spec.sampler
        if guide:
            yield from itertools.islice(guide, _GUIDED_TRIES)
        elif kind in ("qmc", "auto"):
            yield self._from_unit(self._sobol(number))
        if kind != "grid":
            source = random.Random(f"{self.plan.spec.seed}/{number}")
            for _ in range(_RANDOM_TRIES):
                yield self._from_unit([source.random() for _ in self.space.dimensions])
        # Wrapped, so that closing this generator does not close the shared one.
        yield from itertools.islice(self._grid, None)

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
