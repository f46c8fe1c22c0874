"""A Gaussian process over points and epochs, which fits its own length scales and noise.

A score is the sum of its configuration's mean at that epoch, its trial's luck, and the epoch's own noise.
Optuna's process has no epochs or luck, and needs torch, which the driver does not import.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, cholesky, lapack, solve_triangular

# The priors of the logs of `Scales`' numbers, as (median, deviation). Scores come standardised.
_SIGNAL, _LUCK, _NOISE, _MEMORY, _GROWTH = (1.0, 0.7), (0.2, 1.0), (0.1, 1.0), (3.0, 0.7), (1.0, 0.15)
# A length scale's median is this times the root of the number of dimensions, as distances grow so.
_LENGTH = 0.3, 0.8
_STEPS = 20
_JITTER = 1e-6


class Inputs(NamedTuple):
    #: A row of features for each score.
    points: np.ndarray
    #: The log of the share of a full trial that had been trained.
    times: np.ndarray
    #: Scores with the same number share their luck.
    trials: np.ndarray

    def take(self, rows: np.ndarray) -> "Inputs":
        return Inputs(self.points[rows], self.times[rows], self.trials[rows])


def at(points: np.ndarray, time: float = 0.0) -> Inputs:
    """Points of no trial."""
    return Inputs(points, np.full(len(points), time), np.full(len(points), -1))


@dataclass
class Scales:
    #: The dimension to which each feature belongs.
    groups: np.ndarray
    logs: np.ndarray

    def __post_init__(self) -> None:
        #: `memory` is how long, in log epochs, a score says something of later ones. `growth`: of the signal, over them.
        self.signal, self.luck, self.noise, self.memory, self.growth = np.exp(self.logs[:5])
        self.lengths = np.exp(self.logs[5:])[self.groups]

    def amplitude(self, times: np.ndarray) -> np.ndarray:
        return self.signal * self.growth**times

    def correlation(self, time: float) -> float:
        """Between a configuration's mean then and at full length."""
        return float(_matern(np.array(abs(time) / self.memory)))

    def distances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        first, second = first / self.lengths, second / self.lengths
        squares = (first**2).sum(1)[:, None] + (second**2).sum(1) - 2 * first @ second.T
        return np.sqrt(3 * np.maximum(squares, 0, out=squares), out=squares)

    def covariance(self, first: Inputs, second: Inputs, luck: float = 0.0) -> np.ndarray:
        """`luck` is the share of it that counts, between scores of one trial."""
        shared = _matern(self.distances(first.points, second.points))
        shared *= self.amplitude(first.times)[:, None]
        shared *= self.amplitude(second.times)
        if luck:
            shared += luck * self.luck**2 * (first.trials[:, None] == second.trials)
        # There are few distinct times. The 1 is the level that all points share at each.
        times, places = np.unique(first.times, return_inverse=True)
        return (shared + 1) * _matern(np.abs(times[:, None] - second.times) / self.memory)[places]


def _matern(distances: np.ndarray) -> np.ndarray:
    return (1 + distances) * np.exp(-distances)


def _priors(groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    count = len(set(groups.tolist()))
    lengths = [(_LENGTH[0] * count**0.5, _LENGTH[1])] * count
    medians, deviations = np.array([_SIGNAL, _LUCK, _NOISE, _MEMORY, _GROWTH, *lengths]).T
    return np.log(medians), deviations


def loss(logs: np.ndarray, groups: np.ndarray, inputs: Inputs, scores: np.ndarray) -> tuple[float, np.ndarray]:
    """The negative log posterior of the scales, and its gradient."""
    scales, (points, times, trials) = Scales(groups, logs), inputs
    distances, gaps = scales.distances(points, points), np.abs(times[:, None] - times) / scales.memory
    in_time, amplitudes = _matern(gaps), scales.amplitude(times)
    decay = np.exp(-distances) * np.outer(amplitudes, amplitudes) * in_time
    signal, luck = decay * (1 + distances), scales.luck**2 * (trials[:, None] == trials) * in_time
    smooth = signal + luck + in_time
    lower = cholesky(smooth + (scales.noise**2 + _JITTER) * np.eye(len(scores)), lower=True, check_finite=False)
    weights, inverse = cho_solve((lower, True), scores, check_finite=False), lapack.dpotri(lower, lower=True)[0]
    # The loss changes by half the sum of this times the change of the covariance.
    slope = inverse + np.tril(inverse, -1).T - np.outer(weights, weights)
    by_score, pulls, scaled = (slope * signal).sum(1), slope * decay, points / scales.lengths
    by_feature = 3 * (pulls.sum(1) @ scaled**2 - (scaled * (pulls @ scaled)).sum(0))
    gradient = [
        by_score.sum(),
        np.vdot(slope, luck),
        scales.noise**2 * np.trace(slope),
        np.vdot(slope, smooth * gaps**2 / (1 + gaps)) / 2,
        by_score @ times,
        *np.bincount(groups, by_feature),
    ]
    medians, deviations = _priors(groups)
    surprise = (logs - medians) / deviations
    value = scores @ weights / 2 + np.log(np.diag(lower)).sum() + surprise @ surprise / 2
    return value, np.array(gradient) + surprise / deviations


def fit(groups: np.ndarray, inputs: Inputs, scores: np.ndarray, start: Scales | None = None) -> Scales:
    # It takes a quarter of a second to import, and many sweeps fit nothing.
    from scipy.optimize import minimize

    medians, deviations = _priors(groups)
    found = minimize(
        loss,
        start.logs if start else medians,
        (groups, inputs, scores),
        method="L-BFGS-B",
        jac=True,
        bounds=list(zip(medians - 4 * deviations, medians + 4 * deviations, strict=True)),
        options={"maxfun": _STEPS if start else 3 * _STEPS, "ftol": 1e-4},
    )
    return Scales(groups, found.x)


class Posterior:
    def __init__(self, scales: Scales, inputs: Inputs, scores: np.ndarray) -> None:
        self.scales, self.inputs = scales, inputs
        covariance = scales.covariance(inputs, inputs, luck=1)
        covariance[np.diag_indices(len(scores))] += scales.noise**2 + _JITTER
        self.lower = cholesky(covariance, lower=True, check_finite=False)
        self.weights = cho_solve((self.lower, True), scores, check_finite=False)

    def mean(self, inputs: Inputs, luck: float = 0.0) -> np.ndarray:
        return self.weights @ self.scales.covariance(self.inputs, inputs, luck)

    def predict(self, inputs: Inputs, luck: float = 0.0) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Means, variances, and loadings: the posterior covariance is the prior's less the product of two loadings."""
        covariance = self.scales.covariance(self.inputs, inputs, luck)
        loadings = solve_triangular(self.lower, covariance, lower=True, check_finite=False)
        prior = self.scales.amplitude(inputs.times) ** 2 + 1 + (luck * self.scales.luck) ** 2
        return self.weights @ covariance, np.maximum(prior - (loadings**2).sum(0), _JITTER), loadings

    def against(self, inputs: Inputs, row: int, luck: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the deviation of each input's lead over one of them."""
        means, variances, loadings = self.predict(inputs, luck)
        prior = self.scales.covariance(inputs.take(np.array([row])), inputs, luck**2)[0]
        shared = prior - loadings[:, row] @ loadings
        return means - means[row], np.sqrt(np.maximum(variances + variances[row] - 2 * shared, _JITTER))
