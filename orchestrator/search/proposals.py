"""The `auto` sampler: points at which the model's upper bound is highest, one after another for a whole pack."""

from collections.abc import Iterator

import numpy as np

from orchestrator.search import gp
from orchestrator.search.model import Model
from orchestrator.store.state import Trial

# Standard deviations above the mean.
_OPTIMISM = 2.0
# Candidates: spread over the space, and near the leaders. The best of them make a shortlist.
_SPREAD, _NEAR, _SHORTLIST = 256, 256, 64
_PENDING = 128
_LEADERS = 6


def propose(model: Model, pending: list[Trial], count: int, seed: int) -> Iterator[np.ndarray]:
    """Rows of quantiles, most promising first. About `count` are wanted; `pending` trials have no score yet."""
    posterior, features, source = model.posterior(), model.features, np.random.default_rng(seed)
    assert posterior
    tried = np.array([model.units(trial) for trial in model.trials])
    leaders = tried[np.argsort(-posterior.mean(gp.at(features.of(tried))))[:_LEADERS]]
    units = np.vstack([source.random((_SPREAD + count, tried.shape[1])), _near(leaders, _NEAR + count, source)])
    points = features.of(features.snapped(units))
    # Means are cheap, so they alone guide a second step, which climbs further in many dimensions.
    means = posterior.mean(gp.at(points))
    finer = _near(units[np.argsort(-means)[:_LEADERS]], _NEAR // 2, source)
    units, points = np.vstack([units, finer]), np.vstack([points, features.of(features.snapped(finer))])
    means = np.concatenate([means, posterior.mean(gp.at(points[len(means) :]))])
    # A finite space gives the same points many times over.
    _, rows = np.unique((points * source.random(points.shape[1])).sum(1), return_index=True)
    units, points, means = units[rows], points[rows], means[rows]

    # A new trial settles the doubt only about the epochs that it is likely to reach.
    time, scales = model.typical_time, posterior.scales
    optimism = _OPTIMISM / scales.growth**time
    _, variances, loadings = posterior.predict(gp.at(points, time))
    waiting = np.array([one for one in map(model.units, pending[-_PENDING:]) if one]).reshape(-1, tried.shape[1])
    rows = np.argsort(-means - optimism * np.sqrt(variances))[: _SHORTLIST + 3 * count + 2 * len(waiting)]
    loadings = np.hstack([loadings[:, rows], posterior.predict(gp.at(features.of(waiting), time))[2]])
    inputs = gp.at(np.vstack([points[rows], features.of(waiting)]), time)
    covariance = posterior.between(inputs, loadings, np.arange(len(inputs.times)))
    for row in _in_turn(means[rows], covariance, optimism, scales.luck**2 + scales.noise**2):
        yield units[rows[row]]


def _in_turn(means: np.ndarray, covariance: np.ndarray, optimism: float, noise: float) -> Iterator[int]:
    """The rows of `means` by their upper bounds. The covariance has further rows, for the trials that are pending.

    A point that is pending, or has just been chosen, takes away doubt around it and leaves the mean.
    """
    variances, settled, count = np.diag(covariance), np.zeros_like(covariance), len(means)
    for step in range(len(covariance)):
        if (row := count + step) >= len(covariance):
            row = int(np.argmax(means + optimism * np.sqrt(np.maximum(variances[:count], 0))))
            means[row] = -np.inf
            yield row
        shared = covariance[row] - settled[:step, row] @ settled[:step]
        settled[step] = shared / np.sqrt(max(variances[row], 0) + noise)
        variances = variances - settled[step] ** 2


def _near(centres: np.ndarray, count: int, source: np.random.Generator) -> np.ndarray:
    """Steps of many sizes, along a few dimensions each. Those that leave a range stop at its end."""
    units = centres[source.integers(len(centres), size=count)]
    units = np.where(np.isnan(units), source.random(units.shape), units)
    moved = source.random(units.shape) < max(0.2, min(0.8, 4 / units.shape[1]))
    sizes = np.exp(source.uniform(np.log(0.03), np.log(0.5), (count, 1)))
    return np.clip(units + moved * sizes * source.normal(size=units.shape), 0, 1)
