"""The Bayes rules against rejection sampling, written in NumPy from the tasks' definitions."""

import functools

import jax
import numpy as np
import pytest
from scipy.stats import chi, norm

from icljax import InputError, Prompt
from icljax.learners import BayesClassifier
from icljax.tasks import Amortized, Linear, Mixture, PairWise, Prototype, Radial

DRAWS = 300_000
X = np.array([[0.3, 1.2], [-0.9, -0.4], [1.4, 1.1], [0.1, -1.5]])
LABELS = np.array([1, 0, 2, 0])
QUERIES = np.array([[0.8, 1.0], [-0.2, 0.3], [2.0, -0.5]])


def simulate(kind, x, deviation):
    """Functions from the prior: their labels for `x`, and the density of each row of `x`."""
    random = np.random.default_rng(0)
    vectors, centre, scale = random.normal(size=(DRAWS, 3, 2)), 0, np.full((DRAWS, 1, 1), deviation)
    if kind == "pair_wise":
        labels = (vectors / np.linalg.norm(vectors, axis=2, keepdims=True) @ x.T).argmax(axis=1)
    elif kind == "prototype":
        labels = ((vectors[:, :, None] - x) ** 2).sum(axis=3).argmin(axis=1)
    elif kind == "amortized":
        centre = vectors[:, :1]
        labels = np.digitize((x - centre).sum(axis=2), np.sqrt(2) * norm.ppf([1 / 3, 2 / 3]))
    else:
        sigma = random.uniform(2, 4, (DRAWS, 1)) / chi.median(2)
        labels = np.digitize(np.linalg.norm(x, axis=1) / sigma, chi.ppf([1 / 3, 2 / 3], 2))
        scale = scale * sigma[..., None]
    squares = (((x - centre) / scale) ** 2).sum(axis=2)
    return labels, np.exp(-squares / 2) / (2 * np.pi * scale[..., 0] ** 2)


@functools.cache
def joint(kind, n, stretch=1.0, deviation=1.0):
    """p(examples, query, its class), by keeping the functions that give the examples' labels."""
    labels, density = simulate(kind, stretch * np.vstack([X, QUERIES]), deviation)
    weight = (labels[:, :n] == LABELS[:n]).all(axis=1) * density[:, :n].prod(axis=1)
    return np.einsum("s,sq,sqc->qc", weight, density[:, 4:], labels[:, 4:, None] == np.arange(3))


def predict(task, sizes, x=X, labels=LABELS, queries=QUERIES):
    rule = BayesClassifier(task=task, particles=8192)
    params, y = rule.init(None), np.eye(3, dtype="f")[labels]
    each = jax.vmap(lambda n: rule.predict(params, Prompt(jax.numpy.asarray(x), y, n), queries))
    return np.exp(jax.jit(each)(np.array(sizes)))


def normalised(table):
    assert (np.sum(table, axis=-1) > 0).all()
    return table / np.sum(table, axis=-1, keepdims=True)


@pytest.mark.long
@pytest.mark.parametrize(
    ("kind", "task", "tolerance"),
    [
        ("pair_wise", PairWise(classes=3), 0.03),
        ("prototype", Prototype(classes=3), 0.03),
        ("amortized", Amortized(classes=3, input_deviation=1.5), 0.01),
    ],
)
def test_each_type(kind, task, tolerance):
    want = normalised([joint(kind, n, 1.0, task.input_deviation) for n in (0, 2, 4)])
    np.testing.assert_allclose(predict(task, (0, 2, 4)), want, atol=tolerance)


def test_radial():
    want = normalised([joint("radial", n, 2.5) for n in (0, 1, 3)])
    got = predict(Radial(classes=3), (0, 1, 3), 2.5 * X, queries=2.5 * QUERIES)
    np.testing.assert_allclose(got, want, atol=0.01)


@pytest.mark.slow
def test_the_mixture_weighs_types_by_their_evidence():
    weights = {"pair_wise": 1, "prototype": 2, "amortized": 1, "radial": 20}
    task = Mixture(tasks=tuple(weights), weights=tuple(weights.values()), classes=3)
    want = [sum(w * joint(kind, n) for kind, w in weights.items()) for n in (0, 2, 4)]
    np.testing.assert_allclose(predict(task, (0, 2, 4)), normalised(want), atol=0.03)

    # No type can give one input two labels.
    got = predict(task, (0, 2, 4), np.ones((4, 2)), [0, 2, 1, 0], 100 * QUERIES)
    np.testing.assert_allclose(got.sum(axis=-1), 1, atol=1e-4)


def test_a_task_with_no_rule_is_refused():
    with pytest.raises(InputError, match="no Bayes classifier is known for 'linear'"):
        BayesClassifier(task=Linear())


@pytest.mark.long
@pytest.mark.parametrize("task", [PairWise(classes=3, points=64), Prototype(classes=3, points=64)])
def test_particles_lose_little_accuracy_at_the_sizes_that_are_judged(task):
    vectors = np.random.default_rng(0).normal(size=(3_000_000, 3, 2)).astype("f")
    if isinstance(task, PairWise):
        vectors /= np.linalg.norm(vectors, axis=2, keepdims=True)
    offsets = -(vectors**2).sum(axis=2, keepdims=True) / 2
    rule, losses = BayesClassifier(task=task), {8: [], 16: [], 32: []}
    predict = jax.jit(lambda prompt, queries: rule.predict(rule.init(None), prompt, queries))
    for seed in range(16):
        (x, y, _), kept = jax.device_get(task.sample(jax.random.key(seed)).prompt), slice(None)
        own, shifts = vectors[kept], offsets[kept]
        for n in range(1, 33):
            kept = (own @ x[n - 1] + shifts[..., 0]).argmax(axis=1) == y[n - 1].argmax()
            own, shifts = own[kept], shifts[kept]
            if n in losses and len(own) >= 100:
                votes = (own[:20_000] @ x[32:].T + shifts[:20_000]).argmax(axis=1)
                exact = (votes[..., None] == np.arange(3)).mean(axis=0)
                picks = np.argmax(predict(Prompt(x[:32], y[:32], n), x[32:]), axis=1)
                losses[n].append(np.mean(exact.max(axis=1) - exact[np.arange(32), picks]))
    assert all(len(own) >= 4 and np.mean(own) < 0.003 for own in losses.values()), losses
