"""The iterative solvers, against their closed forms in float64 and scikit-learn."""

import functools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import SGDRegressor

from icljax import Prompt
from icljax.learners import GDPlusPlus, GradientDescent, Newton, OnlineGradientDescent
from icljax.tasks import Linear

TASK = Linear(dim=4, points=9)
CASES = (st.integers(0, 2**31 - 1), st.integers(1, 9))


@functools.partial(jax.jit, static_argnums=0)
def _weights(learner, steps, prompt):
    return learner.predict({"steps": steps}, prompt, np.eye(4))[:, 0]


def examples(seed, n):
    random = np.random.default_rng(seed)
    x, y = random.normal(size=(9, 4)), random.normal(size=9)
    return x[:n], y[:n], lambda learner, steps=1: _weights(learner, steps, Prompt(x, y[:, None], n))


def filtered(x, y, share):
    """Least squares, with a share of each singular direction that depends on its eigenvalue."""
    u, s, vt = np.linalg.svd(x, full_matrices=False)
    return vt.T @ (share(s**2) / s * (u.T @ y))


@given(*CASES, st.integers(0, 40))
def test_gradient_descent(seed, n, steps):
    x, y, weights = examples(seed, n)
    want = filtered(x, y, lambda e: 1 - (1 - 0.05 * e / n) ** steps)
    np.testing.assert_allclose(
        weights(GradientDescent(task=TASK, rate=0.05), steps), want, atol=1e-4
    )
    safe = weights(GradientDescent(task=TASK)) / (x.T @ y) * np.linalg.norm(x, 2) ** 2
    assert 0.95 < np.median(safe) < 1.001


@given(*CASES, st.integers(0, 32))
def test_newton_squares_its_residual_at_each_step(seed, n, steps):
    x, y, weights = examples(seed, n)
    want = filtered(x, y, lambda e: 1 - (1 - e**2 / np.linalg.norm(e**2)) ** 2.0**steps)
    got = weights(Newton(task=TASK), steps)
    np.testing.assert_allclose(got, want, atol=2e-3 * np.abs(want).max())


@given(*CASES, st.integers(1, 4))
def test_gd_plus_plus_is_the_papers_update_of_tokens(seed, n, steps):
    x, y, weights = examples(seed, n)
    inputs, labels = np.vstack([x, np.eye(4)]), np.append(y, np.zeros(4))
    for _ in range(steps):
        scores = inputs @ inputs[:n].T
        inputs, labels = inputs - 0.02 * scores @ inputs[:n], labels - 0.1 / n * scores @ labels[:n]
    got = weights(GDPlusPlus(task=TASK, rate=0.1, gamma=0.02), steps)
    np.testing.assert_allclose(got, -labels[n:], atol=1e-4)


def test_by_default_gd_plus_plus_converges_sooner_than_gradient_descent():
    x, y, weights = examples(0, 6)
    best = np.linalg.lstsq(x, y)[0]
    gaps = [
        np.abs(weights(own(task=TASK), 12) - best).max() for own in (GDPlusPlus, GradientDescent)
    ]
    assert gaps[0] < 1e-3 and gaps[1] > 1e-2


@given(*CASES)
def test_online_gradient_descent(seed, n):
    x, y, weights = examples(seed, n)
    plain = {"fit_intercept": False, "shuffle": False}
    sgd = SGDRegressor(penalty=None, learning_rate="constant", eta0=0.1, **plain).partial_fit(x, y)
    np.testing.assert_allclose(
        weights(OnlineGradientDescent(task=TASK, rate=0.1)), sgd.coef_, atol=1e-4
    )
    assert weights(OnlineGradientDescent(task=TASK)) @ x[-1] == pytest.approx(y[-1], abs=1e-4)
