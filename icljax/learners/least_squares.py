"""Least squares, one example at a time, so one pass serves every context length."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from icljax.core import Prompt, register
from icljax.core.shapes import Answers, Index, Outputs, Params, Queries
from icljax.learners.estimators import Estimator

# An input is new if its part outside the others' span is above this many roundings of its length.
_ROUNDINGS = 100


class _Fit(NamedTuple):
    """`factor factorᵀ` is (XᵀX)⁺, and `unseen` projects on what the inputs do not span."""

    weights: Float[Array, "D E"]
    factor: Float[Array, "D D"]
    unseen: Float[Array, "D D"]
    rank: Index


def _add(fit: _Fit, x: Float[Array, "D"], y: Float[Array, "E"]) -> _Fit:
    """Greville's update of the pseudoinverse, in square-root form. A row of zeros does nothing."""
    outside = fit.unseen @ (fit.unseen @ x)  # The second projection removes the first's rounding.
    size, projected = outside @ outside, x @ fit.factor
    new = (size > (_ROUNDINGS * jnp.finfo(x.dtype).eps) ** 2 * (x @ x)) & (fit.rank < len(x))
    spread = projected @ projected + 1
    gain = jnp.where(new, outside / jnp.where(new, size, 1), fit.factor @ projected / spread)
    change = jnp.where(
        new, projected - (jnp.arange(len(x)) == fit.rank), projected / (1 + spread**-0.5)
    )
    return _Fit(
        fit.weights + jnp.outer(gain, y - x @ fit.weights),
        fit.factor - jnp.outer(gain, change),
        fit.unseen - new * jnp.outer(gain, outside),
        fit.rank + new,
    )


@register("least_squares")
class LeastSquares(Estimator):
    """The minimum-norm least-squares fit, with no intercept.

    With label noise its expected error is infinite near n = d, so sample means there are erratic.
    """

    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        return jnp.matmul(x_query, self._walk(prompt)[0].weights, precision="highest")

    def prequential(self, params: Params, prompt: Prompt) -> Outputs:
        return self._walk(prompt)[1]

    def _walk(self, prompt: Prompt) -> tuple[_Fit, Outputs]:
        x, y = (part.astype(jnp.result_type(part, float)) for part in prompt.zero_padded()[:2])
        eye = jnp.eye(x.shape[1], dtype=x.dtype)
        start = _Fit(jnp.zeros((len(eye), y.shape[1]), x.dtype), 0 * eye, eye, jnp.int32(0))
        with jax.default_matmul_precision("highest"):
            return jax.lax.scan(lambda f, row: (_add(f, *row), row[0] @ f.weights), start, (x, y))
