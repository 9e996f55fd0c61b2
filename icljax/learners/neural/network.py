"""A neural network fitted to each prompt by gradient descent: Garg et al. 2022, section 5."""

import jax
import jax.numpy as jnp
import optax

from icljax.core import Prompt, register
from icljax.core.limits import Positive, Size, Steps
from icljax.core.shapes import Answers, Key, Params, Queries, Scalar
from icljax.learners.classical.estimators import Estimator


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
