import jax
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from icljax import Prompt
from icljax.evaluation import Domains, GivenTasks, score, seed_keys
from icljax.evaluation.predictors import Model
from icljax.learners import Bayes, EmpiricalBayes, WhitenedLogistic
from icljax.tasks import LinearDomains, Prototype

KEY = jax.random.key(0)


def test_empirical_bayes_recovers_the_domain():
    task = LinearDomains(dim=3, points=8, covariance="wishart", domain_share=0.5, noise=0.2)
    domain, rule = task.sample_domain(KEY), EmpiricalBayes(task=task)
    tasks = jax.jit(jax.vmap(task.sample, (0, None)))(jax.random.split(KEY, 4000), domain).prompt
    found = jax.jit(rule.pool)(rule.init(KEY), tasks)
    np.testing.assert_allclose(found["mean"], domain.mean, atol=0.03)
    np.testing.assert_allclose(found["covariance"], domain.factor @ domain.factor.T, atol=0.02)
    assert found["noise"] == pytest.approx(0.04, rel=0.05)


@pytest.mark.long
@pytest.mark.parametrize("noise", [0.0, 0.1])
def test_given_tasks_it_nears_the_rule_that_knows_the_domain(noise):
    task = LinearDomains(covariance="wishart", noise=noise)
    rule, bayes = EmpiricalBayes(task=task), Bayes(task=task)
    predictors = {tasks: GivenTasks(rule, rule.init(KEY), tasks) for tasks in (1, 256)}
    predictors["knows"] = Model(bayes, knowing=bayes.knowing)
    found = score(predictors, Domains(task=task, count=8, prompts=64), seed_keys(1)).by_predictor()
    assert found[256].mean() == pytest.approx(found["knows"].mean(), rel=0.15)
    assert found[256].mean() < found[1].mean() < 1


def test_whitened_logistic_regression_matches_scikit_learn():
    rng, labels = np.random.default_rng(0), np.arange(12) % 3
    x = rng.normal(size=(7, 3, 4))[:, labels] + rng.normal(size=(7, 12, 4)) * [3, 1, 1, 0.2]
    y = np.tile(np.eye(3)[labels], (7, 1, 1))
    rule = WhitenedLogistic(task=Prototype(dim=4, classes=3, points=12))
    params = jax.jit(rule.pool)(rule.init(KEY), Prompt(x[1:], y[1:], np.full(6, 12)))
    got = jax.nn.softmax(jax.jit(rule.predict)(params, Prompt(x[0], y[0], 9), x[0, 9:]))

    scatter = sum(np.cov(own[labels == c].T) for own in x[1:] for c in range(3))
    values, vectors = np.linalg.eigh(0.5 * scatter * 4 / np.trace(scatter) + 0.5 * np.eye(4))
    z = (x[0] - x[1:].mean(axis=(0, 1))) @ vectors / np.sqrt(values)
    z /= np.linalg.norm(z, axis=1, keepdims=True)
    want = LogisticRegression(tol=1e-8).fit(z[:9], labels[:9], 10).predict_proba(z[9:])
    np.testing.assert_allclose(got, want, atol=1e-3)
