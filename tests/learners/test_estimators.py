"""The reference learners against scikit-learn, or against their formulas in float64."""

import functools

import chex
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import dummy, kernel_ridge, linear_model, neighbors, neural_network, tree

from icljax import InputError, Prompt, learners, tasks
from icljax.evaluation import compare, references

KEY = jax.random.key(0)
TASK = tasks.GaussianKernel(dim=3, points=40)
covariance = jax.jit(TASK.prior_covariance)


@functools.cache
def predictor(learner):
    return functools.partial(jax.jit(learner.predict), learner.init(KEY))


def data(seed):
    rng = np.random.default_rng(seed)
    x, queries = rng.uniform(-1, 1, (2, 40, 3)).astype(np.float32)
    return x, (np.sin(2 * x @ rng.normal(size=3)) + 0.3 * rng.normal(size=40)).astype("f4"), queries


def fitted(model, features=lambda x: x):
    return lambda x, y, queries: model.fit(features(x), y).predict(features(queries))


def ridge(degree):
    model = linear_model.Ridge(alpha=0.3, fit_intercept=False)
    return fitted(
        model, lambda x: np.hstack([x[:, :1] ** 0, *(x**p for p in range(1, degree + 1))])
    )


def process(x, y, queries):
    model = kernel_ridge.KernelRidge(alpha=0.01, kernel="precomputed")
    everything = np.resize(x, queries.shape)  # One shape, so one compilation.
    across = np.asarray(covariance(np.vstack([queries, everything]), everything), float)[
        :, : len(x)
    ]
    return model.fit(across[40:][: len(x)], y).predict(across[:40])


CASES = {
    learners.Zero(task=TASK): fitted(dummy.DummyRegressor(strategy="constant", constant=0)),
    learners.Mean(task=TASK): fitted(dummy.DummyRegressor()),
    learners.CopyLast(task=TASK): lambda x, y, queries: np.full(40, y[-1]),
    learners.Averaging(task=TASK): lambda x, y, queries: 3 * queries @ np.mean(x.T * y, axis=1),
    learners.NearestNeighbours(task=TASK): fitted(neighbors.KNeighborsRegressor(3)),
    learners.Ridge(task=TASK, penalty=0.3): fitted(linear_model.Ridge(0.3, fit_intercept=False)),
    learners.AffineRidge(task=TASK, penalty=0.3): ridge(1),
    learners.PolynomialRidge(task=TASK, penalty=0.3): ridge(3),
    learners.Lasso(task=TASK, penalty=0.05): fitted(
        linear_model.Lasso(0.05, fit_intercept=False, tol=1e-9, max_iter=10**5)
    ),
    learners.GaussianProcess(task=TASK): process,
}


@pytest.mark.parametrize("learner", CASES, ids=lambda learner: type(learner).__name__)
@given(seed=st.integers(0, 10**6), n=st.integers(3, 40))
def test_matches_its_oracle(learner, seed, n):
    x, y, queries = data(seed)
    want = CASES[learner](x[:n].astype(float), y[:n].astype(float), queries.astype(float))
    got = predictor(learner)(Prompt(x, y[:, None], n), queries)[:, 0]
    chex.assert_trees_all_close(got, want, atol=2e-3)


@pytest.mark.parametrize(("cls", "features"), [("GreedyTree", np.array), ("SignTree", np.sign)])
def test_trees_match_scikit_learn(cls, features):
    learner, compared = getattr(learners, cls)(task=TASK, depth=3), 0
    for seed in range(8):
        x, y, queries = data(seed)
        models = (tree.DecisionTreeRegressor(max_depth=3, random_state=i) for i in range(12))
        wants = np.array([fitted(model, features)(x[:35], y[:35], queries) for model in models])
        untied = np.ptp(wants, axis=0) < 1e-6  # scikit-learn breaks ties at random.
        got = predictor(learner)(Prompt(x, y[:, None], 35), queries)[:, 0]
        chex.assert_trees_all_close(got[untied], wants[0, untied], atol=1e-5)
        compared += untied.sum()
    assert compared > 250


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_network_matches_scikit_learn():
    learner, (x, y, queries) = learners.Network(task=TASK, hidden=8, steps=60), data(0)
    options = {"alpha": 0, "learning_rate_init": 5e-3, "epsilon": 1e-10, "n_iter_no_change": 99}
    peer = neural_network.MLPRegressor(
        hidden_layer_sizes=(8,), max_iter=60, warm_start=True, **options
    ).fit(x, y)
    start = jax.tree.map(np.array, learner.init(KEY))
    peer.coefs_, peer.intercepts_ = map(list, zip(*start, strict=True))
    got = predictor(learner)(Prompt(x, y[:, None], 30), queries)[:, 0]
    chex.assert_trees_all_close(got, peer.fit(x[:30], y[:30]).predict(queries), atol=1e-3)


@pytest.mark.slow
def test_the_gaussian_process_beats_the_other_references_of_the_kernel_task():
    scores = compare(references(TASK), TASK, KEY, 512)
    late = {kind: values[:, 20:].mean() for kind, values in scores.items()}
    assert min(late, key=late.get) == "gaussian_process"
    assert late["gaussian_process"] < 0.02


@pytest.mark.slow
def test_tuning_finds_the_penalty_that_theory_gives():
    class Noisy(tasks.SparseLinear):  # Not a `Linear`, so ridge is not told the prior.
        references = ("ridge",)

    _, params = references(Noisy(dim=3, points=6, noise=1.0))["ridge"]
    assert params["penalty"] == 1.0


def test_rules_refuse_a_prior_that_they_lack():
    with pytest.raises(InputError, match="prior covariance"):
        learners.GaussianProcess(task=tasks.Linear())
    with pytest.raises(InputError, match="Use 'ridge'"):
        learners.Bayes(task=tasks.Linear(weights="unit"))
