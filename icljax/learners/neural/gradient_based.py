"""Gradient steps on the examples: Wu et al. 2025, equation 3, and Garg et al. 2022, section 5."""

from typing import Annotated, Literal

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from icljax.core import Prompt, Range, register
from icljax.core.limits import Positive, Size, Steps
from icljax.core.shapes import Answers, Inputs, Key, Outputs, Params, Queries, Scalar
from icljax.learners.classical.estimators import Estimator
from icljax.learners.neural.episodic import WithNetworks


@register("maml")
class MAML(WithNetworks):
    """h(x; θ − η Σ ∇ ℓ(h(xᵢ; θ), yᵢ)), with a learned start θ: Finn et al. 2017.

    Attributes:
      layers: Hidden layers of the ReLU network h; with none, h is affine.
      inner_rate: η. The gradient is a sum over examples, so longer contexts need a smaller one.
      inner_loss: ℓ is the task's loss, or half the squared error.
    """

    layers: Annotated[int, Range(0, 128)] = 1
    inner_steps: Annotated[int, Range(1, 10_000)] = 3
    inner_rate: Positive = 0.01
    inner_loss: Literal["task", "squared"] = "task"

    def init(self, key: Key) -> Params:
        return self._network(self.task.target.outputs).init(key, jnp.zeros(self.task.dim))

    def h(self, theta: Params, x: Inputs) -> Outputs:
        """The network that the steps adapt."""
        return jnp.asarray(self._network(self.task.target.outputs).apply(theta, x))

    def inner_losses(self, theta: Params, x: Inputs, y: Outputs) -> Float[Array, "N"]:
        """ℓ at each example."""
        if self.inner_loss == "squared":
            return jnp.sum((self.h(theta, x) - y) ** 2, axis=1) / 2
        return self.task.loss(self.h(theta, x), y)

    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        x, y, _ = prompt.zero_padded()

        def total_loss(theta: Params) -> Scalar:
            return jnp.sum(self.inner_losses(theta, x, y), where=prompt.mask)

        def step(_: int, theta: Params) -> Params:
            return optax.tree.add_scale(theta, -self.inner_rate, jax.grad(total_loss)(theta))

        return self.h(jax.lax.fori_loop(0, self.inner_steps, step, params), x_query)


@register("network")
class Network(Estimator):
    """One ReLU layer, fitted by full-batch Adam. The parameters are where each fit starts."""

    hidden: Size = 100
    steps: Steps = 500
    learning_rate: Positive = 5e-3

    def init(self, key: Key) -> Params:
        def layer(key: Key, inputs: int, outputs: int) -> Params:
            weights = jax.random.uniform(key, (inputs, outputs), minval=-1, maxval=1)
            return weights / inputs**0.5, jnp.zeros(outputs)

        first, second = jax.random.split(key)
        dim, outputs = self.task.dim, self.task.target.outputs
        return layer(first, dim, self.hidden), layer(second, self.hidden, outputs)

    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        x, y, n = prompt.zero_padded()
        adam = optax.adam(self.learning_rate)

        def loss(weights: Params) -> Scalar:
            errors = optax.l2_loss(_forward(weights, x), y)
            return jnp.sum(errors, where=prompt.mask[:, None]) / jnp.maximum(n, 1)

        def descend(_: int, state: tuple[Params, optax.OptState]) -> tuple[Params, optax.OptState]:
            weights, moments = state
            updates, moments = adam.update(jax.grad(loss)(weights), moments)
            return optax.apply_updates(weights, updates), moments

        fitted, _ = jax.lax.fori_loop(0, self.steps, descend, (params, adam.init(params)))
        return _forward(fitted, x_query)


def _forward(weights: Params, x: Queries) -> Answers:
    (first, first_bias), (second, second_bias) = weights
    with jax.default_matmul_precision("highest"):
        return jax.nn.relu(x @ first + first_bias) @ second + second_bias
