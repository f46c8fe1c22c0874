"""The `auto` sampler: points at which the model's upper bound is highest, one after another for a whole pack."""

from collections.abc import Iterator

import numpy as np

from orchestrator.search import gp
from orchestrator.search.model import Model
from orchestrator.store.state import Trial

# Standard deviations above the mean.
_OPTIMISM = 2.0
_SPREAD, _NEAR, _KEPT = 256, 256, 192
_LEADERS = 6


def propose(model: Model, pending: list[Trial], count: int, seed: int) -> Iterator[np.ndarray]:
    """Rows of quantiles, most promising first. About `count` are wanted; `pending` trials have no score yet."""
    posterior, features, source = model.posterior(), model.features, np.random.default_rng(seed)
    assert posterior
    tried = np.array([model.units(trial) for trial in model.trials])
    leaders = tried[np.argsort(-posterior.mean(gp.at(features.of(tried))))[:_LEADERS]]
    units = np.vstack([source.random((_SPREAD + 2 * count, tried.shape[1])), _near(leaders, _NEAR + 2 * count, source)])
    points = features.of(features.snapped(units))
    # Means are cheap, so they alone guide a second step, which climbs further in many dimensions.
    finer = _near(units[np.argsort(-posterior.mean(gp.at(points)))[:_LEADERS]], _NEAR // 2, source)
    waiting = np.array([one for one in map(model.units, pending[-256:]) if one]).reshape(-1, tried.shape[1])
    units = np.vstack([units, finer])
    points = np.vstack([points, features.of(features.snapped(finer)), features.of(waiting)])
    # A new trial settles the doubt only about the epochs that it is likely to reach.
    means, early = posterior.mean(gp.at(points)), gp.at(points, model.typical_time)
    _, variances, loadings = posterior.predict(early)
    scales = posterior.scales
    optimism = _OPTIMISM * scales.signal / scales.amplitude(early.times[:1])[0]
    added = np.zeros((len(waiting) + min(len(units), 2 * count + 8), len(points)))
    for step in range(len(added)):
        row = len(units) + step
        if step >= len(waiting):
            row = int(np.argmax((means + optimism * np.sqrt(np.maximum(variances, 0)))[: len(units)]))
            yield units[row]
        # A point that is pending, or has just been chosen, takes away doubt around it and leaves the mean.
        shared = posterior.between(early, loadings, np.array([row]))[0] - added[:step, row] @ added[:step]
        added[step] = shared / np.sqrt(max(variances[row], 0) + scales.luck**2 + scales.noise**2)
        variances, means[row] = variances - added[step] ** 2, -np.inf


def _near(centres: np.ndarray, count: int, source: np.random.Generator) -> np.ndarray:
    """Steps of many sizes, along a few dimensions each. Those that leave a range stop at its end."""
    units = centres[source.integers(len(centres), size=count)]
    units = np.where(np.isnan(units), source.random(units.shape), units)
    moved = source.random(units.shape) < max(0.2, min(0.8, 4 / units.shape[1]))
    sizes = np.exp(source.uniform(np.log(0.03), np.log(0.5), (count, 1)))
    return np.clip(units + moved * sizes * source.normal(size=units.shape), 0, 1)
