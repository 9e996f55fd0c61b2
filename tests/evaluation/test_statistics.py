import json

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from icljax import InputError
from icljax.evaluation import Claim, Estimate, estimate


@given(st.integers(0, 1000), st.integers(1, 5), st.integers(2, 50))
def test_intervals_match_scipy(seed, seeds, units):
    a, b = np.random.default_rng(seed).normal(size=(2, seeds, units))
    got = estimate(a - b, "domains")
    pairs = (a[0], b[0]) if seeds == 1 else (a.mean(axis=1), b.mean(axis=1))
    assert (got.low, got.high) == pytest.approx(scipy.stats.ttest_rel(*pairs).confidence_interval())
    assert (got.over, got.count) == (("domains", units) if seeds == 1 else ("seeds", seeds))


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [
        (0.1, 2, "supported"),
        (-2, -0.1, "contradicted"),
        (-0.1, 2, "inconclusive"),
        (0, 0, "inconclusive"),
    ],
)
def test_verdicts(low, high, verdict):
    assert Claim("id", "", Estimate((low + high) / 2, low, high, "seeds", 3)).verdict == verdict


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_diverged_score_is_inconclusive_and_still_json(bad):
    record = Claim("id", "", estimate(np.array([[1, 2, bad]]), "domains")).record()
    assert json.loads(json.dumps(record, allow_nan=False))["verdict"] == "inconclusive"


def test_a_medians_interval_matches_the_order_statistics():
    scores = np.random.default_rng(0).lognormal(0, 2, (1, 1001))
    got = estimate(scores, "prompts", statistic="median")
    ranks = np.searchsorted(np.sort(scores[0]), [got.low, got.mean, got.high])
    low, high = scipy.stats.binom.interval(0.95, 1001, 0.5)
    np.testing.assert_allclose(ranks, [low, 500, high], atol=4)
    assert got == estimate(scores, "prompts", statistic="median")
    assert got != estimate(scores, "prompts", statistic="median", seed=1)


def test_a_bootstrap_agrees_with_t_on_normal_scores_and_follows_a_skew():
    scores = np.random.default_rng(0).normal(size=(1, 400))
    got = estimate(scores, "prompts", interval="bootstrap")
    assert got[:3] == pytest.approx(estimate(scores, "prompts")[:3], abs=0.01)
    mean, low, high, *_ = estimate(np.exp(3 * scores), "prompts", interval="bootstrap")
    assert 0 < mean - low < (high - mean) / 1.5


def test_intervals_cover_the_truth_of_heavy_tailed_scores():
    samples = np.random.default_rng(0).lognormal(0, 1, (150, 1, 64))
    for options, truth in (({"statistic": "median"}, 1), ({"interval": "bootstrap"}, np.exp(0.5))):
        found = [estimate(scores, "prompts", **options) for scores in samples]
        assert 0.88 <= np.mean([each.low <= truth <= each.high for each in found]) < 1


def test_several_seeds_average_their_medians_and_are_never_surer_than_t():
    scores = np.random.default_rng(0).lognormal(size=(3, 21))
    want = scipy.stats.ttest_1samp(np.median(scores, axis=1), 0).confidence_interval()
    assert estimate(scores, "prompts", statistic="median")[1:3] == pytest.approx(want)
    resampled = estimate(scores, "prompts", statistic="median", interval="bootstrap")
    assert resampled[1:3] == pytest.approx(want)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("statistic", ["mean", "median"])
def test_equal_scores_have_an_interval_of_no_width(statistic):
    got = estimate(np.full((1, 9), 0.5), "prompts", statistic=statistic, interval="bootstrap")
    assert got[:3] == (0.5, 0.5, 0.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"statistic": "medain"}, "Did you mean 'median'"),
        ({"interval": "z"}, "bootstrap, t"),
        ({"statistic": "median", "interval": "t"}, "no t interval"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        estimate(np.ones((1, 3)), "prompts", **options)


def test_seeds_that_tie_on_a_count_keep_the_uncertainty_of_their_units():
    right = np.tile([1.0] * 9 + [0.0], (3, 1))
    found = estimate(right, "prompts")
    assert found.high - found.mean == pytest.approx(4.3027 * (0.09 / 29) ** 0.5, rel=1e-4)
    assert estimate(np.ones((3, 10)), "prompts")[:3] == (1, 1, 1)
