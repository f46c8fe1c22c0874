"""Points of a space as rows of numbers, and scores on a scale that suits a Gaussian process."""

import numpy as np

from orchestrator.spec.plan import SEEDS, Plan
from trainables.protocol import Params

_BETWEEN_CHOICES = 0.5
# Scores further behind the best than this many times the median's distance are all equally bad.
_HOPELESS = 10
_KNEE = 2


class Features:
    """A point is first a row of units, one for each dimension: its quantile there, or NaN where it does not apply."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.space = plan, plan.space
        self.names = list(self.space.dimensions)
        widths = {
            name: 1 if dimension.ordered else dimension.size or 1
            for name, dimension in self.space.dimensions.items()
            if name not in SEEDS
        }
        self.modelled = list(widths)
        #: The index in `modelled` of each feature's dimension.
        self.groups = np.repeat(np.arange(len(widths)), list(widths.values()))
        # For each feature: its column of units, the width of its dimension, and the choice that it marks, if any.
        self._columns = np.array([self.names.index(name) for name in widths], int)[self.groups]
        self._widths = np.array(list(widths.values()))[self.groups]
        dimensions = self.space.dimensions
        self._choices = np.array(
            [-1 if dimensions[name].ordered else choice for name in widths for choice in range(widths[name])]
        )

    def units(self, params: Params) -> list[float] | None:
        """None for a point that has no place: it changes a fixed setting, or makes a choice that the space lacks."""
        plan, dimensions = self.plan, self.space.dimensions
        if any(params[name] != plan.fixed.get(name) for name in params.keys() - {*dimensions, *SEEDS, "epochs"}):
            return None
        values, units = plan.fixed | params, []
        for name, dimension in dimensions.items():
            if (
                name in SEEDS
                or name not in values
                or (name in self.space.conditions and not self.space.applies(name, values))
            ):
                units.append(np.nan)
            elif (unit := dimension.to_unit(values[name])) is None:
                return None
            else:
                units.append(unit)
        return units

    def point(self, units: np.ndarray) -> Params:
        by_name = dict(zip(self.names, units.tolist(), strict=False))
        return self.space.point(lambda name, dimension: dimension.from_unit(by_name[name]))

    def snapped(self, units: np.ndarray) -> np.ndarray:
        """Rows of quantiles as `units` would give them for their points."""
        units, chosen = units.copy(), {}
        for column, (name, dimension) in enumerate(self.space.dimensions.items()):
            if dimension.size and not dimension.log_integer:
                chosen[name] = np.minimum(np.floor(units[:, column] * dimension.size), dimension.size - 1)
                units[:, column] = (chosen[name] + 0.5) / dimension.size
            for parent, allowed in self.space.conditions.get(name, {}).items():
                if parent in chosen:
                    choices = self.space.dimensions[parent]
                    fits = np.array([choices.at(index) in allowed for index in range(choices.size or 0)])
                    units[~fits[chosen[parent].astype(int)] | np.isnan(units[:, self.names.index(parent)]), column] = (
                        np.nan
                    )
                elif self.space.fixed.get(parent) not in allowed:
                    units[:, column] = np.nan
        return units

    def of(self, units: np.ndarray) -> np.ndarray:
        """A setting that does not apply counts as its smallest value, which for a strength is nearly what it is."""
        columns = units[:, self._columns]
        features = np.where(np.isnan(columns), 0, np.clip(columns, -2, 3))
        if (chosen := self._choices >= 0).any():
            picks = np.floor(columns[:, chosen] * self._widths[chosen]) == self._choices[chosen]
            features[:, chosen] = picks * _BETWEEN_CHOICES / 2**0.5
        return features


class Warp:
    """Even near the best score and logarithmic far from it, so that a few terrible scores do not set the scale.

    A curve among the good scores would favour configurations whose scores vary more.
    """

    def __init__(self, scores: np.ndarray) -> None:
        """Higher is better. −∞ stands for a trial that diverged."""
        finite = scores[np.isfinite(scores)]
        self.best, self.worst = finite.max(), finite.min()
        behind = self.best - finite
        typical = np.median(behind[behind > 0]) if behind.any() else 1.0
        self.knee, self.floor = _KNEE * typical, self.best - min(max(behind.max(), 2 * typical), _HOPELESS * typical)
        self.centre, self.spread = 0.0, 1.0
        warped = self(scores)
        self.centre, self.spread = warped.mean(), warped.std() or 1.0

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        behind = (self.best - np.maximum(scores, self.floor)) / self.knee
        return (-np.minimum(behind, 1) - np.log(np.maximum(behind, 1)) - self.centre) / self.spread

    def inverse(self, warped: np.ndarray) -> np.ndarray:
        behind = -(warped * self.spread + self.centre)
        return self.best - self.knee * np.where(behind < 1, behind, np.exp(np.clip(behind, 1, 50) - 1))
