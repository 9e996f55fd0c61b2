"""Kernel regression with a task's exact prior covariance."""

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from icljax.core import FieldError, Prompt, kind_of, register
from icljax.core.shapes import Answers, Inputs, Outputs, Params, Queries
from icljax.learners.classical.estimators import Estimator
from icljax.tasks.shifts.shifted import prior_task

# The noise variance is at least this many roundings of the prior's, and two for each row.
# Less would leave the covariance of noiseless labels indefinite.
_ROUNDINGS = 256


@register("gaussian_process")
class GaussianProcess(Estimator):
    """k(q, X) (K + σ²I)⁻¹ y, the best of all predictors that are linear in the labels.

    The task gives k as its method `prior_covariance(a, b)`.
    """

    def check(self) -> None:
        if not hasattr(prior_task(self.task), "prior_covariance"):
            raise FieldError(
                "kind",
                f"a Gaussian process needs a prior covariance, and {kind_of(type(self.task))!r} "
                "has none. Choose another learner.",
            )

    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        factor, surprises = self._factorise(prompt)
        across = self._covariance(prompt.zero_padded().x, x_query) * prompt.mask[:, None]
        with jax.default_matmul_precision("highest"):
            return solve_triangular(factor, across, lower=True).T @ surprises

    def prequential(self, params: Params, prompt: Prompt) -> Outputs:
        """Row i of the Cholesky factor expresses label i by the surprises of those before it."""
        factor, surprises = self._factorise(prompt)
        return jnp.matmul(jnp.tril(factor, -1), surprises, precision="highest")

    def _covariance(self, a: Inputs, b: Queries) -> Float[Array, "N Q"]:
        return prior_task(self.task).prior_covariance(a, b)  # type: ignore[attr-defined]

    def _factorise(self, prompt: Prompt) -> tuple[Float[Array, "N N"], Outputs]:
        x, y, _ = prompt.zero_padded()
        prior = self._covariance(x, x)
        least = max(_ROUNDINGS, 2 * len(x)) * jnp.finfo(prior.dtype).eps
        noise = jnp.maximum(self.task.noise**2, least * prior.diagonal() + 1e-30)
        factor = jnp.linalg.cholesky(prior * jnp.outer(prompt.mask, prompt.mask) + jnp.diag(noise))
        return factor, solve_triangular(factor, y, lower=True)
