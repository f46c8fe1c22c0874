"""A mean over seeds, with its interval."""

import math
import statistics
from collections.abc import Sequence

from scipy.special import stdtrit

from orchestrator.store.verdict import Interval

CONFIDENCE = 0.95


def mean_and_margin(values: Sequence[float]) -> tuple[float, float]:
    """The mean, and half the width of its t-interval."""
    quantile = float(stdtrit(len(values) - 1, (1 + CONFIDENCE) / 2))
    return statistics.fmean(values), quantile * statistics.stdev(values) / math.sqrt(len(values))


def interval(values: Sequence[float]) -> Interval:
    if len(values) == 1:
        return Interval(mean=values[0])
    mean, margin = mean_and_margin(values)
    return Interval(mean=mean, low=mean - margin, high=mean + margin)
