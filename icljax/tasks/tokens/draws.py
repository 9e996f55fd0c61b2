"""Draws without replacement, which the token tasks share."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from icljax.core.shapes import Key


def distinct(key: Key, count: int, population: int) -> Int[Array, "count"]:
    """Different numbers below `population`, in random order, at a cost that does not grow with it.

    Each is drawn as a rank among those that are left, as in a Lehmer code.
    """
    places = jnp.arange(count)
    ranks = jax.random.randint(key, (count,), 0, population - places)

    def put_back(step: Array, numbers: Array) -> Array:
        i = count - 1 - step
        return numbers + ((places > i) & (numbers >= numbers[i]))

    return jax.lax.fori_loop(0, count, put_back, ranks)


def weighted(key: Key, count: int, log_weights: Float[Array, "population"]) -> Int[Array, "count"]:
    """Different places, each drawn in proportion to its weight among those that are left."""
    return jax.lax.top_k(log_weights + jax.random.gumbel(key, log_weights.shape), count)[1]
