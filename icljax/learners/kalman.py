"""Bayesian linear regression, one example at a time, so one pass serves every context length."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from icljax.core.shapes import Scalar
from icljax.tasks import Gaussian


def posterior_means(
    prior: Gaussian, x: Float[Array, "N D"], y: Float[Array, "N"], variance: Scalar | float
) -> Float[Array, "N+1 D"]:
    """E[w | the first i examples] for every i, from a mixture prior and Gaussian noise."""

    def observe(state: tuple[Gaussian, Array], row: tuple[Array, Array]) -> tuple:
        belief, log_weights = state
        belief, evidence = jax.vmap(lambda g: _condition(g, *row, variance))(belief)
        log_weights = jax.nn.log_softmax(log_weights + evidence)
        return (belief, log_weights), jnp.exp(log_weights) @ belief.mean

    means: Array
    with jax.default_matmul_precision("highest"):
        _, means = jax.lax.scan(observe, (prior, jnp.zeros(len(prior.mean))), (x, y))
    return jnp.concatenate([prior.mean.mean(axis=0, keepdims=True), means])


def _condition(
    belief: Gaussian, x: Float[Array, "D"], y: Scalar, variance: Scalar | float
) -> tuple[Gaussian, Scalar]:
    """The belief after one example, and its log-evidence up to a constant.

    This is the Kalman update in Potter's square-root form, which stays accurate in float32 as the
    covariance collapses. A row of zeros changes nothing.
    """
    projected = x @ belief.factor
    spread = projected @ projected + variance
    surprise = y - x @ belief.mean
    gain = belief.factor @ projected / spread
    factor = belief.factor - jnp.outer(gain, projected) / (1 + jnp.sqrt(variance / spread))
    evidence = -(surprise**2 / spread + jnp.log(spread)) / 2
    return Gaussian(belief.mean + gain * surprise, factor), evidence
