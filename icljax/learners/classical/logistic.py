"""Logistic regression, fitted afresh to each prompt."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.sparse.linalg import cg
from jaxtyping import Array, Float

from icljax.core import Prompt, register
from icljax.core.limits import Positive, Steps
from icljax.core.shapes import Answers, Index, Inputs, Key, Outputs, Params, Queries, Scalar
from icljax.learners.classical.estimators import Estimator, require_classes

Weights = Float[Array, "D C"]

# A class with no example has no best intercept. It is put this far below the leading logit.
_ABSENT = 14.0
# The fit ends once a step promises to lower the objective by less than this share of it.
_TOLERANCE = 1e-10
_MAX_TRIALS = 30


@register("logistic_regression")
class LogisticRegression(Estimator):
    """Minimises Σ cross-entropy + penalty ‖W‖² / 2, with a free intercept.

    Attributes:
      steps: Conjugate gradients stop once they converge. At most, they take this many steps and
        four more for each weight that the examples can determine.
    """

    penalty: Positive = 1.0
    steps: Steps = 300

    check = require_classes

    def init(self, key: Key) -> Params:
        return jnp.asarray(self.penalty)

    def candidates(self) -> list[Params]:
        return [jnp.asarray(10.0**power) for power in range(-2, 3)]

    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        x, y, n = prompt.zero_padded()
        centre = x.sum(axis=0) / jnp.maximum(n, 1)
        x, x_query = jnp.where(prompt.mask[:, None], x - centre, 0), x_query - centre
        with jax.default_matmul_precision("highest"):
            logits = _with_ones(x_query) @ _optimum(x, y, params, self.steps)
        present = y.any(axis=0) | (n == 0)
        leading = jnp.where(present, logits, -jnp.inf).max(axis=1, keepdims=True)
        return jnp.where(present, logits, leading - _ABSENT)


def _with_ones(x: Inputs) -> Float[Array, "N D+1"]:
    return jnp.pad(x, ((0, 0), (0, 1)), constant_values=1)


def _optimum(x: Inputs, y: Outputs, penalty: Scalar, steps: int) -> Weights:
    """The best weights, with the intercepts last. They are differentiated implicitly."""
    present = y.any(axis=0)

    def penalties(features: int) -> Float[Array, "D 1"]:
        return jnp.append(jnp.full(features, penalty, x.dtype), 0)[:, None]

    def gradient(weights: Weights) -> Weights:
        lifted, intercepts = _with_ones(x), weights[-1]
        p = jax.nn.softmax(lifted @ weights, where=present) * y.sum(axis=1, keepdims=True)
        # The objective leaves these free. Holding them at zero makes the optimum unique.
        free = jnp.where(present, intercepts @ present, intercepts)
        return (lifted.T @ (p - y) + penalties(x.shape[1]) * weights).at[-1].add(free)

    def solve(*_: object) -> Weights:
        if len(x) >= x.shape[1]:
            return _descend(_with_ones(x), y, penalties(x.shape[1]), steps)
        basis = _orthonormal_basis(x)  # W lies in the span of the examples, which is smaller.
        weights = _descend(_with_ones(x @ basis.T), y, penalties(len(x)), steps)
        return jnp.vstack([basis.T @ weights[:-1], weights[-1]])

    solve_linear = functools.partial(
        jax.lax.custom_linear_solve, solve=lambda a, b: cg(a, b)[0], symmetric=True
    )
    zeros = jnp.zeros((x.shape[1] + 1, y.shape[1]), x.dtype)
    return jnp.asarray(jax.lax.custom_root(gradient, zeros, solve, solve_linear))


def _orthonormal_basis(x: Inputs) -> Inputs:
    """Gram–Schmidt on the rows. A row that depends on earlier ones gives zeros."""

    def extend(i: Index, basis: Inputs) -> Inputs:
        once = x[i] - basis @ x[i] @ basis
        twice = once - basis @ once @ basis
        # If projecting again removes much, the rest was only rounding error: Parlett 1980.
        new = twice @ twice > once @ once / 2
        return basis.at[i].set(jnp.where(new, twice / jnp.linalg.norm(twice), 0))

    return jax.lax.fori_loop(0, len(x), extend, jnp.zeros_like(x))


def _softmax_errors(logits: Outputs, y: Outputs) -> tuple[Outputs, Outputs]:
    """Probabilities p among the classes that occur, and p − y. Padding gives zeros."""
    p = jax.nn.softmax(logits, where=y.any(axis=0)) * y.sum(axis=1, keepdims=True)
    # For the right class, adding up the others keeps the digits that p − 1 would lose.
    others = jnp.where(y == 1, 0, p - y)
    return p, jnp.where(y == 1, -others.sum(axis=1, keepdims=True), others)


class _Descent(NamedTuple):
    """`promise` is about twice what the gradient says that the objective can still fall."""

    weights: Weights
    gradient: Weights
    direction: Weights
    promise: Scalar
    unfinished: Array
    steps: Index


def _descend(x: Inputs, y: Outputs, penalties: Float[Array, "D 1"], steps: int) -> Weights:
    """Polak and Ribière's conjugate gradients, scaled by each feature's curvature."""

    def step(last: _Descent) -> _Descent:
        logits = x @ last.weights
        p, errors = _softmax_errors(logits, y)
        gradient = x.T @ errors + penalties * last.weights
        spread = jnp.sum(p * jnp.abs(p.sum(axis=1, keepdims=True) - p), axis=1, keepdims=True)
        curvature = (x**2).T @ spread / y.shape[1] + penalties
        scaled = jnp.where(curvature > 0, gradient / curvature, 0)
        promise = jnp.vdot(scaled, gradient)
        memory = jnp.maximum(promise - jnp.vdot(scaled, last.gradient), 0) / last.promise
        direction = memory * last.direction - scaled
        direction = jnp.where(jnp.vdot(direction, gradient) < 0, direction, -scaled)

        pull = penalties * direction
        line = jnp.vdot(pull, last.weights), jnp.vdot(pull, direction)
        length = _line_search(logits, x @ direction, y, *line)
        size = jnp.abs(errors).sum() + jnp.vdot(penalties * last.weights, last.weights)
        weights = last.weights + length * direction
        unfinished = promise > _TOLERANCE * size
        return _Descent(weights, gradient, direction, promise, unfinished, last.steps + 1)

    zeros = jnp.zeros((x.shape[1], y.shape[1]), x.dtype)
    start = _Descent(zeros, zeros, zeros, jnp.ones((), x.dtype), jnp.array(True), 0)
    limit = steps + 4 * zeros.size
    return jax.lax.while_loop(lambda d: d.unfinished & (d.steps < limit), step, start).weights


def _line_search(
    logits: Outputs, change: Outputs, y: Outputs, penalty_slope: Scalar, penalty_curvature: Scalar
) -> Scalar:
    """The best multiple of `change`, by Newton's method, with bisection where that overshoots."""

    def improve(state: tuple[Array, ...]) -> tuple[Array, ...]:
        length, low, high, _, trials = state
        p, errors = _softmax_errors(logits + length * change, y)
        slope = jnp.vdot(errors, change) + penalty_slope + length * penalty_curvature
        centred = change - jnp.sum(p * change, axis=1, keepdims=True)
        newton = length - slope / (jnp.vdot(p, centred**2) + penalty_curvature)
        low, high = jnp.where(slope <= 0, length, low), jnp.where(slope >= 0, length, high)
        # Where the softmax saturates there is no curvature to go by, so growth is limited.
        newton = jnp.minimum(newton, 10 * (length + 1))
        better = jnp.where((low <= newton) & (newton <= high), newton, (low + high) / 2)
        return better, low, high, jnp.abs(better - length) > better / 10, trials + 1

    zero = jnp.zeros((), logits.dtype)
    start: tuple[Array, ...] = zero, zero, zero + jnp.inf, jnp.array(True), jnp.int32(0)
    return jax.lax.while_loop(lambda s: s[3] & (s[4] < _MAX_TRIALS), improve, start)[0]
