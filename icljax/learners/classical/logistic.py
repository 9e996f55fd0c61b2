"""Logistic regression, fitted afresh to each prompt."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from icljax.core import Prompt, register
from icljax.core.limits import Positive, Steps
from icljax.core.shapes import Answers, Key, Params, Queries
from icljax.learners.classical.estimators import Estimator
from icljax.learners.neural.metric_based import require_classes


@register("logistic_regression")
class LogisticRegression(Estimator):
    """Minimises Σ cross-entropy + penalty ‖W‖² / 2, with a free intercept.

    W stays a combination of the examples, so Nesterov's method runs on one coefficient for each
    example and class, however many features there are.
    """

    penalty: Positive = 1.0
    steps: Steps = 300

    def check(self) -> None:
        require_classes(self)

    def init(self, key: Key) -> Params:
        return jnp.asarray(self.penalty)

    def candidates(self) -> list[Params]:
        return [jnp.asarray(10.0**power) for power in range(-2, 3)]

    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        (x, y, n), mask = prompt.zero_padded(), prompt.mask[:, None]
        centre = x.sum(axis=0) / jnp.maximum(n, 1)
        x = jnp.where(mask, x - centre, 0)
        gram = jnp.dot(x, x.T, precision="highest")
        # The softmax's curvature is at most a half, and no eigenvalue exceeds the Frobenius norm.
        rate, intercept_rate = 1 / (jnp.linalg.norm(gram) / 2 + params), 2 / jnp.maximum(n, 1)

        def step(i: Array, points: tuple[Params, Params]) -> tuple[Params, Params]:
            a, b = jax.tree.map(lambda now, old: now + i / (i + 3) * (now - old), *points)
            logits = jnp.dot(gram, a, precision="highest") + b
            residual = jnp.where(mask, jax.nn.softmax(logits) - y, 0)
            moved = a - rate * (residual + params * a), b - intercept_rate * residual.sum(axis=0)
            return moved, points[0]

        start = jnp.zeros_like(y), jnp.zeros_like(y[0])
        (a, b), _ = jax.lax.fori_loop(0, self.steps, step, (start, start))
        return jnp.linalg.multi_dot([x_query - centre, x.T, a], precision="highest") + b
