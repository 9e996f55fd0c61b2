import json

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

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
