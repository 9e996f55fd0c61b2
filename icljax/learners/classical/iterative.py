"""Iterative solvers of least squares, which a deep model's layers may imitate.

The number of steps is among their parameters, so another number compiles nothing.
"""

import abc
from typing import Annotated

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from icljax.core import Prompt, Range, register
from icljax.core.limits import NonNegative, Positive
from icljax.core.shapes import Answers, Inputs, Key, Outputs, Params, Queries, Scalar
from icljax.learners.classical.estimators import Estimator
from icljax.runtime.numerics import full_precision

Square = Float[Array, "D D"]
Weights = Float[Array, "D E"]


def _inverse(value: Scalar) -> Scalar:
    """1 / value, or 0 where there are no examples."""
    return jnp.where(value > 0, 1 / jnp.where(value > 0, value, 1), 0)


def _largest_eigenvalue(s: Square) -> Scalar:
    """An upper bound for a positive semidefinite matrix, within 7% up to 64 dimensions."""
    bound = jnp.ones(())
    for power in 0.5 ** jnp.arange(6):
        size = jnp.linalg.norm(s)
        bound, s = bound * size**power, s * _inverse(size)
        s = s @ s
    return bound


class Iterative(Estimator):
    """A linear fit after `steps` iterations."""

    steps: Annotated[int, Range(0, 10**6)] = 1

    def init(self, key: Key) -> Params:
        return {"steps": jnp.asarray(self.steps)}

    @abc.abstractmethod
    def weights(self, x: Inputs, y: Outputs, n: Scalar, steps: Array) -> Weights:
        """The fit to `n` examples, whose other rows are zero."""

    @full_precision
    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        x, y, n = prompt.zero_padded()
        return x_query @ self.weights(x, y, jnp.maximum(n, 1), params["steps"])


@register("gradient_descent")
class GradientDescent(Iterative):
    """w ← w − (rate / n) Xᵀ(Xw − y), from zero: von Oswald et al. 2023, equation 2.

    Attributes:
      rate: By default, one over the largest eigenvalue of each context's XᵀX / n, which is stable.
    """

    rate: Positive | None = None

    def _rate(self, s: Square, n: Scalar) -> Scalar:
        return self.rate / n if self.rate else _inverse(_largest_eigenvalue(s))

    def weights(self, x: Inputs, y: Outputs, n: Scalar, steps: Array) -> Weights:
        s, moments = x.T @ x, x.T @ y
        rate = self._rate(s, n)
        return jax.lax.fori_loop(0, steps, lambda _, w: w - rate * (s @ w - moments), 0 * moments)


@register("gd_plus_plus")
class GDPlusPlus(GradientDescent):
    """Gradient descent that also whitens its inputs, x ← x − γ XᵀX x: von Oswald et al. 2023.

    Attributes:
      gamma: By default, a third of one over the largest eigenvalue of XᵀX at each step. That is
        the most that keeps the eigenvalues in order.
    """

    gamma: NonNegative | None = None

    def weights(self, x: Inputs, y: Outputs, n: Scalar, steps: Array) -> Weights:
        def step(_: int, fit: tuple[Weights, Square]) -> tuple[Weights, Square]:
            w, whitening = fit
            moved = x @ whitening
            s = moved.T @ moved
            gamma = _inverse(3 * _largest_eigenvalue(s)) if self.gamma is None else self.gamma
            w = w + self._rate(s, n) * whitening @ (moved.T @ (y - x @ w))
            return w, whitening - gamma * whitening @ s

        start = 0 * x.T @ y, jnp.eye(x.shape[1], dtype=x.dtype)
        return jax.lax.fori_loop(0, steps, step, start)[0]


@register("newton")
class Newton(Iterative):
    """w = M Xᵀy, where M ← M (2I − SM) inverts S = XᵀX from M = S / ‖SSᵀ‖: Fu et al. 2024.

    Each step also doubles the rounding error outside the span of the examples, hence the limit.
    """

    steps: Annotated[int, Range(0, 32)] = 1

    def weights(self, x: Inputs, y: Outputs, n: Scalar, steps: Array) -> Weights:
        s = x.T @ x
        start = s * _inverse(jnp.linalg.norm(s @ s.T))
        return jax.lax.fori_loop(0, steps, lambda _, m: 2 * m - m @ s @ m, start) @ (x.T @ y)


@register("online_gradient_descent")
class OnlineGradientDescent(Estimator):
    """w ← w − rate x (⟨w, x⟩ − y), once for each example in order.

    Attributes:
      rate: By default 1 / ‖x‖², which fits the newest example exactly, as in Fu et al. 2024.
    """

    rate: Positive | None = None

    order_invariant = False

    @full_precision
    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        def step(w: Weights, example: tuple[Array, Array]) -> tuple[Weights, None]:
            x, y = example
            return w - (self.rate or _inverse(x @ x)) * jnp.outer(x, x @ w - y), None

        x, y, _ = prompt.zero_padded()
        return x_query @ jax.lax.scan(step, 0 * x.T @ y, (x, y))[0]
