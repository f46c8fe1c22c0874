"""The model's view of a whole search: each configuration's mean, which trials to confirm, and what matters."""

from collections.abc import Sequence

import numpy as np

from orchestrator.search import gp
from orchestrator.search.model import Model
from orchestrator.spec.plan import Plan
from orchestrator.spec.schema import Spec
from orchestrator.store.state import State, Trial
from trainables.protocol import Params

_TRIALS = 700
# With fewer trials than this, a model knows no more than their own scores do.
_FEWEST = 8
_SHORTLIST, _DRAWS = 64, 512
_CHUNK = 2048


class Estimates:
    def __init__(self, model: Model, posterior: gp.Posterior) -> None:
        self.model, self.posterior, self.features = model, posterior, model.features

    def _in_units(self, inputs: gp.Inputs) -> tuple[np.ndarray, np.ndarray]:
        """On the objective's own scale, where luck is skewed, and so moves the mean."""
        scales, (nodes, weights) = self.posterior.scales, np.polynomial.hermite_e.hermegauss(7)
        weights = weights / weights.sum()
        parts = np.array_split(np.arange(len(inputs.times)), len(inputs.times) // _CHUNK + 1)
        means, variances = np.hstack([self.posterior.predict(inputs.take(rows))[:2] for rows in parts])
        doubted = means[:, None] + np.sqrt(variances)[:, None] * nodes
        values = self.model.warp.inverse(doubted[..., None] + np.hypot(scales.luck, scales.noise) * nodes) @ weights
        centres = values @ weights
        return self.model.state.sign * centres, np.sqrt((values - centres[:, None]) ** 2 @ weights)

    def estimate(self, points: Sequence[Params]) -> tuple[np.ndarray, np.ndarray]:
        """The mean objective at full length, and the deviation of that estimate. NaN for a point with no place."""
        units = [self.features.units(point) for point in points]
        found = np.full((2, len(points)), np.nan)
        if rows := [row for row, one in enumerate(units) if one]:
            found[:, rows] = self._in_units(gp.at(self.features.of(np.array([units[row] for row in rows]))))
        return found[0], found[1]

    def importances(self) -> dict[str, float]:
        """How much the mean moves over the space when one setting alone is drawn again (Sobol's total effects)."""
        features = self.features
        first, second = np.random.default_rng(0).random((2, _DRAWS, len(features.names)))

        def means(units: np.ndarray) -> np.ndarray:
            return self.model.warp.inverse(self.posterior.mean(gp.at(features.of(features.snapped(units)))))

        base = means(first)
        effects = {
            name: float(np.mean((means(np.where(np.array(features.names) == name, second, first)) - base) ** 2))
            for name in features.modelled
        }
        return {name: effect / (sum(effects.values()) or 1) for name, effect in effects.items()}

    def nominees(self, trials: list[Trial], count: int) -> list[Trial]:
        """The trial with the best mean, and then each that is likeliest to add to the best of those before it.

        So the second is not a near copy of the first, from which fresh seeds could not tell it.
        """
        inputs = self.model.inputs(trials)
        rows = np.argsort(-self.posterior.mean(inputs), kind="stable")[: max(_SHORTLIST, count)]
        inputs = inputs.take(rows)
        means, _, loadings = self.posterior.predict(inputs)
        covariance = self.posterior.between(inputs, loadings, np.arange(len(rows)))
        source = np.random.default_rng(0)
        draws = source.multivariate_normal(means, covariance + 1e-6 * np.eye(len(rows)), _DRAWS, method="cholesky")
        chosen = [0]
        while len(chosen) < min(count, len(rows)):
            gains = np.maximum(draws, draws[:, chosen].max(1, keepdims=True)).mean(0)
            gains[chosen] = -np.inf
            chosen.append(int(np.argmax(gains)))
        return [trials[rows[index]] for index in chosen]

    def likely_better(self, trials: list[Trial]) -> Trial | None:
        """The one whose mean is best, if scores are plainly noisy and it leads the first by half a deviation."""
        if np.hypot(self.posterior.scales.luck, self.posterior.scales.noise) < 2 * gp.ROUGHNESS:
            return None
        leads, deviations = self.posterior.against_first(self.model.inputs(trials))
        best = int(np.argmax(leads))
        return trials[best] if leads[best] > deviations[best] / 2 else None


_fits: dict[State, tuple[Spec, list[tuple], Estimates | None]] = {}


def fitted(plan: Plan, state: State) -> Estimates | None:
    """None if there is too little to go by. It depends on the journal alone, and not on the fits before it."""
    # The choice of the winner and the report ask in turn.
    results = [(trial.state, trial.epoch, trial.score, trial.rival) for trial in state.search]
    if not (known := _fits.get(state)) or known[:2] != (plan.spec, results):
        _fits.clear()
        known = _fits[state] = plan.spec, results, _fit(plan, state)
    return known[2]


def _fit(plan: Plan, state: State) -> Estimates | None:
    model = Model(plan, state, _TRIALS)
    return Estimates(model, posterior) if len(model.trials) >= _FEWEST and (posterior := model.posterior()) else None
