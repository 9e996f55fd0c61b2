"""The linear reference learners at the edges of their range, against float64."""

import functools

import jax
import numpy as np
import pytest
import scipy.optimize
import scipy.special
from hypothesis import given
from hypothesis import strategies as st
from jax.test_util import check_grads
from sklearn import linear_model

from icljax import Prompt
from icljax.learners import Bayes, Lasso, LeastSquares, PolynomialRidge, Ridge
from icljax.tasks import Gaussian, Linear

N, D = 41, 20
TASK = Linear(dim=D, points=N)
GRID = [float(params["penalty"]) for params in Lasso(task=TASK).candidates()]
LENGTHS = np.array([0, 1, 2, 12, D - 1, D, D + 1, N])
INPUTS = {
    "plain": lambda x, random: x,
    "repeated_rows": lambda x, random: x[random.integers(0, 15, N)],
    "repeated_columns": lambda x, random: x[:, random.integers(0, 12, D)],
    "rank_10": lambda x, random: np.round(4 * x[:, :10]) @ random.integers(-8, 9, (10, D)) / 64,
    "unused_columns": lambda x, random: x * (np.arange(D) < 7),
    "binary": lambda x, random: 1.0 * (x > 1),
    "offset": lambda x, random: x + 5,
    "huge": lambda x, random: 1e6 * x,
    "tiny": lambda x, random: 1e-6 * x,
    "uneven_columns": lambda x, random: x * random.permutation(np.logspace(-3, 3, D)),
    "zeros": lambda x, random: 0 * x,
}


def examples(inputs, seed, noise=0.25):
    """Float64 arrays that float32 holds exactly. Three columns make a signal of about size 1."""
    random = np.random.default_rng(seed)
    x = INPUTS[inputs](random.normal(size=(N, D)), random).astype("f4").astype(float)
    signal = x[:, :3] / (x[:, :3].std(axis=0) + 1e-30) @ random.normal(size=3)
    return x, (signal + noise * random.normal(size=N)).astype("f4").astype(float)


def ridge_by_svd(x, y, penalty):
    u, values, vt = np.linalg.svd(x, full_matrices=False)
    kept = values > 1e-13 * values.max(initial=0)
    return vt[kept].T @ (values[kept] / (values[kept] ** 2 + penalty) * (y @ u)[kept])


@functools.partial(jax.jit, static_argnums=0)
def prequential(learner, params, x, y):
    return learner.prequential(params, Prompt(x, y[:, None], len(x)))[:, 0]


@functools.partial(jax.jit, static_argnums=0)
def weights(learner, params, x, y, lengths):
    def fit(n):
        return learner.predict(params, Prompt(x, y[:, None], n), np.eye(x.shape[1]))[:, 0]

    return jax.vmap(fit)(lengths)


@pytest.mark.parametrize("inputs", INPUTS)
@pytest.mark.parametrize("penalty", [0.0, 1e-20, 1e-8, GRID[0], GRID[-1], 1e20])
def test_least_squares_and_ridge_at_every_length(inputs, penalty):
    learner = Ridge(task=TASK) if penalty else LeastSquares(task=TASK)
    for seed, noise in enumerate([0, 0.25, 1e3]):
        x, y = examples(inputs, seed, noise)
        want = np.array([x[n] @ ridge_by_svd(x[:n], y[:n], penalty) for n in range(N)])
        got = prequential(learner, {"penalty": penalty}, x, y)
        np.testing.assert_allclose(got, want, rtol=2e-3, atol=2e-4 * np.abs(want).max())


def test_least_squares_finds_the_rank_of_every_prompt():
    x, y = map(np.array, zip(*(examples("rank_10", seed) for seed in range(512)), strict=True))
    fit = jax.vmap(lambda x, y: weights(LeastSquares(task=TASK), {}, x, y, np.array([N]))[0])
    want = (np.linalg.pinv(x, 1e-10) @ y[..., None])[..., 0]
    np.testing.assert_allclose(fit(x, y), want, atol=1e-3)


@pytest.mark.parametrize("penalty", [GRID[0], GRID[-1]])
def test_polynomial_ridge_on_a_trajectory_that_settles(penalty):
    learner, random = PolynomialRidge(task=Linear(dim=3)), np.random.default_rng(0)
    x = (0.5 + random.normal(size=3) * (-0.6) ** np.arange(N)[:, None]).astype("f4").astype(float)
    y = x[:, 0] ** 2 + 0.1 * random.normal(size=N)
    features = np.hstack([np.ones((N, 1)), x, x**2, x**3])
    want = [features[n] @ ridge_by_svd(features[:n], y[:n], penalty) for n in range(N)]
    np.testing.assert_allclose(prequential(learner, {"penalty": penalty}, x, y), want, atol=1e-3)


