"""Many small random draws, cut from one large one."""

import math
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri
from jaxtyping import Array, Bool, Float, Int

from icljax.core.shapes import Key

Result = TypeVar("Result")


class Draws:
    """Hands out independent numbers. Each call of JAX's generator would compile on its own."""

    def __init__(self, pool: Float[Array, "size"] | None) -> None:
        self._uniform, self.used = pool, 0
        self._normal = None if pool is None else ndtri(pool)

    def _take(self, pool: Array | None, shape: tuple[int, ...]) -> Array:
        start, self.used = self.used, self.used + math.prod(shape)
        return jnp.zeros(shape) if pool is None else pool[start : self.used].reshape(shape)

    def normal(self, *shape: int) -> Float[Array, "..."]:
        """Standard Gaussians."""
        return self._take(self._normal, shape)

    def uniform(self, low: float | Array, high: float | Array, *shape: int) -> Float[Array, "..."]:
        """Uniform numbers between `low` and `high`."""
        return low + (high - low) * self._take(self._uniform, shape)

    def log_uniform(self, low: float, high: float | Array, *shape: int) -> Float[Array, "..."]:
        """Numbers between `low` and `high`, uniform on a log scale."""
        return low * (high / low) ** self.uniform(0, 1, *shape)

    def chance(self, probability: float | Array, *shape: int) -> Bool[Array, "..."]:
        """True with this probability."""
        return self.uniform(0, 1, *shape) < probability

    def choice(self, weights: Float[Array, "options"], *shape: int) -> Int[Array, "..."]:
        """Indices, in proportion to the weights."""
        ends = jnp.cumsum(weights)
        return (self.uniform(0, ends[-1], *shape)[..., None] > ends[:-1]).sum(axis=-1)

    def order(self, *shape: int) -> Int[Array, "..."]:
        """Permutations along the last axis."""
        return jnp.argsort(self.uniform(0, 1, *shape), axis=-1)


def with_draws(key: Key, sampler: Callable[[Draws], Result]) -> Result:
    """Traces the sampler once to count its numbers, and then runs it on that many."""
    counter = Draws(None)
    jax.eval_shape(lambda: sampler(counter))
    return sampler(Draws(jax.random.uniform(key, (counter.used,), minval=1e-6, maxval=1 - 1e-6)))
