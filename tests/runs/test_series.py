"""Rolling a series forward, with a classic fit in the place of a trained model."""

import numpy as np
import pytest

from icljax import InputError
from icljax.runs.series import require_trained_scale, roll_forward
from icljax.tasks import Linear, PolynomialMap

TASK = PolynomialMap(dim=2, points=20)


def affine_fit(x, y, query):
    assert len(x) <= 19 and abs(x).max() < 2  # It gets what a model of the task has trained on.
    return np.c_[query, [1]] @ np.linalg.lstsq(np.c_[x, np.ones(len(x))], y)[0]


@pytest.mark.parametrize("columns", [0, slice(None)])
def test_an_oscillation_goes_on_in_its_own_units(columns, caplog):
    time = np.arange(60)
    series = np.c_[1e6 + 300 * np.sin(0.7 * time), 1e-3 * np.cos(0.7 * time)][:, columns]
    ahead = roll_forward(affine_fit, TASK, series[:50], 10)
    assert abs((ahead - series[50:]) / series.std(axis=0)).max() < 1e-6 and not caplog.text


def test_a_model_that_fails_on_the_series_itself_says_so(caplog):
    roll_forward(affine_fit, TASK, np.random.default_rng(0).normal(size=(30, 2)), 1)
    assert "relative error is" in caplog.text


def test_what_cannot_be_rolled_is_refused():
    for task, series, message in (
        (Linear(), np.ones(9), "only a model of dynamics"),
        (TASK, np.ones((9, 3)), "has 3 columns, and the model reads 1 to 2"),
        (TASK, np.ones(3), "Pass at least 4"),
        (TASK, [1, 2, np.nan, 4], "holds NaN"),
    ):
        with pytest.raises(InputError, match=message):
            roll_forward(affine_fit, task, series, 1)
    require_trained_scale(TASK, np.full((3, 2), 4.0))
    with pytest.raises(InputError, match="x reaches 40, and the model trained on states within ±1"):
        require_trained_scale(TASK, np.full((3, 2), 40.0))
