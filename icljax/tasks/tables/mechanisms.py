"""The ways in which a synthetic table's columns and labels come about.

Each gives K scores for each row. The first is a regression's label, and the largest is a class.
"""

import math
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri
from jaxtyping import Array, Bool, Float, Int

from icljax.core.shapes import Key, Vector

Result = TypeVar("Result")
Columns = Float[Array, "N D"]
Scores = Float[Array, "N K"]

_LAYERS = 3
_TREES, _DEPTH = 6, 4
_WAVES = 32


class Draws:
    """Small draws cut from one large one. Each call of JAX's generator would compile on its own."""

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


def standardised(values: Float[Array, "N ..."]) -> Float[Array, "N ..."]:
    """The values at mean 0 and deviation 1 over the rows."""
    centred = values - values.mean(axis=0)
    return centred * jax.lax.rsqrt((centred**2).mean(axis=0) + 1e-6)


def _bent(draw: Draws, values: Columns, share: Array) -> Columns:
    """A random non-linearity for about this share of the columns."""
    count = values.shape[1]
    v = standardised(values) * draw.log_uniform(0.6, 2, count) + 0.8 * draw.normal(count)
    kind = draw.choice(jnp.array([4.0, 3, 1, 1, 1, 2]), count)
    shapes = [
        jnp.tanh(v),
        v.clip(0),
        jnp.abs(v),
        jnp.sin(v),
        jnp.sign(v),
        jnp.exp(v.clip(max=4) / 2),
    ]
    bent = jnp.select([kind == i for i in range(len(shapes))], shapes)
    return standardised(jnp.where(draw.chance(share, count), bent, v))


def causal_network(draw: Draws, rows: int, dim: int, scores: int) -> tuple[Columns, Scores]:
    """Columns and scores are nodes of one random layered graph, whose other nodes stay hidden.

    A score may be a cause of the columns, an effect, or share a cause with them.
    """
    width = max(6, dim // 2, scores)
    roots = jnp.arange(width) < draw.log_uniform(1, width + 1.0)
    layer, nodes = draw.normal(rows, width) * roots, []
    density, bends, noise = draw.uniform(0.2, 1), draw.uniform(0, 1), draw.log_uniform(0.04, 1.2)
    causes = layer[:, draw.choice(1.0 * roots, scores)] + layer @ draw.normal(width, scores) / 3
    for _ in range(_LAYERS):
        edges = draw.normal(width, width) * jnp.where(draw.chance(density, width, width), 1, 0.05)
        jitter = noise * draw.log_uniform(0.4, 2.5, width) * draw.normal(rows, width)
        layer = _bent(draw, layer @ edges, bends) + jitter
        nodes.append(layer)
    chosen = jnp.hstack(nodes)[:, draw.order(_LAYERS * width)[: dim + scores]]
    x, others = standardised(chosen[:, :dim]), chosen[:, dim:]
    return x, standardised(jnp.where(draw.chance(0.4), causes, others))


def clusters(draw: Draws, x: Columns, used: Array, scores: int) -> tuple[Columns, Int[Array, "N"]]:
    """Moves and stretches each row of `x` by its cluster. Also gives the clusters."""
    (rows, dim), slots = x.shape, 3 * max(scores, 4)
    count = jnp.where(draw.chance(0.55), used, draw.uniform(used, slots))
    sizes = (jnp.arange(slots) < count) * jnp.exp(draw.uniform(0, 1) * draw.normal(slots))
    cluster = draw.choice(sizes, rows)
    differs = jnp.where(draw.chance(draw.uniform(0.15, 1), slots, dim), 1, 0.1)
    centres = draw.log_uniform(0.3, 4) * draw.normal(slots, dim) * differs
    logs = draw.uniform(0, 0.6) * draw.normal(slots, dim)
    logs += draw.uniform(0, 0.6) * draw.normal(slots, 1)
    return standardised(centres[cluster] + jnp.exp(logs)[cluster] * x), cluster


def additive(draw: Draws, x: Columns, relevance: Vector, scores: int) -> Scores:
    """A sum of one function of each column, often a straight line, and at times a product."""
    terms = _bent(draw, x, draw.uniform(-0.5, 1.2)) * relevance
    first, second = (standardised(terms @ draw.normal(len(relevance), scores)) for _ in range(2))
    return first * (1 + draw.uniform(-1, 0.8).clip(0) * second)


def trees(draw: Draws, x: Columns, relevance: Vector, scores: int) -> Scores:
    """A sum of a few decision trees, in which all the nodes of a level ask the same question."""
    columns = draw.choice(relevance, _TREES, _DEPTH)
    cuts = x[draw.choice(jnp.ones(len(x)), _TREES, _DEPTH), columns]
    asked = jnp.arange(_DEPTH) < draw.uniform(1, _DEPTH)
    leaf = (((x[:, columns] > cuts) & asked) * 2 ** jnp.arange(_DEPTH)).sum(axis=-1)
    # Heavy tails let a few leaves stand out, as rules with several conditions do.
    values = draw.normal(_TREES, 2**_DEPTH, scores)
    values *= jnp.abs(values) * (jnp.arange(_TREES) < draw.log_uniform(0.7, _TREES))[:, None, None]
    return values[jnp.arange(_TREES), leaf].sum(axis=1)


def kernels(draw: Draws, x: Columns, relevance: Vector, scores: int) -> Scores:
    """Draws from a Gaussian process, as sums of waves: Rahimi and Recht 2007."""
    roughness = jnp.exp(draw.uniform(0, 0.7) * draw.normal(_WAVES))
    frequencies = draw.normal(len(relevance), _WAVES) * draw.log_uniform(0.3, 2.2) * roughness
    phases = x * (relevance / jnp.linalg.norm(relevance)) @ frequencies
    return jnp.cos(phases + draw.uniform(0, 2 * jnp.pi, _WAVES)) @ draw.normal(_WAVES, scores)
