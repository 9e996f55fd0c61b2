"""The other reference learners at the edges of their range, against float64."""

import functools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.test_util import check_grads
from scipy import special, stats
from sklearn import linear_model

from icljax import Prompt, learners, tasks

KEY = jax.random.key(0)
SEEDS = st.integers(0, 2**31 - 1)


@functools.partial(jax.jit, static_argnums=0)
def predict(learner, params, x, y, n, queries):
    return learner.predict(params, Prompt(x, y, n), queries)


def in_float32(array):
    return np.asarray(array, "f4").astype(float)


LOGISTIC = learners.LogisticRegression(task=tasks.Prototype(classes=3))
GRID = [float(penalty) for penalty in LOGISTIC.candidates()]
FEATURES = {
    "plain": lambda x, random: x,
    "large": lambda x, random: 30 * x,
    "tiny": lambda x, random: 1e-6 * x,
    "uneven_columns": lambda x, random: x * np.logspace(-2, 2, x.shape[1]),
    "correlated": lambda x, random: np.maximum(x[:, :2] @ random.normal(size=(2, x.shape[1])), -1),
    "contradictory_repeats": lambda x, random: x[random.integers(0, 10, len(x))],
}


def assert_logistic_matches_scikit_learn(x, labels, n, penalty):
    seen, want = np.unique(labels[:n]), np.zeros((len(x), 3))
    if len(seen) > 1:
        # For two classes scikit-learn fits one vector, the difference of ours.
        strength = (2 if len(seen) == 2 else 1) / penalty
        peer = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-10)
        want[:, seen] = peer.fit(x[:n], labels[:n], sample_weight=strength).predict_proba(x)
    else:
        want[:] = np.eye(3)[seen] if n else 1 / 3
    learner = LOGISTIC.replace(task=LOGISTIC.task.replace(dim=x.shape[1]))
    got = predict(learner, penalty, x, np.eye(3)[labels], n, x)
    np.testing.assert_allclose(special.softmax(got, axis=1), want, atol=2e-3)


@pytest.mark.parametrize("dim", [5, 40])
@pytest.mark.parametrize("features", FEATURES)
def test_logistic_regression_at_the_ends_of_its_grid(features, dim):
    random = np.random.default_rng(0)
    x = random.normal(size=(35, dim))
    labels, x = x[:, :3].argmax(axis=1), in_float32(FEATURES[features](x, random))
    for n in (0, 1, 2, 5, 25):
        for penalty in (GRID[0], GRID[-1]):
            assert_logistic_matches_scikit_learn(x, labels, n, penalty)


@given(SEEDS, st.integers(0, 30), st.sampled_from([1e-4, *GRID, 1e10]))
def test_logistic_regression_on_random_labels(seed, n, penalty):
    random = np.random.default_rng(seed)
    x, labels = in_float32(random.normal(size=(35, 5))), random.integers(0, 3, 35)
    assert_logistic_matches_scikit_learn(x, labels, n, penalty)


@pytest.mark.slow
def test_the_derivatives_of_logistic_regression_match_finite_differences(float64):
    x, queries = np.random.default_rng(0).normal(size=(2, 6, 8))
    learner, y = LOGISTIC.replace(task=LOGISTIC.task.replace(dim=8)), np.eye(3)[np.arange(6) % 2]
    logits = jax.jit(lambda penalty, x: predict(learner, penalty, x, y, 5, queries))
    check_grads(logits, (1.0, x), order=1, modes=["rev"], eps=1e-2, atol=1e-3, rtol=1e-2)


def kernel_problem(**fields):
    """A task, a prompt of it, the noiseless labels, and the covariance in float64."""
    task, random = tasks.GaussianKernel(**fields), np.random.default_rng(0)
    x = in_float32(random.uniform(-1, 1, (task.points, task.dim)))
    x[5:10] = x[:5]
    with jax.enable_x64(True):
        covariance = np.asarray(jax.jit(task.prior_covariance)(x, x))
    truth = covariance[:, :10] @ random.normal(size=(10, 1)) / covariance.max() ** 0.5 / 3
    return task, x, truth + task.noise * random.normal(size=truth.shape), covariance


