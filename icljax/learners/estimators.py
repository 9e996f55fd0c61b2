"""Classic estimators, fitted afresh to each prompt."""

import jax
import jax.numpy as jnp

from icljax.core import Learner, Prompt, register
from icljax.core.shapes import Answers, Params, Queries


@register("least_squares")
class LeastSquares(Learner):
    """The minimum-norm least-squares fit, with no intercept.

    With label noise its expected error is infinite near n = d, so sample means there are erratic.
    """

    @property
    def order_invariant(self) -> bool:
        return True

    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        x, y, _ = prompt.zero_padded()
        with jax.default_matmul_precision("highest"):
            return x_query @ jnp.linalg.lstsq(x, y)[0]
