"""A learner is a function g(x_query, context; params): Wu et al. 2025, equation 1."""

import abc
from collections.abc import Callable
from typing import ClassVar, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from icljax.core.nodes import Node
from icljax.core.prompt import Prompt
from icljax.core.shapes import Answers, Key, Outputs, Params, Queries, Scalar
from icljax.core.task import Task

RowLosses: TypeAlias = tuple[Float[Array, "N"], Float[Array, "N"]]


class Learner(Node, abc.ABC):
    """Predicts from examples. A subclass defines `predict`, for one prompt.

    Attributes:
      task: The task that the learner is built for. It fixes shapes, loss and prior; prompts may
        come from any task of the same shapes. `check` refuses tasks that make no sense.
    """

    family: ClassVar[str] = "learner"
    given: ClassVar[tuple[str, ...]] = ("task",)

    task: Task

    @property
    def trainable(self) -> bool:
        """Whether gradient descent should change the parameters; by default, if there are any."""
        return bool(jax.tree.leaves(jax.eval_shape(self.init, jax.random.key(0))))

    @property
    def order_invariant(self) -> bool:
        """Whether the order of the examples has no effect. `icljax.check` tests this claim."""
        return False

    @property
    def max_context(self) -> int | None:
        """The most examples that `predict` takes, if there is a limit."""
        return None

    @property
    def shares_context(self) -> bool:
        """Whether one more query adds little to the cost of `predict`, so callers may pass many."""
        return False

    def init(self, key: Key) -> Params:
        """Parameters before any training."""
        return {}

    @abc.abstractmethod
    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        """g at each query, given the first `prompt.n` examples."""

    def prequential(self, params: Params, prompt: Prompt) -> Outputs:
        """Row i predicts `y[i]` from `x[i]` and the first i examples, for i below `prompt.n`."""
        prompt = prompt.zero_padded()

        def row(i: jax.Array) -> jax.Array:
            return self.predict(params, prompt.first(i), prompt.x[i][None])[0]

        return jax.vmap(row)(jnp.arange(len(prompt.x)))

    def row_losses(self, params: Params, prompt: Prompt, key: Key) -> RowLosses:
        """The loss of predicting each row from those before it, and the row's weight.

        `key` is for learners that score only some rows, drawn at random.
        """
        losses = self.task.loss(self.prequential(params, prompt), prompt.zero_padded().y)
        return losses, prompt.weights

    def loss(self, params: Params, prompt: Prompt, key: Key) -> Scalar:
        """The weighted mean of `row_losses`: Wu et al. 2025, equation 13.

        Every objective trains through this. It weighs the rows by setting `prompt.scored`.
        """
        losses, weights = self.row_losses(params, prompt, key)
        total = weights.sum()
        return jnp.sum(weights * losses, where=weights > 0) / jnp.where(total > 0, total, 1)

    def unwrapped(self, params: Params) -> tuple["Learner", Params]:
        """The learner that computes this one's answers, such as a model under its adapter."""
        return self, params

    def partition(self, params: Params) -> tuple[Params, Callable[[Params], Params]]:
        """The parameters that adaptation changes, and a function that puts them back."""
        return params, lambda tuned: tuned
