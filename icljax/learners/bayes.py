"""The best possible learner for linear regression."""

from typing import cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from icljax.core import FieldError, Learner, Prompt, kind_of, register
from icljax.core.shapes import Answers, Domain, Key, Outputs, Params, Queries, Scalar
from icljax.tasks import Gaussian, Linear

# Keeps a noiseless update finite once the examples have pinned w down.
_LEAST_VARIANCE = 1e-12


@register("bayes")
class Bayes(Learner):
    """The posterior mean, which minimises the expected squared error.

    Its parameters are the prior. `init` gives the prior over all domains, and `knowing` the prior
    within one.
    """

    def check(self) -> None:
        if not isinstance(self.task, Linear):
            raise FieldError(
                "kind",
                f"the Bayes rule needs a linear task's prior, and {kind_of(type(self.task))!r} "
                "has none. Choose another learner.",
            )

    @property
    def trainable(self) -> bool:
        return False

    @property
    def order_invariant(self) -> bool:
        return True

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
        """E[w | the first i examples] for every i, from one recursion."""
        x, y, _ = prompt.zero_padded()
        variance = max(self.task.noise**2, _LEAST_VARIANCE)

        def observe(state: tuple[Gaussian, Array], row: tuple[Array, Array]) -> tuple:
            belief, log_weights = state
            belief, evidence = jax.vmap(lambda g: _condition(g, *row, variance))(belief)
            log_weights = jax.nn.log_softmax(log_weights + evidence)
            return (belief, log_weights), jnp.exp(log_weights) @ belief.mean

        means: Array
        with jax.default_matmul_precision("highest"):
            _, means = jax.lax.scan(observe, (prior, jnp.zeros(len(prior.mean))), (x, y[:, 0]))
        return jnp.concatenate([prior.mean.mean(axis=0, keepdims=True), means])


def _condition(
    belief: Gaussian, x: Float[Array, "D"], y: Scalar, variance: float
) -> tuple[Gaussian, Scalar]:
    """The belief after one example, and its log-evidence up to a constant.

    This is the Kalman update in Potter's square-root form, which stays accurate in float32 as the
    covariance collapses. A row of zeros changes nothing.
    """
    projected = x @ belief.factor
    spread = projected @ projected + variance
    surprise = y - x @ belief.mean
    gain = belief.factor @ projected / spread
    factor = belief.factor - jnp.outer(gain, projected) / (1 + jnp.sqrt(variance / spread))
    evidence = -(surprise**2 / spread + jnp.log(spread)) / 2
    return Gaussian(belief.mean + gain * surprise, factor), evidence