def process(task, x, y):
    learner = learners.GaussianProcess(task=task)
    return np.asarray(jax.jit(learner.prequential)({}, Prompt(x, y, len(x))))


@pytest.mark.parametrize(
    "fields", [{"noise": 0.01}, {"noise": 1e3, "bandwidth": 100.0}, {"bandwidth": 0.05}], ids=str
)
def test_the_gaussian_process_at_every_length(fields):
    task, x, y, k = kernel_problem(dim=2, points=30, **fields)
    noisy = k + task.noise**2 * np.eye(30)
    want = [k[n, :n] @ np.linalg.solve(noisy[:n, :n], y[:n]) for n in range(30)]
    np.testing.assert_allclose(process(task, x, y), want, atol=1e-3 * np.abs(want).max())


def test_the_gaussian_process_interpolates_a_long_noiseless_prompt():
    task, x, y, _ = kernel_problem(dim=1, points=1500, noise=0.0)
    np.testing.assert_allclose(process(task, x, y)[100:], y[100:], atol=3e-3)


@pytest.mark.parametrize("noise", [0.0, 1e-6, 0.5, 1e3])
def test_discrete_bayes_within_and_outside_its_pool(noise):
    random = np.random.default_rng(0)
    rule = learners.DiscreteBayes(task=tasks.Pooled(base=tasks.Linear(dim=2, noise=noise), size=50))
    pool, queries = in_float32(random.normal(size=(50, 2))), np.eye(2)
    for scale in (1e-6, 1, 1e6):
        for w in (pool[7], random.normal(size=2)):
            x = in_float32(scale * random.normal(size=(8, 2)))
            y = in_float32(x @ w + noise * random.normal(size=8))
            for n in (0, 1, 2, 8):
                errors = ((y[:n] - pool @ x[:n].T) ** 2).sum(axis=1)
                want = special.softmax(-errors / (2 * max(noise**2, 1e-100))) @ pool
                got = predict(rule, pool, x, y[:, None], n, queries)[:, 0]
                np.testing.assert_allclose(got, want, atol=1e-4)


def classifier_probabilities(task, x, labels, lengths, queries):
    rule, y = learners.BayesClassifier(task=task), np.eye(task.classes)[labels]
    each = jax.vmap(lambda n: predict(rule, rule.init(KEY), x, y, n, queries))
    return np.exp(jax.jit(each)(np.array(lengths)))


def posterior_on_a_grid(labels, log_prior, log_densities, truth, n, classes):
    """Each query's class probabilities. Each row is a value of the latent number."""
    fits = (labels[:, :n] == labels[truth, :n]).all(axis=1)
    log_joint = (log_prior + log_densities[:, :n].sum(axis=1))[fits, None] + log_densities[fits]
    votes = labels[fits, :, None] == np.arange(classes)
    return np.einsum("gq,gqc->qc", special.softmax(log_joint, axis=0), votes)


