"""A table's cells on scales that the examples set, and the gaps between two rows.

Nothing here has weights. Shifting or rescaling a column changes none of it.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri
from jaxtyping import Array, Bool, Float

GAPS = 4
Cells = Float[Array, "rows 4 F"]  # Standard score, normal score, rank, and identity.

_MAX_GAPS_AT_ONCE = 2**24


class Scaled(NamedTuple):
    """A table's examples and queries.

    Attributes:
      varies: Whether a column has two values among the examples. Any other counts for nothing.
      summary: What each column looks like, and how it goes with the other columns and the labels.
    """

    examples: Cells
    queries: Cells
    varies: Bool[Array, "F"]
    summary: Float[Array, "F statistics"]


def over_rows(function: Callable[[Array], Array], rows: Array, cost: int) -> Array:
    """`function(rows)`, whose first axis is the rows. A large table goes a row at a time."""
    if len(rows) * cost <= _MAX_GAPS_AT_ONCE:
        return function(rows)
    return jax.lax.map(jax.checkpoint(lambda row: function(row[None])[0]), rows)


def weighted_gaps(
    rows: Cells, examples: Cells, weights: Float[Array, "outputs 4 F"]
) -> Float[Array, "outputs rows N"]:
    """Sums over the columns of four kinds of gap, each near 2 on average.

    They are the squared differences of standard and of normal scores, the distance in rank, and
    whether two values differ at all. Each is a squared distance in some space, so any positive
    weights give valid kernels.
    """
    kind = jnp.arange(GAPS)[:, None]

    def sums(some: Cells) -> Float[Array, "rows N outputs"]:
        apart = jnp.abs(some[:, None] - examples)
        gaps = jnp.where(kind < 2, apart**2, jnp.where(kind == 2, 6 * apart, 2.0 * (apart > 0)))
        flat = gaps.reshape(len(some) * len(examples), -1) @ weights.reshape(len(weights), -1).T
        return flat.reshape(len(some), len(examples), -1)

    return jnp.moveaxis(over_rows(sums, rows, examples.size), -1, 0)


def scale_cells(
    x: Float[Array, "N F"], y: Float[Array, "N K"], mask: Bool[Array, "N"], queries: Array
) -> Scaled:
    """A missing cell sits at its column's centre, and equals only other missing cells."""
    known = mask[:, None] & ~jnp.isnan(x)
    count, examples = known.sum(axis=0).clip(1), jnp.where(known, x, jnp.nan)
    low = jnp.min(x, axis=0, where=known, initial=jnp.inf)
    high = jnp.max(x, axis=0, where=known, initial=-jnp.inf)
    missing = mask.sum() - known.sum(axis=0)
    varies = (high > low) | (known.any(axis=0) & (missing > 0))
    # A column goes into [0, 1] first, so that its squares neither overflow nor vanish.
    every = jnp.vstack([examples, queries])
    unit = jnp.where(high > low, (every - low) / (high - low), 0 * every)
    centred = unit - jnp.sum(unit[: len(x)], axis=0, where=known) / count
    deviation = jnp.sqrt(jnp.sum(centred[: len(x)] ** 2, axis=0, where=known) / count)
    z = jnp.nan_to_num(centred / jnp.where(deviation > 0, deviation, 1)).clip(-1e6, 1e6)
    z = z.clip(-4, 4) + jnp.sign(z) * jnp.log1p(jax.nn.relu(jnp.abs(z) - 4))

    def balance(rows: Float[Array, "rows F"]) -> Float[Array, "rows F"]:
        above, below = rows[:, None] > examples, rows[:, None] < examples
        return (above.astype(z.dtype) - below).sum(axis=1)

    rank = 0.5 + over_rows(balance, every, x.size) / (2 * (count + 1))
    cells = jnp.stack([z, ndtri(rank), rank, jnp.where(jnp.isnan(every), -1, rank)], axis=1)
    summary = _summary(cells[: len(x)], y, mask, varies, missing)
    return Scaled(cells[: len(x)], cells[len(x) :], varies, summary)


def _summary(
    cells: Cells, y: Float[Array, "N K"], mask: Bool[Array, "N"], varies: Array, missing: Array
) -> Float[Array, "F statistics"]:
    n = mask.sum().clip(1)
    share, (z, normal, rank, _) = mask / n, cells.swapaxes(0, 1)

    def standard(values: Float[Array, "N F"]) -> Float[Array, "N F"]:
        values = (values - share @ values) * mask[:, None]
        return values * jax.lax.rsqrt(share @ values**2 + 1e-4)

    def overlap(a: Array, b: Array) -> Float[Array, "F B"]:
        return (a.T @ b / n) ** 2

    shapes = [standard(shape) for shape in (z, normal, normal**2, jnp.cos(3 * jnp.pi * rank))]
    relevance = [overlap(shape, y).sum(axis=1) for shape in shapes]
    others = overlap(shapes[1], shapes[1]) * varies * (1 - jnp.eye(len(varies)))
    ties = 1 - 12 * share @ (rank - 0.5) ** 2  # Ties make the ranks vary less.
    statistics = [
        jnp.log1p(jnp.abs(share @ z**3)),
        jnp.log1p(share @ z**4) - 1,
        share @ (shapes[0] * shapes[1]),
        jnp.log(jnp.abs(ties - 2 / (n + 1)) + 1e-3) / 3 + 1,
        4 * missing / n,
        2 * others.max(axis=1),
        jnp.log1p(others.sum(axis=1)),
        *(3 * jnp.sqrt(r2 + 1e-8) for r2 in relevance),
        *(jnp.log1p(n * r2) / 2 for r2 in relevance),
    ]
    return jnp.stack(statistics, axis=1)
