"""The best possible learner for linear regression."""

from typing import cast

import jax.numpy as jnp
from jaxtyping import Array, Float

from icljax.core import FieldError, Prompt, kind_of, register
from icljax.core.shapes import Answers, Domain, Key, Outputs, Params, Queries
from icljax.learners.estimators import Estimator
from icljax.learners.kalman import posterior_means
from icljax.tasks import Gaussian, Linear

# Keeps a noiseless update finite once the examples have pinned w down.
_LEAST_VARIANCE = 1e-12


@register("bayes")
class Bayes(Estimator):
    """The posterior mean, which minimises the expected squared error.

    Its parameters are the prior. `init` gives the prior over all domains, and `knowing` the prior
    within one.
    """

    def check(self) -> None:
        if not isinstance(self.task, Linear):
            raise FieldError(
                "kind",
                f"the Bayes rule needs a linear task's prior, and {kind_of(type(self.task))!r} "
                "has none. For classification use 'bayes_classifier'.",
            )
        if self.task.weights != "gaussian":
            raise FieldError("kind", "the Bayes rule needs Gaussian weights. Use 'ridge'.")

    def init(self, key: Key) -> Params:
        return self.knowing(None)

    def knowing(self, domain: Domain) -> Params:
        """The parameters of the Bayes rule that is told the domain."""
        return cast(Linear, self.task).prior(domain)

    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        return jnp.sum(x_query * self._means(params, prompt)[-1], axis=-1, keepdims=True)

    def prequential(self, params: Params, prompt: Prompt) -> Outputs:
        x = prompt.zero_padded().x
        return jnp.sum(x * self._means(params, prompt)[:-1], axis=-1, keepdims=True)

    def _means(self, prior: Gaussian, prompt: Prompt) -> Float[Array, "N+1 D"]:
        x, y, _ = prompt.zero_padded()
        return posterior_means(prior, x, y[:, 0], max(self.task.noise**2, _LEAST_VARIANCE))
