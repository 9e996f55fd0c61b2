"""The models that come with icljax, as a practitioner meets them."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from icljax import InputError
from icljax.runs import plain_inputs, trained
from icljax.tables import Classifier, Regressor, scoring
from icljax.tables.collection import _table
from icljax.tables.columns import Columns
from icljax.tables.estimators import shipped
from icljax.tables.subsets import without_copies

X, Y = (part[np.random.default_rng(0).permutation(150)] for part in load_iris(return_X_y=True))


def shares(x, y, queries):
    return Classifier().fit(x, y).predict_proba(queries)


def test_the_classifier_learns_any_table_in_any_order_with_one_program():
    assert cross_val_score(make_pipeline(StandardScaler(), Classifier()), X, Y).mean() > 0.93
    compiled = len(trained._program(trained._predict, shipped("classifier").learner)._compiled)
    x, y, queries = X[:60], Y[:60], X[60:]
    usual = shares(x, y, queries)
    for other in (
        shares(x[::-1, ::-1], y[::-1], queries[:, ::-1]),
        shares(x, 2 - y, queries)[:, ::-1],
        shares(1e9 + x, y, 1e9 + queries),
        shares(1e-200 * x, y, 1e-200 * queries),
        shares(np.c_[x, np.ones(60)], y, np.c_[queries, np.arange(90)]),
    ):
        np.testing.assert_allclose(other, usual, atol=5e-3)
    among_others = np.vstack([np.full((300, 4), 1e30), queries[:1], np.full((3, 4), np.nan)])
    np.testing.assert_allclose(shares(x, y, among_others)[300], usual[0], atol=1e-6)

    rng = np.random.default_rng(1)
    town = rng.choice(["Ayr", "Bath", "Cork", "Derry"], 200)
    frame = pd.DataFrame({"town": town, "noise": rng.normal(size=200)}).mask(
        rng.random((200, 2)) < 0.1
    )
    label = np.where(np.isin(town, ["Ayr", "Cork"]), "yes", "no")
    assert Classifier().fit(frame[:100], label[:100]).score(frame[100:], label[100:]) > 0.9
    assert (
        len(trained._program(trained._predict, shipped("classifier").learner)._compiled) == compiled
    )


def test_columns_take_their_scales_and_levels_from_the_training_rows():
    size = pd.CategoricalDtype(["small", "large"], ordered=True)
    frame = pd.DataFrame(
        {
            "count": pd.array([1, None, 3, 9], "Int64"),
            "town": ["b", "a", None, "new"],
            "size": pd.Series(["large", "small", "small", None], dtype=size),
            "day": pd.to_datetime(["2020-01-01", "2020-01-03", None, "2020-01-04"], utc=True),
            "flag": [True, False, True, False],
        }
    )
    columns, nan = Columns(frame[:3]), np.nan
    wanted = [[-1, 1, 1, -1, 0], [nan, 0, 0, 1, -1], [1, nan, 0, nan, 0], [7, nan, nan, 2, -1]]
    np.testing.assert_array_equal(columns.encode(frame), wanted)
    for same in (
        frame.assign(day=frame.day.dt.date, count=["1", " ? ", "3", "9"]),
        frame.assign(day=frame.day.dt.tz_localize(None).dt.to_period("D")),
    ):
        np.testing.assert_array_equal(Columns(same[:3]).encode(same), wanted)
    doors = Columns(pd.DataFrame(["1", "2", "more"]))
    np.testing.assert_array_equal(doors.encode(pd.DataFrame([2, None])), [[1], [nan]])
    with pytest.raises(InputError, match="'count' held numbers in fit"):
        columns.encode(frame.assign(count="many"))


def test_odd_columns_are_encoded_by_what_they_hold():
    frame = pd.DataFrame(
        {
            "week": pd.period_range("2022-01-03", periods=4, freq="W"),
            "end": np.array(["2000-01-01", "2000-01-01", "9999-12-31", "2000-01-01"], "M8[s]"),
            "time": ["9:00", "10:00", "11:00", "12:30"],
            "remark": pd.Series([None, None, None, "late"], dtype="string"),
            "ward": pd.Series(["10", "2", "2", "2B"], dtype="category"),
        }
    )
    nan = np.nan
    wanted = [[-1, 0, -1, nan, 1], [0, 0, 0, nan, 0], [1, 1, 1, nan, 0], [2, 0, 2.5, nan, nan]]
    np.testing.assert_array_equal(Columns(frame[:3]).encode(frame), wanted)


def test_copies_of_rows_are_dropped_but_equal_examples_of_few_values_are_kept():
    rng = np.random.default_rng(0)
    x, y, rows = rng.normal(size=(64, 3)), rng.normal(size=64), rng.integers(0, 64, 200)
    for cells, labels in ((x, y), (x, y > 0), (np.sign(x), y)):
        assert sorted(rows[without_copies(cells[rows], labels[rows])]) == sorted({*rows})
    few = rng.integers(0, 2, (300, 3)).astype(float)
    noisy = (few[:, 0] + (rng.random(300) < 0.2)) % 2
    for cells, labels in ((few, few[:, 0]), (few, noisy), (np.tile(few, 8), noisy)):
        assert len(without_copies(cells, labels)) == 300
    zeros = np.r_[x[:40], np.zeros((60, 3))]
    assert len(without_copies(zeros, zeros[:, 0])) == 100
    assert len(without_copies(np.arange(100)[:, None] // 50, np.arange(100) >= 60)) == 100
    grid, classes = rng.integers(0, 3, (100, 4)).astype(float), rng.integers(0, 2, 100)
    assert len(without_copies(np.tile(grid, (3, 1)), np.tile(classes, 3))) == 100
    once, twice = (Regressor().fit(x.repeat(n, 0), y.repeat(n)) for n in (1, 2))
    np.testing.assert_array_equal(once.cells_, twice.cells_)
    np.testing.assert_array_equal(once.labels_, twice.labels_)


@pytest.mark.slow
@pytest.mark.parametrize(
    "missing_if", [lambda x: x > 0.5, lambda x: abs(x) > 1, lambda x: abs(x) < 0.3]
)
def test_intervals_cover_where_being_missing_is_informative(missing_if):
    rng, inside = np.random.default_rng(0), []
    for _ in range(8):
        x = rng.normal(size=(340, 3))
        y, missing = 5 * x[:, 0] + x[:, 1] + 0.3 * rng.normal(size=340), missing_if(x[:, 0])
        x[missing, 0] = np.nan
        asked = 96 + np.flatnonzero(missing[96:])
        low, high = Regressor().fit(x[:96], y[:96]).predict_interval(x[asked]).T
        inside.append(np.mean((low < y[asked]) & (y[asked] < high)))
    assert np.mean(inside) > 0.87


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (
            np.zeros((20_001, 1)),
            np.arange(20_001) % 2,
            "20,001 training rows, and the limit is 20,0",
        ),
        (np.zeros((4, 1001)), [0, 1, 0, 1], "1,001 columns, and the limit is 1,000"),
        (np.arange(404)[:, None], np.arange(404) % 101, "101 classes, and the limit is 100"),
        ([[np.inf], [0]], [0, 1], "infinity"),
        ([[1], [0]], ["a", np.nan], "missing labels"),
    ],
)
def test_a_table_past_the_limits_is_refused_and_leaves_nothing_fitted(x, y, message):
    model = Classifier().fit(X, Y)
    with pytest.raises(InputError, match=message):
        model.fit(x, y)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_a_users_own_model_is_opened_and_must_be_of_the_right_kind(tmp_path):
    folder = shipped("regressor").save(tmp_path / "mine")
    assert Regressor(folder).fit(X, Y).model_.folder == folder
    with pytest.raises(InputError, match="not a classifier"):
        Classifier(folder).fit(X, Y)


@pytest.mark.parametrize("name", ["classifier", "regressor"])
def test_a_shipped_model_is_under_2_mb(name):
    files = [file for file in shipped(name).folder.rglob("*") if file.is_file()]
    assert 0 < sum(file.stat().st_size for file in files) < 2e6


@pytest.mark.slow
def test_the_regressor_is_close_to_the_exact_posterior_of_a_linear_model():
    rng, noise, gaps, inside = np.random.default_rng(0), 0.5, [], []
    for _ in range(20):
        x = rng.normal(size=(200, 3))
        y = x @ rng.normal(size=3) + noise * rng.normal(size=200)
        covariance = np.linalg.inv(x[:100].T @ x[:100] / noise**2 + np.eye(3))
        mean = x[100:] @ covariance @ x[:100].T @ y[:100] / noise**2
        variance = noise**2 + np.einsum("qi,ij,qj->q", x[100:], covariance, x[100:])
        exact = -((y[100:] - mean) ** 2 / variance + np.log(2 * np.pi * variance)) / 2
        model = Regressor().fit(x[:100], 1e6 + 10 * y[:100])
        found = model.predict_distribution(x[100:]).log_density(1e6 + 10 * y[100:]) + np.log(10)
        low, high = (model.predict_interval(x[100:]).T - 1e6) / 10
        gaps.append(np.mean(exact - found))
        inside.append(np.mean((low < y[100:]) & (y[100:] < high)))
    assert 0 < np.mean(gaps) < 0.08 and 0.87 < np.mean(inside) < 0.93


@pytest.mark.slow
def test_a_missing_cell_widens_an_interval_unless_it_tells_the_label():
    x = np.random.default_rng(0).normal(size=(296, 3))
    y, missing = 10 * x[:, 0] + x[:, 1], np.arange(296) >= 86
    x[missing, 0] = np.nan
    low, high = Regressor().fit(x[:96], y[:96]).predict_interval(x[96:]).T
    assert 0.75 < np.mean((low < y[96:]) & (y[96:] < high)) < 0.97
    assert Classifier().fit(x[:96], missing[:96]).predict(x[96:]).mean() > 0.9


@pytest.mark.slow
def test_the_order_of_unseen_levels_does_not_leak_into_a_score():
    frame = pd.DataFrame({"id": [f"P{i:03}" for i in range(126)]})
    task = _table("sorted", frame, pd.Series(np.arange(126) // 63), True).task
    found = scoring.table_scores({"icl": [shipped("classifier")]}, {}, task, 64, 2)
    assert found["icl", "auc"] == pytest.approx([0.5], abs=0.1)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(("estimator", "rows"), [(Classifier, 320), (Regressor, 224)])
def test_scikit_learns_own_checks_pass(monkeypatch, estimator, rows):
    # Time grows with the cube of the padded rows, and these checks have at most `rows`.
    monkeypatch.setattr(plain_inputs, "TABLE_ROWS", (64, rows))
    check_estimator(estimator())


@pytest.mark.long
def test_a_thousand_rows_and_queries_stay_under_2_gb():
    script = (
        "import numpy as np, icljax\n"
        "x = np.random.default_rng(0).normal(size=(2000, 20))\n"
        "y = x[:, :10].argmax(axis=1)\n"
        "for model, y in (icljax.tables.Classifier(), y), (icljax.tables.Regressor(), x[:, 0]):\n"
        "    assert model.fit(x[:1000], y[:1000]).score(x[1000:], y[1000:]) > 0.7\n"
        # The peak that getrusage gives would include that of the process which started this one.
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 2e6
