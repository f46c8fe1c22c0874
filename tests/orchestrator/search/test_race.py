import statistics

import pytest
from scipy.stats import binom

from orchestrator.search import race
from tests.support import races


@pytest.mark.parametrize(
    ("noise", "seeds", "worlds"),
    [
        (races.skewed, 5, 300),
        *(pytest.param(noise, seeds, 2000, marks=pytest.mark.slow) for noise in races.NOISES for seeds in (5, 20)),
    ],
)
def test_with_no_true_gain_false_claims_stay_within_the_stated_rate(noise, seeds, worlds):
    claims = sum(races.claims_gain(races.confirm(world, (0, 0, 0), seeds, noise)[0]) for world in range(worlds))
    assert claims <= binom.ppf(0.95, worlds, race.FALSE_CLAIMS)


def test_a_plain_gain_is_claimed_on_few_of_the_seeds_and_plain_losers_get_the_fewest():
    outcomes = [races.confirm(world, (6, 0, 0), 20) for world in range(30)]
    assert all(races.claims_gain(verdict) and verdict.params["lambda1"] == 0 for verdict, _ in outcomes)
    assert statistics.fmean(cost for _, cost in outcomes) < 4 * 20 / 4
    assert (
        sum(
            verdict.comparisons[0].difference.low < 6 < verdict.comparisons[0].difference.high
            for verdict, _ in outcomes
        )
        >= 28
    )


def test_a_close_race_gets_more_seeds_and_its_winner_has_them_all():
    outcomes = [races.confirm(world, (1, 0.8, -6), 20)[0] for world in range(30)]
    assert statistics.fmean(verdict.confirmed.seeds for verdict in outcomes) > 12
    for verdict in outcomes:
        assert verdict.confirmed.seeds == max(one.seeds for one in verdict.candidates)
        assert next(one for one in verdict.candidates if one.params.get("lambda1") == 2).seeds == race.looks(20)[0]
