"""The exact lasso, by following its solution as the penalty falls: Osborne et al. 2000."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from icljax.core.shapes import Index, Inputs, Scalar

Weights = Float[Array, "D"]
Labels = Float[Array, "N"]

# The penalty falls by at most this factor in a step, so that float32 can order the step's events.
_LARGEST_FALL = 100
# A quantity counts as nonzero if it exceeds this many times its rounding error.
_ROUNDINGS = 8


class _Factors(NamedTuple):
    """An orthonormal basis of the active columns of X, and the weights that give each vector.

    So X · recipes = basis, and recipes · recipesᵀ inverts XᵀX on those columns. Spare slots are 0.
    """

    basis: Float[Array, "N K"]
    recipes: Float[Array, "D K"]


class _Point(NamedTuple):
    """The solution at the penalty `level`.

    Attributes:
      residual: y − Xw. It is carried along, since that subtraction loses a small one's digits.
      signs: The signs of the active weights, and 0 for the others.
      dependent: Columns that were found to lie in the span of the active ones, and cannot join.
    """

    level: Scalar
    weights: Weights
    residual: Labels
    signs: Float[Array, "D"]
    factors: _Factors
    dependent: Bool[Array, "D"]
    steps: Index


def lasso_weights(x: Inputs, y: Labels, penalty: Scalar, steps: int) -> Weights:
    """Minimises ‖y − Xw‖² / 2 + penalty ‖w‖₁. Gives NaN if that takes more than `steps` steps."""
    dtype = jnp.result_type(x, y, penalty, float)
    x, y, penalty = (jnp.asarray(part, dtype) for part in (x, y, penalty))
    with jax.default_matmul_precision("highest"):
        end = _follow_path(*jax.lax.stop_gradient((x, y, penalty)), steps)
        # A Newton step on the active weights has the solution's derivative. Its value is left out.
        recipes = end.factors.recipes
        newton = recipes @ (((y - x @ end.weights) @ x - penalty * end.signs) @ recipes)
    weights = end.weights + (newton - jax.lax.stop_gradient(newton))
    return jnp.where(end.level <= penalty, weights, jnp.nan)


def _follow_path(x: Inputs, y: Labels, penalty: Scalar, steps: int) -> _Point:
    """Starts at the least penalty at which every weight is zero."""

    def unfinished(point: _Point) -> Array:
        return (point.level > penalty) & (point.steps < steps)

    zeros = jnp.zeros_like(x[0])
    empty = _Factors(*(jnp.zeros((rows, min(x.shape)), x.dtype) for rows in x.shape))
    start = _Point(jnp.abs(y @ x).max(), zeros, y, zeros, empty, zeros != 0, jnp.int32(0))
    return jax.lax.while_loop(unfinished, lambda point: _step(x, penalty, point), start)


def _step(x: Inputs, penalty: Scalar, point: _Point) -> _Point:
    """Lowers the penalty until a weight leaves or joins the active set.

    The correlation of each active column with the residual stays at ± level, and no other exceeds
    it. Between two such events, the weights move along a line.
    """
    level, weights, residual, signs, factors, dependent, steps = point
    active, goal = signs != 0, jnp.maximum(penalty, level / _LARGEST_FALL)
    correlations = residual @ x
    # Aiming from the correlations as they are, and not as they should be, corrects any drift.
    direction = (correlations - goal * signs) @ factors.recipes
    move, change = factors.recipes @ direction, factors.basis @ direction
    final = correlations - change @ x

    # Each column has a margin that must stay positive. Find the first to cross zero.
    sides = jnp.sign(final)
    rounding = _ROUNDINGS * jnp.finfo(x.dtype).eps * jnp.sqrt(residual**2 @ x**2)
    before = jnp.maximum(jnp.where(active, signs * weights, level - sides * correlations), 0)
    after = jnp.where(active, signs * (weights + move), goal - sides * final)
    crosses = jnp.where(active, after < 0, (after < -rounding) & ~dependent)
    shares = jnp.where(crosses, before / (before - after), jnp.inf)
    chosen = crosses & (jnp.arange(len(signs)) == jnp.argmin(shares))
    share, leaves = jnp.minimum(shares.min(), 1), chosen & active

    factors, joins = _toggle(x, factors, chosen, leaves.any())
    return _Point(
        jnp.where(chosen.any(), goal + (1 - share) * (level - goal), goal),
        ~leaves * (weights + share * move),
        residual - share * change,
        ~leaves * jnp.where(chosen & joins, sides, signs),
        factors,
        (dependent | (chosen & ~joins)) & ~leaves.any(),
        steps + 1,
    )


def _toggle(
    x: Inputs, factors: _Factors, chosen: Bool[Array, "D"], leaves: Array
) -> tuple[_Factors, Array]:
    """The factors once the chosen column leaves or joins, and whether it could join."""
    basis, recipes = factors
    unit, slots = chosen.astype(x.dtype), jnp.arange(basis.shape[1])

    # To join, Gram–Schmidt finds the column's part outside the basis, and it fills an empty slot.
    column = x @ unit
    parts = column @ basis
    once = column - basis @ parts
    again = once @ basis
    twice, recipe = once - basis @ again, unit - recipes @ (parts + again)
    rounding = (_ROUNDINGS * jnp.finfo(x.dtype).eps) ** 2 * (recipe**2 @ (x**2).sum(axis=0))
    joins = ~leaves & (twice @ twice > rounding)
    fill = jnp.where(joins & (slots == jnp.argmin(basis.any(axis=0))), (twice @ twice) ** -0.5, 0)

    # To leave, a Householder reflection gathers all use of the column in one slot, which empties.
    uses = unit @ recipes
    pivot = leaves & (slots == jnp.argmax(jnp.abs(uses)))
    mirror = uses + pivot * jnp.sign(uses) * jnp.linalg.norm(uses)
    mirror = jnp.where(leaves, mirror * (2 / (mirror @ mirror)) ** 0.5, 0)

    def update(matrix: Array, new: Array) -> Array:
        return ~pivot * (matrix + jnp.outer(jnp.where(leaves, matrix @ mirror, new), fill - mirror))

    kept = ~(chosen & leaves)[:, None]
    return _Factors(update(basis, twice), kept * update(recipes, recipe)), joins
