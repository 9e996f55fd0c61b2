"""Least squares at every context length."""

import jax.numpy as jnp

from icljax.core import Prompt, register
from icljax.core.shapes import Answers, Outputs, Params, Queries
from icljax.learners.bayes.kalman import running_fits
from icljax.learners.classical.estimators import Estimator


@register("least_squares")
class LeastSquares(Estimator):
    """The minimum-norm least-squares fit, with no intercept.

    With label noise its expected error is infinite near n = d, so sample means there are erratic.
    """

    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        x, y, _ = prompt.zero_padded()
        return jnp.matmul(x_query, running_fits(x, y, 0.0).weights[-1], precision="highest")

    def prequential(self, params: Params, prompt: Prompt) -> Outputs:
        x, y, _ = prompt.zero_padded()
        return jnp.sum(x[..., None] * running_fits(x, y, 0.0).weights[:-1], axis=1)
