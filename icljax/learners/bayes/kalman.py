"""Linear regression one example at a time, so that one pass serves every context length.

Least squares, ridge and the Bayes rule are all this recursion: the Kalman filter in Potter's
square-root form (1963), with the directions that no example has touched kept apart, as in
Greville's update of the pseudoinverse (1960). No step then subtracts numbers of the size of
1 / penalty, so float32 suffices down to a penalty of zero.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from icljax.core.shapes import Inputs, Outputs, Scalar

# An input opens a new direction if its part there exceeds this many times its rounding error.
_ROUNDINGS = 4


class Fits(NamedTuple):
    """The weights after 0 to N examples, and each label's variance given those before it."""

    weights: Float[Array, "N+1 D E"]
    variances: Float[Array, "N"]


class _Belief(NamedTuple):
    """The weights' covariance is penalty · S Sᵀ + U Uᵀ.

    Attributes:
      columns: Those that are `seen` form S. The others form U, and are orthogonal to every input.
      squares: The sum of squares of each coordinate so far, which sets its rounding error.
    """

    mean: Float[Array, "D E"]
    columns: Float[Array, "D D"]
    seen: Bool[Array, "D"]
    squares: Float[Array, "D"]


def running_fits(
    x: Inputs, y: Outputs, penalty: Scalar | float, factor: Float[Array, "D D"] | None = None
) -> Fits:
    """The posterior mean of w ~ N(0, factor factorᵀ), under noise of variance `penalty`.

    With the default factor, the identity, it minimises ‖y − Xw‖² + penalty ‖w‖². A row of zeros
    changes nothing.
    """
    dim, dtype = x.shape[1], jnp.result_type(x, y, penalty, float)
    columns = jnp.eye(dim, dtype=dtype) if factor is None else factor.astype(dtype)
    zeros = jnp.zeros((dim, y.shape[1]), dtype)
    prior = _Belief(zeros, columns, jnp.zeros(dim, bool), jnp.zeros(dim, dtype))
    observe = functools.partial(_condition, penalty)
    means: Array
    variances: Array
    with jax.default_matmul_precision("highest"):
        _, (means, variances) = jax.lax.scan(observe, prior, (x.astype(dtype), y.astype(dtype)))
    return Fits(jnp.concatenate([zeros[None], means]), variances)


def _condition(
    penalty: Scalar | float, belief: _Belief, example: tuple[Float[Array, "D"], Float[Array, "E"]]
) -> tuple[_Belief, tuple[Float[Array, "D E"], Scalar]]:
    """The belief after one example, its mean, and the variance that it expected of the label."""
    (mean, columns, seen, squares), (x, y) = belief, example
    squares, projected = squares + x**2, x @ columns
    inside, outside = jnp.where(seen, projected, 0), jnp.where(seen, 0, projected)
    spread = inside @ inside + 1
    # `spread` is large if x is a large combination of earlier inputs, whose rounding then adds up.
    rounding = (_ROUNDINGS * jnp.finfo(x.dtype).eps) ** 2 * (squares @ columns**2)
    new = jnp.any(outside**2 / spread > rounding)

    # Potter's update of S. Unless x is new, its part in U is an error of U, which this corrects.
    gain = columns @ inside / spread
    change = inside / (1 + spread**-0.5) + jnp.where(new, 0, outside)
    # If x is new, a Householder reflection gathers its part in U into one column, which joins S.
    # Choosing the largest entry keeps badly scaled coordinates accurate: Powell and Reid 1969.
    pivot = new & (jnp.arange(len(x)) == jnp.argmax(jnp.abs(outside)))
    length = jnp.sqrt(jnp.where(new, outside @ outside, 1))
    unit = jnp.where(new, outside / length, 0)
    direction, mirror = columns @ unit, unit + pivot * jnp.sign(unit)
    reflected = columns @ mirror / (1 + jnp.abs(unit).max())
    precision = penalty + length**2 / spread
    opened = (direction - gain * length) / jnp.sqrt(precision)
    columns = columns - jnp.outer(gain, change) - jnp.outer(reflected, mirror)
    columns = jnp.where(pivot, opened[:, None], columns)

    gain += jnp.where(new, opened * (length / spread / jnp.sqrt(precision)), 0)
    after = _Belief(mean + jnp.outer(gain, y - x @ mean), columns, seen | pivot, squares)
    return after, (after.mean, spread * jnp.where(new, precision, penalty))
