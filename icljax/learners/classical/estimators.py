"""Classic estimators with a closed form, fitted afresh to each prompt."""

import abc

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from icljax.core import FieldError, Learner, Prompt, kind_of, register
from icljax.core.limits import Size
from icljax.core.shapes import Answers, Inputs, Outputs, Params, Queries
from icljax.tasks.wrappers import nested


def require_classes(learner: Learner) -> None:
    """Raises `FieldError` unless the learner's task is classification."""
    if not learner.task.target.categorical:
        raise FieldError(
            "kind",
            f"{kind_of(type(learner))!r} needs classes, and {kind_of(type(learner.task))!r} is "
            "regression. Use a task such as 'prototype', or another learner.",
        )


class Estimator(Learner):
    """A learner that is never trained, and that ignores the order of the examples."""

    reads_tokens = reads_missing = False
    trainable = False
    order_invariant = True

    def candidates(self) -> list[Params]:
        """Parameters to choose among on validation prompts; none if there is nothing to tune."""
        return []


class LinearFit(Estimator):
    """A rule that is linear in some features, and finds its fit at every context length at once."""

    def features(self, x: Inputs) -> Float[Array, "N F"]:
        """What the fit is linear in."""
        return x

    @abc.abstractmethod
    def running_weights(self, params: Params, prompt: Prompt) -> Float[Array, "N+1 F E"]:
        """The weights after 0 to N examples. The prompt is padded with zeros."""

    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        weights = self.running_weights(params, prompt.zero_padded())[-1]
        return jnp.sum(self.features(x_query)[..., None] * weights, axis=1)

    def prequential(self, params: Params, prompt: Prompt) -> Outputs:
        prompt = prompt.zero_padded()
        weights = self.running_weights(params, prompt)[:-1]
        return jnp.sum(self.features(prompt.x)[..., None] * weights, axis=1)


@register("zero")
class Zero(Estimator):
    """Always zero. Relative errors are relative to this."""

    reads_missing = True

    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        return jnp.zeros((len(x_query), self.task.target.outputs))


@register("mean")
class Mean(Estimator):
    """The mean of the labels so far."""

    reads_missing = True

    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        mean = prompt.zero_padded().y.sum(axis=0) / jnp.maximum(prompt.n, 1)
        return jnp.tile(mean, (len(x_query), 1))


@register("copy_last")
class CopyLast(Estimator):
    """The newest label. It does well where a trajectory moves slowly."""

    reads_missing = True
    order_invariant = False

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
