"""Agreement between regressors, on learners whose answers are known."""

import jax
import numpy as np
import pytest
from scipy.spatial import distance

from icljax import InputError
from icljax.evaluation import Prompts, agreement, implied_weights, score
from icljax.reporting import plot_agreement, plot_attention, plot_implied_weights
from icljax.tasks import Linear

TASK, KEY = Linear(dim=2, points=5), jax.random.key(0)
LEARNERS = {
    "zero": lambda x, y, q: 0 * q[:, 0],
    "first": lambda x, y, q: 3 * q[:, 0],
    "exact": lambda x, y, q: q @ np.linalg.lstsq(x, y)[0],
    "double": lambda x, y, q: 2 * q @ np.linalg.lstsq(x, y)[0],
}


def measured(measure=None, queries=64):
    return agreement(LEARNERS, TASK, KEY, 32, (3, 4), queries, measure=measure)


def test_distances():
    assert measured().overall("zero", "first").mean() == pytest.approx(9 / 2, rel=0.1)
    weights = measured("weight_distance")
    np.testing.assert_allclose(weights.between("zero", "first"), 9 / 2, 1e-5)
    np.testing.assert_allclose(weights.between("exact", "truth"), 0, atol=1e-8)
    shown = plot_agreement(weights).images[0].get_array()
    assert shown[0, 1] == pytest.approx(9 / 2)


def test_a_cosine_follows_the_errors_at_a_prompts_next_inputs():
    cosines = measured("residual_cosine")
    asked = score({"": LEARNERS["zero"]}, Prompts(task=TASK, count=32), [KEY], keep=True).kept[""]
    x, y = asked.questions.prompt.x[0], asked.questions.prompt.y[0, ..., 0]
    want = [1 - distance.cosine(-b, 3 * a[:, 0] - b) for a, b in zip(x, y, strict=True)]
    np.testing.assert_allclose(cosines.overall("zero", "first"), want, atol=1e-4)
    np.testing.assert_allclose(cosines.overall("first", "first"), 1)
    assert plot_agreement(cosines).images[0].get_array().shape == (4, 4)


def test_implied_weights():
    weights = implied_weights(LEARNERS, TASK, KEY, prompts=8, n=3)
    np.testing.assert_allclose(weights["first"], [[3, 0]] * 8, atol=1e-5)
    np.testing.assert_allclose(weights["double"], 2 * weights["truth"], atol=1e-4)
    x, y = plot_implied_weights(weights).lines[-1].get_data()
    np.testing.assert_allclose(y, 2 * x, atol=1e-4)


def test_the_picture_of_attention():
    heads = np.arange(8.0).reshape(2, 2, 2)
    ax = plot_attention(heads, 1, tokens=["$a$", "b"])
    assert ax.images[0].get_array().tolist() == heads[1].tolist()
    assert not ax.get_xticklabels()[0].get_parse_math()
    with pytest.raises(InputError, match="head must be"):
        plot_attention(heads, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [(("same_class",), "unknown measure"), (("weight_distance", 1), "Raise queries")],
)
def test_a_measure_that_cannot_be_taken_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        measured(*options)