@pytest.mark.long
@pytest.mark.parametrize("kind", ["pair_wise", "radial", "amortized", "narrow", "wide"])
def test_the_bayes_classifier_against_a_fine_grid(kind):
    """These tasks' labels depend on one latent number, so a grid gives the exact posterior."""
    random, steps, truth = np.random.default_rng(0), np.linspace(0, 1, 20_001)[:, None], 11_000
    log_prior, tolerance = 0.0, 0.01
    if kind == "pair_wise":  # The boundary is a line through the origin, at a uniform angle.
        task, x, tolerance = tasks.PairWise(classes=2), random.normal(size=(60, 2)), 0.08
        labels = np.hstack([np.cos(2 * np.pi * steps), np.sin(2 * np.pi * steps)]) @ x.T > 0
        log_densities = np.zeros(labels.shape)
    elif kind == "radial":
        task, scales = tasks.Radial(classes=2, dim=50), (2 + 2 * steps) / stats.chi.median(50)
        x = scales[truth] * random.normal(size=(60, 50))
        radii = np.linalg.norm(x, axis=1)
        labels, log_densities = (
            radii > 2 + 2 * steps,
            -50 * np.log(scales) - (radii / scales) ** 2 / 2,
        )
    else:
        deviation = {"amortized": 1.0, "narrow": 0.01, "wide": 100.0}[kind]
        task = tasks.Amortized(classes=2, dim=1, input_deviation=deviation)
        centres = 0.3 + min(deviation, 1) * 12 * (steps - 0.55)
        x = centres[truth] + deviation * random.normal(size=(60, 1))
        labels, log_prior = centres < x.T, -(centres[:, 0] ** 2) / 2
        log_densities = -(((x.T - centres) / deviation) ** 2) / 2
    lengths = (0, 1, 2, 40)
    want = [posterior_on_a_grid(labels, log_prior, log_densities, truth, n, 2) for n in lengths]
    got = classifier_probabilities(task, x[:40], 1 * labels[truth, :40], lengths, x[40:])
    np.testing.assert_allclose(got, np.array(want)[:, 40:], atol=tolerance)


def tree_by_search(x, y, query, depth):
    """Tries every split, and takes the first of the best."""
    middles = [
        (j, np.convolve(np.unique(column), [0.5, 0.5])[1:-1]) for j, column in enumerate(x.T)
    ]
    splits = [(j, middle) for j, own in middles for middle in own]
    if not depth or not splits:
        return y.mean()
    sides = [x[:, j] > middle for j, middle in splits]
    gains = np.array([s.sum() * (~s).sum() * (y[s].mean() - y[~s].mean()) ** 2 for s in sides])
    best = np.argmax(gains >= (1 - 1e-4) * gains.max())
    inside = sides[best] == (query[splits[best][0]] > splits[best][1])
    return tree_by_search(x[inside], y[inside], query, depth - 1)


def nearest_by_sorting(x, y, query):
    return y[np.argsort(((x - query) ** 2).sum(axis=1), kind="stable")[:3]].mean()


SMALL = tasks.Linear(dim=3, points=12)
RULES = {
    learners.Mean(task=SMALL): lambda x, y, query: y.mean(),
    learners.Averaging(task=SMALL): lambda x, y, query: query @ x.T @ y / len(y),
    learners.NearestNeighbours(task=SMALL): nearest_by_sorting,
    learners.GreedyTree(task=SMALL): functools.partial(tree_by_search, depth=4),
    learners.SignTree(task=SMALL): lambda x, y, q: tree_by_search(np.sign(x), y, np.sign(q), 4),
}


@pytest.mark.parametrize("learner", RULES, ids=lambda learner: type(learner).__name__)
@given(SEEDS, st.sampled_from([0, 1, 2, 3, 12]), st.sampled_from([2.0**-20, 1.0, 2.0**20]))
def test_simple_rules_with_ties_at_any_scale(learner, seed, n, scale):
    random = np.random.default_rng(seed)
    x, queries = scale * random.integers(-2, 3, (2, 12, 3))
    y = in_float32(scale * random.normal(size=12))
    want = [RULES[learner](x[:n], y[:n], query) if n else 0 for query in queries]
    x[n:], y[n:] = np.nan, np.nan
    got = predict(learner, {}, x, y[:, None], n, queries)[:, 0]
    np.testing.assert_allclose(got, want, atol=1e-5 * np.abs(want).max())


def test_a_tree_splits_adjacent_floats():
    x, y = np.zeros((12, 3)), np.arange(12.0)[:, None]
    x[:2, 0] = 1 + 2.0**-23, 1 + 2.0**-22
    np.testing.assert_array_equal(
        predict(learners.GreedyTree(task=SMALL), {}, x, y, 2, x)[:2], y[:2]
    )
