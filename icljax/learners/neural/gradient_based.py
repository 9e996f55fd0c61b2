"""The meta-learner that takes gradient steps on the examples: Wu et al. 2025, equation 3."""

from typing import Annotated, Literal

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from icljax.core import Prompt, Range, register
from icljax.core.limits import Positive, Size
from icljax.core.shapes import Answers, Inputs, Key, Outputs, Params, Queries, Scalar
from icljax.learners.neural.episodic import Episodic
from icljax.models.mlp import MLP


@register("maml")
class MAML(Episodic):
    """h(x; θ − η Σ ∇ ℓ(h(xᵢ; θ), yᵢ)), with a learned start θ: Finn et al. 2017.

    Attributes:
      layers: Hidden layers of the ReLU network h; with none, h is affine.
      inner_rate: η. The gradient is a sum over examples, so longer contexts need a smaller one.
      inner_loss: ℓ is the task's loss, or half the squared error.
    """

    width: Size = 32
    layers: Annotated[int, Range(0, 128)] = 1
    inner_steps: Annotated[int, Range(1, 10_000)] = 3
    inner_rate: Positive = 0.01
    inner_loss: Literal["task", "squared"] = "task"

    @property
    def _network(self) -> MLP:
        return MLP(self.width, self.layers, self.task.target.outputs, parent=None)

    def init(self, key: Key) -> Params:
        return self._network.init(key, jnp.zeros(self.task.dim))

    def h(self, theta: Params, x: Inputs) -> Outputs:
        """The network that the steps adapt."""
        return jnp.asarray(self._network.apply(theta, x))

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
