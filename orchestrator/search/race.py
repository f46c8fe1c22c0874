"""The statistics of confirmation: which contenders need more seeds, and whether a lead is more than their luck.

A field maps each contender to its scores by seed, signed so that higher is better.
"""

import itertools
import math
import statistics
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from scipy.special import stdtr, stdtrit

Scores = Mapping[int, float]

FEWEST_SEEDS = 2
#: The chance of claiming a gain where there is none.
FALSE_CLAIMS = 0.025
# The share of that chance which goes to the looks before the last. Most is kept, so that a full race loses little power.
_EARLY_SHARE = 0.3
# A question is closed once more seeds are less likely than this to change its answer.
_TO_OVERTAKE, _TO_BE_CLAIMED = 0.15, 0.03
# The leader of a larger field than this owes more to luck, so the others are kept on a smaller chance, in proportion.
_SMALL_FIELD = 4
# The verdict is on test and the race on validation, so a race stops for a gain only with this much to spare.
_TO_SPARE = 1.15
# Contenders that all the seeds would leave closer than this many standard errors have tied.
_TIE = 0.5
# Neighbouring pairs share a contender, so only this share of the field's degrees of freedom counts for a pair.
_BORROWED = 0.5


def looks(seeds: int) -> list[int]:
    """The numbers of seeds after which the race is judged."""
    counts = [max(FEWEST_SEEDS, seeds // 5)]
    while counts[-1] < seeds:
        counts.append(min(seeds, round(counts[-1] * 1.4)))
    return counts


def differences(first: Scores, second: Scores) -> list[float]:
    return [first[seed] - second[seed] for seed in first if seed in second]


def deviation(values: list[float]) -> float:
    """`statistics.stdev` works in exact fractions, and would take most of a race's time."""
    mean = statistics.fmean(values)
    return math.hypot(*(value - mean for value in values)) / math.sqrt(len(values) - 1)


class Noise(NamedTuple):
    """The deviation of a difference on one seed, and its degrees of freedom."""

    deviation: float
    freedom: float


def pooled(field: Iterable[Scores]) -> Noise:
    """From each contender's differences with the one that has the most seeds, and with the next."""
    ordered = sorted(field, key=len, reverse=True)
    pairs = [found for pair in itertools.pairwise(ordered) if len(found := differences(*pair)) > 1]
    freedom = sum(len(found) - 1 for found in pairs)
    squares = sum(deviation(found) ** 2 * (len(found) - 1) for found in pairs)
    return Noise(math.sqrt(squares / freedom) if freedom else 0.0, freedom)


def noise_of(found: list[float], field: Noise) -> Noise:
    """A pair's own deviation, or the field's where that is greater.

    With skewed scores, a run of seeds that misses the rare bad ones has both a high mean and a small deviation.
    """
    own = deviation(found)
    return Noise(max(own, field.deviation), len(found) - 1 + _BORROWED * max(0, field.freedom - len(found) + 1))


def margin(noise: Noise, count: int, seeds: int, choices: int) -> float:
    """Half the width of an interval after `count` of `seeds`, which holds for any look and any of `choices` winners."""
    early = len(looks(seeds)) - 1
    share = 1.0 if not early else 1 - _EARLY_SHARE if count >= seeds else _EARLY_SHARE / early
    return float(stdtrit(noise.freedom, 1 - FALSE_CLAIMS * share / choices)) * noise.deviation / math.sqrt(count)


def _chance_to_exceed(found: list[float], noise: Noise, seeds: int, bar: float) -> float:
    """That the mean over all `seeds` will be above `bar`."""
    spread, gap = noise.deviation * math.sqrt(max(0, 1 / len(found) - 1 / seeds)), statistics.fmean(found) - bar
    return float(stdtr(noise.freedom, gap / spread)) if spread else float(gap > 0)


def could_overtake(challenger: Scores, leader: Scores, field: Noise, seeds: int, contenders: int) -> bool:
    found = differences(challenger, leader)
    noise = noise_of(found, field)
    chance = _chance_to_exceed(found, noise, seeds, _TIE * noise.deviation / math.sqrt(seeds))
    return chance > _TO_OVERTAKE * min(1, _SMALL_FIELD / contenders)


def is_open(leader: Scores, rival: Scores, field: Noise, seeds: int, choices: int) -> bool:
    """Whether a gain is not yet shown, and still could be."""
    if len(found := differences(leader, rival)) < FEWEST_SEEDS:
        return False
    noise = noise_of(found, field)
    if statistics.fmean(found) > _TO_SPARE * margin(noise, len(found), seeds, choices):
        return False
    at_the_end = margin(noise._replace(freedom=noise.freedom + seeds - len(found)), seeds, seeds, choices)
    return _chance_to_exceed(found, noise, seeds, at_the_end) > _TO_BE_CLAIMED
