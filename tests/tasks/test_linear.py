import chex
import jax
import numpy as np
import pytest

from icljax.core import numbered
from icljax.tasks import Linear, LinearDomains

KEYS = numbered(jax.random.key(0), 40_000)


@pytest.mark.parametrize("task", [Linear(noise=0.5), LinearDomains(covariance="wishart")])
def test_moments(task):
    sample = jax.jit(jax.vmap(task.sample))(KEYS)
    chex.assert_shape(sample.prompt.x, (len(KEYS), 11, 5))
    assert np.mean(sample.truth**2) == pytest.approx(task.signal_power, rel=0.02)
    assert np.std(sample.prompt.y - sample.truth) == pytest.approx(task.noise, rel=0.01)
    prior = task.prior()
    covariance = np.mean(prior.factor @ prior.factor.mT, axis=0) / task.signal_power
    chex.assert_trees_all_close(
        np.cov(sample.function.T) / task.signal_power, covariance, atol=0.01
    )


def test_a_fixed_domain_gives_its_own_mean_and_covariance():
    task = LinearDomains(covariance="wishart")
    domain = task.sample_domain(jax.random.key(1))
    w = jax.jit(jax.vmap(task.sample, (0, None)))(KEYS, domain).function
    chex.assert_trees_all_close(w.mean(axis=0), domain.mean, atol=0.005)
    chex.assert_trees_all_close(np.cov(w.T), domain.factor @ domain.factor.T, atol=0.002)


def test_a_curriculum_stage_does_not_compile_again():
    @jax.jit
    @chex.assert_max_traces(n=1)
    def draw(n, dims):
        return Linear().sample(KEYS[0], n=n, dims=dims)

    for n, dims in [(3, 2), (9, 4)]:
        sample = draw(n, dims)
        assert sample.prompt.mask.sum() == n
        assert np.count_nonzero(sample.prompt.x[0]) == np.count_nonzero(sample.function) == dims
