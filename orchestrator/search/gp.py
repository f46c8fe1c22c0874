"""A Gaussian process over points and epochs, which fits its own length scales and noise.

A score is the sum of its configuration's mean at that epoch, its trial's luck, and the epoch's own noise.
Optuna's process has no epochs or luck, and needs torch, which the driver does not import.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, cholesky, lapack, solve_triangular

# The priors of the logs of `Scales`' numbers, as (median, deviation). Scores come standardised.
_SIGNAL, _LUCK, _NOISE, _GROWTH = (1.0, 0.7), (0.2, 1.0), (0.1, 1.0), (1.0, 0.15)
_MEMORY, _LUCK_MEMORY = (4.0, 0.6), (4.0, 0.6)
#: Luck below about this is more likely a configuration's own, which the model is too smooth to follow.
ROUGHNESS = 0.25
# A length scale's median grows with the dimensions: in many, few trials can show only what is smooth.
_LENGTH_PER_DIMENSION, _LENGTHS, _LENGTH_DEVIATION = 0.13, (0.25, 2.5), 0.55
# Choices are taken to be alike until the scores say otherwise, so that each learns from the others' trials.
_CHOICE_LENGTH = 1.0
# Evaluations of the loss in a fit that starts from the last one. A first fit gets three times as many.
_STEPS = 10
_JITTER = 1e-6


class Inputs(NamedTuple):
    #: A row of features for each score.
    points: np.ndarray
    #: The log of the share of a full trial that had been trained.
    times: np.ndarray
    #: Scores with the same number share their luck.
    trials: np.ndarray

    def take(self, rows: np.ndarray) -> Inputs:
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
        self.signal, self.luck, self.noise, self.memory, self.luck_memory, self.growth = np.exp(self.logs[:6])
        self.lengths = np.exp(self.logs[6:])[self.groups]
        #: The share of a trial's luck that counts for its configuration.
        self.credit = 1 / (1 + (self.luck / ROUGHNESS) ** 2)

    def amplitude(self, times: np.ndarray) -> np.ndarray:
        return self.signal * self.growth**times

    def explained(self, time: float) -> float:
        """How much one score at this time says of its configuration's mean at full length, from 0 to 1."""
        reliable = max(0.0, 1 - self.luck**2 - self.noise**2)
        gap = abs(time) / self.memory
        return reliable * ((1 + gap) * math.exp(-gap)) ** 2

    def distances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        first, second = first / self.lengths, second / self.lengths
        squares = (-6 * first) @ second.T
        squares += 3 * (first**2).sum(1)[:, None]
        squares += 3 * (second**2).sum(1)
        return np.sqrt(np.maximum(squares, 0, out=squares), out=squares)

    def covariance(self, first: Inputs, second: Inputs, luck: float = 0.0) -> np.ndarray:
        """`luck` is the share of it that counts, between scores of one trial."""
        shared = _matern(self.distances(first.points, second.points))
        shared *= self.amplitude(first.times)[:, None]
        shared *= self.amplitude(second.times)
        # There are few distinct times. The 1 is the level that all points share at each.
        shared += 1
        times, places = np.unique(second.times, return_inverse=True)
        in_time = _matern(np.abs(first.times[:, None] - times) / self.memory)
        shared *= in_time if len(times) == 1 else in_time[:, places]
        if luck and (second.trials >= 0).any():
            rows, columns = np.nonzero(first.trials[:, None] == second.trials)
            gaps = np.abs(first.times[rows] - second.times[columns]) / self.luck_memory
            shared[rows, columns] += luck * self.luck**2 * _matern(gaps)
        return shared


def _matern(distances: np.ndarray) -> np.ndarray:
    decay = np.exp(-distances)
    decay *= 1 + distances
    return decay


def _priors(groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    is_choice = np.bincount(groups) > 1
    length = np.clip(_LENGTH_PER_DIMENSION * (~is_choice).sum(), *_LENGTHS)
    lengths = [(max(length, _CHOICE_LENGTH * choice), _LENGTH_DEVIATION) for choice in is_choice]
    medians, deviations = np.array([_SIGNAL, _LUCK, _NOISE, _MEMORY, _LUCK_MEMORY, _GROWTH, *lengths]).T
    return np.log(medians), deviations


def loss(logs: np.ndarray, groups: np.ndarray, inputs: Inputs, scores: np.ndarray) -> tuple[float, np.ndarray]:
    """The negative log posterior of the scales, and its gradient."""
    scales, (points, times, trials) = Scales(groups, logs), inputs
    distances, (distinct, places) = scales.distances(points, points), np.unique(times, return_inverse=True)
    gaps = np.abs(distinct[:, None] - times) / scales.memory
    in_time, amplitudes = _matern(gaps)[places], scales.amplitude(times)
    decay = np.exp(-distances) * np.outer(amplitudes, amplitudes) * in_time
    signal, pairs = decay * (1 + distances), np.nonzero(trials[:, None] == trials)
    luck_gaps = np.abs(times[pairs[0]] - times[pairs[1]]) / scales.luck_memory
    luck, smooth = scales.luck**2 * _matern(luck_gaps), signal + in_time
    covariance = smooth + (scales.noise**2 + _JITTER) * np.eye(len(scores))
    covariance[pairs] += luck
    lower = cholesky(covariance, lower=True, check_finite=False)
    weights, inverse = cho_solve((lower, True), scores, check_finite=False), lapack.dpotri(lower, lower=True)[0]
    # The loss changes by half the sum of this times the change of the covariance.
    slope = inverse + np.tril(inverse, -1).T - np.outer(weights, weights)
    by_score, pulls, scaled = (slope * signal).sum(1), slope * decay, points / scales.lengths
    by_feature = 3 * (pulls.sum(1) @ scaled**2 - (scaled * (pulls @ scaled)).sum(0))
    gradient = [
        by_score.sum(),
        slope[pairs] @ luck,
        scales.noise**2 * np.trace(slope),
        np.vdot(slope, smooth * (gaps**2 / (1 + gaps))[places]) / 2,
        slope[pairs] @ (luck * luck_gaps**2 / (1 + luck_gaps)) / 2,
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

    def mean(self, inputs: Inputs) -> np.ndarray:
        return self.weights @ self.scales.covariance(self.inputs, inputs, self.scales.credit)

    def predict(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Means, variances, and the loadings that `between` needs."""
        scales = self.scales
        covariance = scales.covariance(self.inputs, inputs, scales.credit)
        loadings = solve_triangular(self.lower, covariance, lower=True, check_finite=False)
        prior = scales.amplitude(inputs.times) ** 2 + 1 + (inputs.trials >= 0) * (scales.credit * scales.luck) ** 2
        return self.weights @ covariance, np.maximum(prior - (loadings**2).sum(0), _JITTER), loadings

    def between(self, inputs: Inputs, loadings: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The covariance of some rows of the inputs with all of them."""
        some = inputs.take(rows)
        luck = self.scales.credit**2 if (some.trials >= 0).all() else 0.0
        return self.scales.covariance(some, inputs, luck) - loadings[:, rows].T @ loadings

    def against_first(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the deviation of each input's lead over the first."""
        means, variances, loadings = self.predict(inputs)
        (shared,) = self.between(inputs, loadings, np.array([0]))
        return means - means[0], np.sqrt(np.maximum(variances + variances[0] - 2 * shared, _JITTER))
