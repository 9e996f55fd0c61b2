"""Classic estimators with a closed form, fitted afresh to each prompt."""

import jax
import jax.numpy as jnp

from icljax.core import Learner, Prompt, register
from icljax.core.limits import Size
from icljax.core.shapes import Answers, Params, Queries
from icljax.tasks.wrappers import nested


class Estimator(Learner):
    """A learner that is never trained, and that ignores the order of the examples."""

    @property
    def trainable(self) -> bool:
        return False

    @property
    def order_invariant(self) -> bool:
        return True

    def candidates(self) -> list[Params]:
        """Parameters to choose among on validation prompts; none if there is nothing to tune."""
        return []


@register("zero")
class Zero(Estimator):
    """Always zero. Relative errors are relative to this."""

    _reads_missing = True

    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        return jnp.zeros((len(x_query), self.task.outputs))


@register("mean")
class Mean(Estimator):
    """The mean of the labels so far."""

    _reads_missing = True

    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        mean = prompt.zero_padded().y.sum(axis=0) / jnp.maximum(prompt.n, 1)
        return jnp.tile(mean, (len(x_query), 1))


@register("copy_last")
class CopyLast(Estimator):
    """The newest label. It does well where a trajectory moves slowly."""

    @property
    def order_invariant(self) -> bool:
        return False

    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        return jnp.tile(prompt.zero_padded().y[jnp.maximum(prompt.n - 1, 0)], (len(x_query), 1))


@register("averaging")
class Averaging(Estimator):
    """⟨w, x⟩ with w = mean(xᵢ yᵢ) / Var x, one gradient step from zero: Garg et al. 2022."""

    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        x, y, n = prompt.zero_padded()
        variance = getattr(nested(self.task)[-1], "input_variance", 1.0)
        with jax.default_matmul_precision("highest"):
            return x_query @ (x.T @ y) / (variance * jnp.maximum(n, 1))


@register("nearest_neighbours")
class NearestNeighbours(Estimator):
    """The mean label of the `neighbours` nearest examples, or of all if there are fewer."""

    neighbours: Size = 3

    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        x, y, n = prompt.zero_padded()
        distances = jnp.sum((x_query[:, None] - x) ** 2, axis=-1)
        closeness = jnp.where(prompt.mask, -distances, -jnp.inf)
        nearest = jax.lax.top_k(closeness, min(self.neighbours, len(x)))[1]
        return y[nearest].sum(axis=1) / jnp.clip(n, 1, self.neighbours)
