"""Tables that are too large for one pass of a model."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from icljax.runs import plain_inputs
from icljax.tables import Classifier, Regressor
from icljax.tables.subsets import class_shares, subsets


@given(st.integers(2049, 20_000))
def test_full_subsets_cover_the_rows_with_each_class_in_its_share(rows):
    labels = (np.arange(rows) < rows // 50).astype(int)
    found = subsets(np.zeros((rows, 1)), labels, 2, 10)
    assert len(found) == -(-rows // 2048)
    assert len(np.unique([subset.rows for subset in found])) == rows
    for subset in found:
        assert len({*subset.rows}) == 2048
        assert labels[subset.rows].sum() == pytest.approx(2048 * labels.mean(), abs=2)


def test_merged_classes_are_told_apart_again():
    truth = np.zeros((2, 100))
    truth[0, 7], truth[1, [3, 50, 99]] = 1, (0.6, 0.3, 0.1)
    codes = [subset.codes for subset in subsets(np.zeros((100, 1)), np.arange(100), 100, 10)]
    answers = [truth @ (code[:, None] == np.arange(10)) for code in codes]
    np.testing.assert_allclose(class_shares(answers, codes), truth, atol=0.01)
    plain = np.random.default_rng(0).dirichlet(np.ones(3), (4, 2))
    np.testing.assert_allclose(class_shares(plain, [np.arange(3)] * 4), plain.mean(axis=0))


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(plain_inputs, "TABLE_ROWS", (128,))
    monkeypatch.setattr(plain_inputs, "TABLE_COLUMNS", (8,))


@pytest.mark.slow
def test_a_classifier_past_all_three_limits_learns(small_limits):
    random, y = np.random.default_rng(0), np.arange(400) % 16
    x = random.normal(size=(400, 30))
    x[:, [3, 20]] += 8 * np.c_[y % 4, y // 4]
    assert Classifier().fit(x[:300], y[:300]).score(x[300:], y[300:]) > 0.9


@pytest.mark.slow
def test_a_regressor_over_subsets_covers_and_beats_one_of_them(small_limits):
    random = np.random.default_rng(0)
    x = random.normal(size=(900, 6))
    y = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + 0.5 * random.normal(size=900)
    x[::9, 5] = np.nan
    whole, sample = (Regressor().fit(x[:n], y[:n]) for n in (640, 128))
    assert whole.score(x[644:], y[644:]) > sample.score(x[644:], y[644:])
    low, high = whole.predict_interval(x[644:]).T
    assert np.mean((low < y[644:]) & (y[644:] < high)) == pytest.approx(0.9, abs=0.07)
