"""Regression under a task's own Gaussian prior, over its weights or over its functions."""

from typing import cast

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from icljax.core import Density, FieldError, Prompt, kind_of, register
from icljax.core.shapes import Answers, Domain, Inputs, Key, Outputs, Params, Queries
from icljax.learners.bayes.kalman import Fits, running_fits
from icljax.learners.classical.estimators import Estimator, LinearFit
from icljax.tasks import Gaussian, Linear
from icljax.tasks.shifts.shifted import prior_task

# No label is trusted to within fewer roundings than this, so noiseless evidence stays finite.
_LABEL_ROUNDINGS = 100
# A process's noise variance is at least this many roundings of the prior's, and two for each row.
# Less would leave the covariance of noiseless labels indefinite.
_NOISE_ROUNDINGS = 256


@register("bayes")
class Bayes(LinearFit):
    """The posterior mean, which minimises the expected squared error.

    Its parameters are the prior. `init` gives the prior over all domains, and `knowing` the prior
    within one.
    """

    def check(self) -> None:
        task = prior_task(self.task)
        if not isinstance(task, Linear):
            raise FieldError(
                "kind",
                f"the Bayes rule needs a linear task's prior, and {kind_of(type(self.task))!r} "
                "has none. For classification use 'bayes_classifier'.",
            )
        if task.weights != "gaussian":
            raise FieldError("kind", "the Bayes rule needs Gaussian weights. Use 'ridge'.")

    def init(self, key: Key) -> Params:
        return self.knowing(None)

    def knowing(self, domain: Domain) -> Params:
        """The parameters of the Bayes rule that is told the domain."""
        return cast(Linear, prior_task(self.task)).prior(domain)

    def distribution(self, params: Params, prompt: Prompt, x_query: Queries) -> Density:
        x, y, _ = prompt.zero_padded()

        def at(query: Float[Array, "D"]) -> Density:
            asked = Prompt(jnp.vstack([x, query]), jnp.pad(y, ((0, 1), (0, 0))), len(x) + 1)
            logs, means, variances = self._components(params, asked)
            mean, deviation = jnp.sum(means[:, -2] * query, axis=-1), jnp.sqrt(variances[:, -1])
            return Density(jax.nn.log_softmax(logs[:, -2]), mean, deviation)

        return jax.vmap(at)(x_query)

    def running_weights(self, params: Params, prompt: Prompt) -> Float[Array, "N+1 D 1"]:
        """E[w | the first i examples] for every i: each component's fit, by its evidence."""
        logs, means, _ = self._components(params, prompt)
        if len(means) == 1:
            return means[0, ..., None]
        return jnp.sum(jax.nn.softmax(logs, axis=0)[..., None] * means, axis=0)[..., None]

    def _components(
        self, prior: Gaussian, prompt: Prompt
    ) -> tuple[Float[Array, "C N+1"], Float[Array, "C N+1 D"], Float[Array, "C N"]]:
        """Each component's log evidence and fit after every example, and each label's variance."""
        x, y, _ = prompt.zero_padded()

        def fit(component: Gaussian) -> Fits:
            centred = y - jnp.sum(x * component.mean, axis=1, keepdims=True)
            return running_fits(x, centred, self.task.noise**2, component.factor)

        changes, variances = jax.vmap(fit)(prior)
        means = prior.mean[:, None] + changes[..., 0]
        terms, limits = x * means[:, :-1], jnp.finfo(means.dtype)
        sizes = jnp.abs(y[:, 0]) + jnp.abs(terms).sum(axis=-1).max(axis=0)
        variances += (_LABEL_ROUNDINGS * limits.eps * sizes) ** 2 + limits.tiny
        evidence = -((y[:, 0] - terms.sum(axis=-1)) ** 2 / variances + jnp.log(variances)) / 2
        so_far = jnp.pad(jnp.cumsum(evidence - evidence.max(axis=0), axis=1), ((0, 0), (1, 0)))
        return so_far, means, variances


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
        least = max(_NOISE_ROUNDINGS, 2 * len(x)) * jnp.finfo(prior.dtype).eps
        noise = jnp.maximum(self.task.noise**2, least * prior.diagonal() + 1e-30)
        factor = jnp.linalg.cholesky(prior * jnp.outer(prompt.mask, prompt.mask) + jnp.diag(noise))
        return factor, solve_triangular(factor, y, lower=True)
