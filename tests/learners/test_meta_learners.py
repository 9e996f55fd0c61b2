import chex
import jax
import numpy as np
import pytest
from sklearn import linear_model
from sklearn.neighbors import NearestCentroid

from icljax import InputError, Learner, Prompt
from icljax.core import build
from icljax.evaluation import agreement, regions
from icljax.learners import MAML, FixedProtoNet, LogisticRegression, MeanRule, Selector
from icljax.tasks import Amortized, Linear, Prototype

TASK = Prototype(classes=3, points=12)
RANDOM = np.random.default_rng(0)
X, QUERIES = RANDOM.normal(size=(2, 12, 2)).astype("f")
KEY = jax.random.key(0)


def prompt(labels, n=12):
    return Prompt(X, np.eye(3, dtype="f")[labels], n)


def test_fixed_protonet_is_nearest_centroid_and_never_picks_an_absent_class():
    labels = 2 * (X[:, 0] > 0)
    got = FixedProtoNet(task=TASK).predict({}, prompt(labels), QUERIES)
    assert got.argmax(1).tolist() == NearestCentroid().fit(X, labels).predict(QUERIES).tolist()


@pytest.mark.parametrize("penalty", [0.01, 10.0])
def test_logistic_regression_matches_scikit_learn(penalty):
    x, labels = (
        0.2 * np.random.default_rng(1).normal(size=(30, 40)).astype("f") + 3,
        np.arange(25) % 3,
    )
    oracle = linear_model.LogisticRegression(tol=1e-10, max_iter=10_000)
    want = oracle.fit(x[:22].astype(float), labels[:22], 1 / penalty).predict_proba(x[25:])
    context = Prompt(x[:25], np.eye(3, dtype="f")[labels], 22)
    got = LogisticRegression(task=TASK.replace(dim=40)).predict(penalty, context, x[25:])
    np.testing.assert_allclose(jax.nn.softmax(got), want, atol=3e-3)


@pytest.mark.parametrize("kind", ["matchnet", "protonet", "cnp", "maml"])
def test_an_empty_context_or_a_missing_class_gives_finite_gradients(kind):
    learner = build(Learner, {"kind": kind, "width": 4, "layers": 1}, task=TASK)

    def loss(params, n):
        answers = learner.predict(params, prompt(np.zeros(12, int), n), QUERIES)
        return TASK.loss(answers, np.eye(3)[np.arange(12) % 3]).mean()

    both = jax.vmap(jax.value_and_grad(loss), (None, 0))
    losses, grads = jax.jit(lambda key: both(learner.init(key), np.array([0, 5])))(KEY)
    chex.assert_tree_all_finite(grads)
    assert losses[0] == pytest.approx(np.log(3), abs=0.2)


def test_maml_takes_the_steps_of_equation_3():
    learner = MAML(task=TASK, layers=0, inner_steps=2, inner_rate=0.2)
    params, context = learner.init(KEY), prompt(np.arange(12) % 3, 9)
    w, b = (np.asarray(params["params"]["read_out"][name]) for name in ("kernel", "bias"))
    for _ in range(2):
        odds = np.exp(X[:9] @ w + b)
        residual = odds / odds.sum(axis=1, keepdims=True) - context.y[:9]
        w, b = w - 0.2 * X[:9].T @ residual, b - 0.2 * residual.sum(axis=0)
    np.testing.assert_allclose(
        learner.predict(params, context, QUERIES), QUERIES @ w + b, atol=1e-5
    )


def test_the_selector_takes_the_least_leave_one_out_error():
    task = Linear(dim=2)
    selector = Selector(task=task, learners=("mean", "least_squares"))
    losses, predict = jax.jit(selector.losses), jax.jit(selector.predict)
    line, level = X @ np.array([[2.0], [-1.0]], "f"), 5 + 0.1 * QUERIES[:, :1]
    own = level[:8, 0]
    want = sum((np.delete(own, i).mean() - own[i]) ** 2 for i in range(8)) / task.signal_power
    assert losses(({}, {}), Prompt(X, level, 8))[0] == pytest.approx(want, rel=1e-3)
    np.testing.assert_allclose(predict(({}, {}), Prompt(X, level, 8), X), own.mean(), rtol=1e-5)
    np.testing.assert_allclose(predict(({}, {}), Prompt(X, line, 8), X), line, atol=1e-4)


def test_agreement_against_the_mean_rules_closed_form():
    task = Amortized(dim=1)
    learners = {kind: (build(Learner, kind, task=task), {}) for kind in ("mean_rule", "zero")}
    found = agreement(learners, task, KEY, 300, (0, 3))
    # x − μ and x − mean agree in sign with probability 1 − arctan(σ) / π, where σ² = Var(μ − mean).
    want = 1 - np.arctan([1, 3**-0.5]) / np.pi
    np.testing.assert_allclose(found.between("mean_rule", "truth").mean(axis=0), want, atol=0.025)
    np.testing.assert_allclose(found.between("zero", "mean_rule"), 0.5)
    np.testing.assert_allclose(found.between("mean_rule", "mean_rule"), 1)


def test_regions_lie_under_their_examples():
    task = Amortized(dim=2, classes=3)
    drawn = regions({"rule": (MeanRule(task=task), {})}, task, KEY, 30, side=100)
    left, right, bottom, top = drawn.extent
    across, up = (100 * (drawn.examples - (left, bottom)) / (right - left, top - bottom)).T
    assert np.mean(drawn.classes["truth"][up.astype(int), across.astype(int)] == drawn.labels) > 0.9
    assert 0.8 < np.mean(drawn.classes["truth"] == drawn.classes["rule"]) < 1


@pytest.mark.parametrize("kind", ["protonet", "fixed_protonet", "mean_rule", "constructed"])
def test_learners_of_classes_refuse_regression(kind):
    with pytest.raises(InputError, match="needs classes, and 'linear' is regression"):
        build(Learner, kind, task=Linear())