@pytest.mark.parametrize("noise", [0.0, 1e-3, 1e3])
def test_bayes_on_a_mixture_with_repeated_and_rescaled_examples(noise):
    random, dim, count = np.random.default_rng(0), 5, 12
    means, factors = random.normal(size=(3, dim)) / 4, random.normal(size=(3, dim, dim)) / 2
    rows = np.array([0, 1, 0, 2, 2, 3, 1, 4, 5, 6, 0, 7])
    for scale in (1e-6, 1.0, 1e6) if noise == 0 else (1.0,):
        x = scale * random.normal(size=(count, dim)).astype("f4").astype(float)[rows]
        y = x @ (means[0] + factors[0] @ random.normal(size=dim)) + noise * random.normal(
            size=count
        )
        want = [x[0] @ means.mean(axis=0)]
        for n in range(1, count):
            # Without noise, only the first `dim` distinct examples say anything.
            seen = np.arange(n) if noise else np.unique(rows[:n], return_index=True)[1][:dim]
            across = factors @ factors.mT @ x[seen].T
            gram, errors = (
                x[seen] @ across + noise**2 * np.eye(len(seen)),
                y[seen] - means @ x[seen].T,
            )
            solved = np.linalg.solve(gram, errors[..., None])
            evidence = -((errors * solved[..., 0]).sum(axis=1) + np.linalg.slogdet(gram)[1]) / 2
            want.append(
                scipy.special.softmax(evidence) @ (means + (across @ solved)[..., 0]) @ x[n]
            )
        got = prequential(Bayes(task=Linear(noise=noise)), Gaussian(means, factors), x, y)
        np.testing.assert_allclose(got, want, atol=2e-4 * np.abs(want).max())


def lasso(x, y, penalty):
    return np.asarray(weights(Lasso(task=TASK), {"penalty": penalty}, x, y, LENGTHS), float)


def lasso_objective(x, y, penalty, w):
    return np.mean((y - x @ w) ** 2) / 2 + penalty * np.abs(w).sum()


def least_lasso_objective(x, y, penalty):
    """The lasso's dual is a least-distance problem, which non-negative least squares solves."""
    size, level = np.linalg.norm(y), len(y) * penalty
    both = np.hstack([x, -x])
    matrix = np.vstack([-both, (y @ both - level) / size])
    lengths = np.linalg.norm(matrix, axis=0)
    parts = (
        scipy.optimize.nnls(matrix / lengths, np.eye(len(matrix))[-1], maxiter=10**4)[0] / lengths
    )
    positive, negative = np.split(size * parts / (1 - matrix[-1] @ parts), 2)
    return lasso_objective(x, y, penalty, positive - negative)


def assert_lasso_is_optimal(x, y, penalty):
    got = lasso(x, y, penalty)
    assert not got[0].any()
    for n, w in zip(LENGTHS[1:], got[1:], strict=True):
        if y[:n].any():
            least = least_lasso_objective(x[:n], y[:n], penalty)
            rounding = np.mean((1e-6 * np.abs(x[:n]) @ np.abs(w)) ** 2)
            assert lasso_objective(x[:n], y[:n], penalty, w) == pytest.approx(
                least, rel=1e-4, abs=rounding
            )


@pytest.mark.parametrize("inputs", INPUTS)
def test_the_lasso_reaches_its_least_objective(inputs):
    for seed, noise in enumerate([0, 0.25, 10]):
        for penalty in (GRID[0], 0.01, GRID[-1], 1e20):
            assert_lasso_is_optimal(*examples(inputs, seed, noise), penalty)


@given(st.integers(0, 2**31 - 1), st.sampled_from(GRID))
def test_the_lasso_is_optimal_at_every_penalty_of_its_grid(seed, penalty):
    assert_lasso_is_optimal(*examples("plain", seed), penalty)


def test_the_lasso_follows_least_angle_regression_through_nearly_singular_prompts():
    for seed in range(40):
        x, y = examples("plain", seed)
        for n, w in zip(LENGTHS[4:7], lasso(x, y, GRID[0])[4:7], strict=True):
            # Rescaled, since scikit-learn ends its path within an absolute distance of the penalty.
            peer = linear_model.LassoLars(1e4 * GRID[0], fit_intercept=False)
            want = peer.fit(x[:n], 1e4 * y[:n]).coef_ / 1e4
            np.testing.assert_allclose(w, want, atol=1e-3 * np.abs(want).max())


@given(st.integers(0, 2**31 - 1))
def test_a_vanishing_penalty_gives_the_exact_fit_of_least_l1_norm(seed):
    (x, y), n = examples("plain", seed, noise=0), LENGTHS[3]
    parts = scipy.optimize.linprog(np.ones(2 * D), A_eq=np.c_[x, -x][:n], b_eq=y[:n]).x
    np.testing.assert_allclose(lasso(x, y, 1e-12)[3], parts[:D] - parts[D:], atol=1e-3)


def test_a_lasso_that_runs_out_of_steps_says_so():
    x, y, learner = np.ones((1, 1)), np.ones(1), Lasso(task=Linear(dim=1), steps=1)
    fit = functools.partial(weights, learner, x=x, y=y, lengths=np.array([1]))
    assert fit({"penalty": 0.25}).item() == pytest.approx(0.75)
    assert np.isnan(fit({"penalty": 1e-30}))


@pytest.mark.slow
@pytest.mark.parametrize("cls", [Ridge, Lasso])
def test_derivatives_match_finite_differences(float64, cls):
    x, y = examples("plain", 0)

    def fit(x, y, penalty):
        return weights(cls(task=TASK), {"penalty": penalty}, x, y, np.array([12]))

    check_grads(jax.jit(fit), (x, y, 0.05), order=1, modes=["rev"], eps=1e-6)
