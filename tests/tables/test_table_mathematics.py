"""Densities, the whitener, the prior and the scores, against independent references."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import roc_auc_score

import icljax
from icljax import Density
from icljax.kernels.whitening import whitener
from icljax.launching import launch, read_config
from icljax.learners import Bayes
from icljax.reporting.findings import read_claims
from icljax.reporting.tables import read_table
from icljax.tables.scoring import auc
from icljax.tasks import Linear, TablePrior

NOISY = Linear(dim=2, points=9, noise=0.5)


@given(st.integers(0, 2**16), st.floats(0.001, 0.999))
def test_a_density_agrees_with_scipys_gaussians(seed, level):
    rng = np.random.default_rng(seed)
    weights, means, deviations = rng.dirichlet([1] * 3), *rng.lognormal(size=(2, 3))
    density = Density(np.log(weights)[None], means[None], deviations[None]).scaled(2.0, -1.0)
    parts, y = stats.norm(2 * means - 1, 2 * deviations), density.quantile(level)
    assert weights @ parts.cdf(y) == pytest.approx(level)
    assert density.log_density(y) == pytest.approx(np.log(weights @ parts.pdf(y)))
    assert density.mean == pytest.approx(weights @ parts.mean())
    assert density.variance + density.mean**2 == pytest.approx(weights @ parts.moment(2))


def posterior(x, y, queries):
    covariance = np.linalg.inv(x.T @ x / 0.25 + np.eye(2))
    variance = 0.25 + np.einsum("qi,ij,qj->q", queries, covariance, queries)
    return stats.norm(queries @ covariance @ x.T @ y / 0.25, np.sqrt(variance))


def test_the_bayes_rule_gives_the_exact_gaussian_posterior():
    prompt, bayes = NOISY.sample(jax.random.key(0)).prompt, Bayes(task=NOISY)
    x, y = np.asarray(prompt.x, float), np.asarray(prompt.y[:, 0], float)
    found = jax.jit(bayes.distribution)(bayes.init(jax.random.key(0)), prompt.first(4), prompt.x)
    np.testing.assert_allclose(
        found.log_density(y), posterior(x[:4], y[:4], x).logpdf(y), atol=1e-4
    )


@pytest.mark.long
def test_a_transformers_head_learns_the_exact_gaussian_posterior(tmp_path):
    sizes = {"width": 32, "layers": 3, "components": 2}
    model = icljax.train(NOISY, sizes, steps=3000, workdir=tmp_path)
    rng, gaps = np.random.default_rng(0), {1: [], 8: []}
    for n in [1, 8] * 100:
        x, queries = rng.normal(size=(n, 2)), rng.normal(size=(64, 2))
        y = x @ rng.normal(size=2) + 0.5 * rng.normal(size=n)
        exact = posterior(x, y, queries)
        labels = exact.rvs(random_state=rng)
        found = model.predict_distribution(x, y, queries)
        gaps[n].append(np.mean(exact.logpdf(labels) - found.log_density(labels)))
    print("KL", {n: np.mean(gap) for n, gap in gaps.items()})
    assert all(-0.01 < np.mean(gap) < 0.06 for gap in gaps.values())


@pytest.mark.parametrize("limit", [512, 11])
def test_the_whitener_and_its_derivative_match_a_float64_cholesky(limit, monkeypatch):
    monkeypatch.setattr("icljax.kernels.whitening._MAX_ELIMINATED", limit)
    root, change = np.random.default_rng(0).normal(size=(2, 21, 21))
    matrix, change = root @ root.T + np.eye(21), change + change.T

    def exact(step):
        return np.linalg.inv(np.linalg.cholesky(matrix + step * change))

    value, slope = jax.jit(lambda a, b: jax.jvp(whitener, (a,), (b,)))(matrix, change)
    np.testing.assert_allclose(value, exact(0), atol=1e-5)
    np.testing.assert_allclose(slope, (exact(1e-6) - exact(-1e-6)) / 2e-6, atol=1e-4)


@pytest.mark.parametrize("classes", [2, 4])
def test_the_auc_is_scikit_learns_even_with_ties(classes):
    rng = np.random.default_rng(0)
    y = rng.choice(classes, 90, p=rng.dirichlet([5] * classes))
    votes = np.array([rng.multinomial(8, (1 + np.eye(classes)[c]) / (classes + 1)) for c in y]) / 8
    wanted = np.mean([roc_auc_score(y == c, votes[:, c]) for c in range(classes)])
    # A further class, which no row has, changes nothing.
    logits = np.log(np.pad(votes, ((0, 0), (0, 1))).clip(1e-12))
    assert jax.jit(auc)(logits, np.eye(classes + 1)[y]).mean() == pytest.approx(wanted, abs=1e-5)


@pytest.mark.long
def test_each_part_of_the_prior_shows_only_when_it_is_on():
    def tables(**fields):
        prior = TablePrior(dim=4, points=64, classes=5, **fields)
        return jax.jit(jax.vmap(prior.sample))(jax.random.split(jax.random.key(0), 400)).prompt

    def few_levels(x):
        return np.mean([2 <= len(np.unique(table[:, 0])) <= 10 for table in np.asarray(x)])

    on, off = tables(missing=0.5), tables(missing=0.0, categories=0.0)
    assert 0.25 < jnp.isnan(on.x).any(axis=(1, 2)).mean() <= 0.5 and jnp.isfinite(off.x).all()
    assert few_levels(on.x) > 0.3 and few_levels(off.x) < 0.06
    assert (on.y.sum(axis=-1) == 1).all()
    assert {2, 3, 4, 5} <= set(np.asarray(on.y).any(axis=1).sum(axis=1))


@pytest.mark.long
def test_the_experiment_scores_the_shipped_models_beside_scikit_learns(tmp_path):
    config = read_config("configs/tables.py:smoke", {"pretrained": "true"})
    folder = launch(config, tmp_path)
    rows = [row for row in read_table(folder, "summary") if row["condition"] == "classification"]
    means = {(row["learner"], row["metric"]): float(row["mean"]) for row in rows}
    assert means["icl", "auc"] > means["nearest_neighbours", "auc"] > 0.9
    assert sum(mean for (_, metric), mean in means.items() if metric == "rank") == pytest.approx(15)
    assert {claim["scope"] for claim in read_claims(folder)} == {"these models"}
