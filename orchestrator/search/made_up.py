"""Learning curves for a sweep that has not run, which give its planner something like the real work to judge."""

import random
from collections.abc import Iterable

from orchestrator.spec.plan import SEEDS, Plan
from trainables.protocol import Params


class MadeUpCurves:
    """Scores fall away from a best point. They rise with the epochs, and an early one foretells the last only in part."""

    def __init__(self, plan: Plan, noise: float, seed: int) -> None:
        """`noise` is about the spread of a configuration's scores over seeds, as a share of that over the space."""
        self.plan, self.noise, self.seed = plan, noise, seed
        source = random.Random(seed)
        self.best = {name: source.random() for name in plan.space.dimensions if name not in SEEDS}

    def scores(self, settings: Params, epochs: Iterable[int]) -> list[float]:
        dimensions = self.plan.space.dimensions
        units = {name: dimensions[name].to_unit(settings[name]) for name in self.best if name in settings}
        distance = sum((unit - self.best[name]) ** 2 if unit is not None else 0.2 for name, unit in units.items())
        # A setting that does not apply is as far off as the average one.
        distance += 0.2 * (len(self.best) - len(units))
        own = random.Random(f"{self.seed}{sorted(item for item in settings.items() if item[0] not in SEEDS)}")
        run = random.Random(f"{self.seed}{settings}")
        end = -5 * distance / max(1, len(self.best)) ** 0.5 + own.gauss(0, 0.1) + run.gauss(0, self.noise)
        lag, length, salt = own.gauss(3, 1), settings.get("epochs", 1), run.random()
        return [
            self.plan.traits.sign
            * (end - lag * max(0, 1 - epoch / length) ** 2 + random.Random(f"{salt}{epoch}").gauss(0, self.noise / 2))
            for epoch in epochs
        ]
