import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression, Ridge

from icljax import InputError, Prompt, Task
from icljax.evaluation import Domains, score
from icljax.evaluation.predictors import Model
from icljax.learners import Bayes, LeastSquares
from icljax.tasks import Gaussian, Linear, LinearDomains

NOISY = Linear(noise=0.5)
SEEDS, LENGTHS = st.integers(0, 2**31 - 1), st.integers(1, 10)
sample = jax.jit(NOISY.sample)


def agrees_with(estimator, learner, seed, n):
    prompt = sample(jax.random.key(seed), n=n).prompt
    x, y = np.asarray(prompt.x, float), np.asarray(prompt.y[:, 0], float)
    got = jax.jit(type(learner).predict, static_argnums=0)(learner, learner.init(None), prompt, x)
    want = estimator.fit(x[:n], y[:n]).predict(x)
    chex.assert_trees_all_close(got[:, 0], want, atol=1e-3, rtol=1e-3)


@given(SEEDS, LENGTHS)
def test_least_squares_matches_scikit_learn(seed, n):
    agrees_with(LinearRegression(fit_intercept=False), LeastSquares(task=NOISY), seed, n)


@given(SEEDS, st.sampled_from(["plain", "repeats", "subspace", "unused", "huge"]))
def test_least_squares_matches_the_pseudoinverse_at_every_length(seed, inputs):
    random = np.random.default_rng(seed)
    x, y = random.normal(size=(41, 20)), random.normal(size=(41, 1))
    x = {
        "plain": x,
        "repeats": x[random.integers(0, 25, 41)],
        "subspace": x[:, :10] @ np.linalg.qr(random.normal(size=(20, 10)))[0].T,
        "unused": x * (np.arange(20) < 7),
        "huge": 1e6 * x,
    }[inputs]
    want = [x[n] @ np.linalg.pinv(x[:n], 1e-10) @ y[:n] for n in range(41)]
    got = jax.jit(LeastSquares.prequential, static_argnums=0)(
        LeastSquares(task=Linear(dim=20)), {}, Prompt(x, y, 41)
    )
    chex.assert_trees_all_close(got, np.array(want), atol=2e-3, rtol=2e-3)


@given(SEEDS, LENGTHS)
def test_bayes_is_ridge_under_a_standard_prior(seed, n):
    agrees_with(Ridge(alpha=0.25, fit_intercept=False), Bayes(task=NOISY), seed, n)


def test_bayes_on_a_mixture_matches_the_closed_form():
    rng, prompt = np.random.default_rng(0), sample(jax.random.key(0), n=4).prompt
    means, factors = rng.normal(size=(3, 5)) / 4, rng.normal(size=(3, 5, 5)) / 2
    x, y = np.asarray(prompt.x[:4], float), np.asarray(prompt.y[:4, 0], float)
    evidence, posteriors = [], []
    for mean, covariance in zip(means, factors @ factors.mT, strict=True):
        gram = x @ covariance @ x.T + 0.25 * np.eye(4)
        evidence.append(scipy.stats.multivariate_normal(x @ mean, gram).logpdf(y))
        posteriors.append(mean + covariance @ x.T @ np.linalg.solve(gram, y - x @ mean))
    weights = scipy.special.softmax(evidence)
    assert weights.max() < 0.99
    prior = Gaussian(jnp.asarray(means), jnp.asarray(factors))
    got = Bayes(task=NOISY).predict(prior, prompt, jnp.eye(5))[:, 0]
    chex.assert_trees_all_close(got, weights @ np.array(posteriors), atol=1e-4)


def test_noiseless_bayes_is_exact_after_d_examples():
    task = Linear(dim=20, points=101)
    bayes, drawn = Bayes(task=task), task.sample(jax.random.key(0))
    got = bayes.prequential(bayes.init(None), drawn.prompt)
    chex.assert_trees_all_close(got[21:], drawn.truth[21:], atol=1e-3)


@pytest.mark.slow
def test_bayes_errors_equal_the_expected_posterior_variance():
    task = LinearDomains()
    bayes = Bayes(task=task)
    rules = {"all": Model(bayes, bayes.knowing(None)), "one": Model(bayes, knowing=bayes.knowing)}
    scores = score(rules, Domains(task=task, count=1000, prompts=20), [jax.random.key(0)])
    errors = [values[0].mean(axis=0) for values in scores.by_predictor().values()]
    x = np.random.default_rng(0).normal(size=(20_000, 10, 5))
    for curve, prior_variance in zip(errors, (1 / 5, 0.1 / 5), strict=True):
        for n in (0, 2, 5, 10):
            precision = np.eye(5) / prior_variance + x[:, :n].mT @ x[:, :n] / 0.01
            want = np.trace(np.linalg.inv(precision), axis1=1, axis2=2).mean()
            assert curve[n] == pytest.approx(want, rel=0.08)


def test_bayes_refuses_a_task_with_no_known_prior():
    class Sine(Task):
        def sample_function(self, key, domain, active):
            return active

        def truth(self, function, x):
            return jnp.sin(x[:, :1])

    with pytest.raises(InputError, match="needs a linear task's prior"):
        Bayes(task=Sine())
