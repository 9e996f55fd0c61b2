"""The best possible learner for a finite pool of functions: Raventós et al. 2023."""

from typing import cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from icljax.core import FieldError, Prompt, register
from icljax.core.shapes import Answers, Inputs, Key, Outputs, Params, Queries
from icljax.learners.classical.estimators import Estimator
from icljax.tasks import Pooled


@register("discrete_bayes")
class DiscreteBayes(Estimator):
    """The posterior mean over a pool's functions, which are its parameters.

    It is exact if the noise is Gaussian, and the inputs say nothing about the function.
    """

    def check(self) -> None:
        if not isinstance(self.task, Pooled) or self.task.target.categorical:
            raise FieldError(
                "kind", "this rule needs a pool of regressions. Use the task 'pooled'."
            )

    def init(self, key: Key) -> Params:
        task = cast(Pooled, self.task)
        return jax.vmap(task.member, (0, None))(jnp.arange(task.size), jnp.ones(task.dim))

    def _values(self, functions: Params, x: Inputs) -> Float[Array, "N E pool"]:
        return jax.vmap(self.task.truth, (0, None), -1)(functions, x)

    def _squared_errors(self, values: Array, prompt: Prompt) -> Float[Array, "N pool"]:
        return ((values - prompt.y[..., None]) ** 2).sum(axis=1) * prompt.mask[:, None]

    def _posterior(self, errors: Float[Array, "... pool"]) -> Float[Array, "... pool"]:
        """The posterior, from each function's squared error. Without noise, only the best count."""
        variance = max(self.task.noise**2, float(jnp.finfo(errors.dtype).tiny))
        return jax.nn.softmax((errors.min(axis=-1, keepdims=True) - errors) / (2 * variance))

    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        prompt = prompt.zero_padded()
        errors = self._squared_errors(self._values(params, prompt.x), prompt).sum(axis=0)
        return (self._values(params, x_query) * self._posterior(errors)).sum(axis=-1)

    def prequential(self, params: Params, prompt: Prompt) -> Outputs:
        prompt = prompt.zero_padded()
        values = self._values(params, prompt.x)
        each = self._squared_errors(values, prompt)
        before = jax.lax.scan(lambda total, row: (total + row, total), 0 * each[0], each)[1]
        return (values * self._posterior(before)[:, None]).sum(axis=-1)
