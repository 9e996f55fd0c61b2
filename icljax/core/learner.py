"""A learner is a function g(x_query, context; params): Wu et al. 2025, equation 1."""

import abc
from collections.abc import Callable
from typing import ClassVar, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from icljax.core.densities import Density
from icljax.core.errors import FieldError, InputError
from icljax.core.nodes import Node
from icljax.core.prompt import Prompt
from icljax.core.registry import kind_of
from icljax.core.shapes import Answers, Key, Outputs, Params, Queries, Scalar
from icljax.core.task import Task

RowLosses: TypeAlias = tuple[Float[Array, "N"], Float[Array, "N"]]


class Learner(Node, abc.ABC):
    """Predicts from examples. A subclass defines `predict`, for one prompt.

    Attributes:
      task: The task that the learner is built for. It fixes shapes, loss and prior; prompts may
        come from any task of the same shapes. `check` refuses tasks that make no sense.
      reads_tokens: If false, a token task is refused.
      reads_missing: If false, a task with missing cells is refused.
      comes_trained: `init` gives pretrained weights, which an adapter leaves frozen and unstored.
      reads_text: It has a `text_tokenizer`, and an `as_predictor` that writes any task as text.
    """

    family: ClassVar[str] = "learner"
    given: ClassVar[tuple[str, ...]] = ("task",)
    reads_tokens: ClassVar[bool] = True
    reads_missing: ClassVar[bool] = True
    comes_trained: ClassVar[bool] = False
    reads_text: ClassVar[bool] = False

    task: Task

    def __post_init__(self) -> None:
        super().__post_init__()
        name = kind_of(type(self))
        if self.task.target.vocabulary and not self.reads_tokens:
            raise FieldError(
                "kind", f"{name!r} cannot read tokens. Use one such as 'icl' or 'bigram'."
            )
        if self.task.missing_cells and not self.reads_missing:
            raise FieldError(
                "kind", f"{name!r} cannot read missing cells. Use 'tabular', or task.missing=0."
            )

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

    @property
    def any_table(self) -> bool:
        """Whether `predict` takes any number of columns and classes, and NaN for a missing cell."""
        return False

    def init(self, key: Key) -> Params:
        """Parameters before any training."""
        return {}

    @abc.abstractmethod
    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        """g at each query, given the first `prompt.n` examples."""

    def distribution(self, params: Params, prompt: Prompt, x_query: Queries) -> Density:
        """The distribution of each query's label, noise included. `predict` gives its mean."""
        raise InputError(
            f"this {kind_of(type(self))!r} predicts no distribution over a real label. For "
            "regression, train an 'icl' with components=4, or a 'tabular'."
        )

    def prequential(self, params: Params, prompt: Prompt) -> Outputs:
        """Row i predicts `y[i]` from `x[i]` and the first i examples, for i below `prompt.n`."""
        prompt = prompt.zero_padded()

        def row(i: jax.Array) -> jax.Array:
            return self.predict(params, prompt.first(i), prompt.x[i][None])[0]

        return jax.vmap(row)(jnp.arange(len(prompt.x)))

    def prequential_at(self, params: Params, prompt: Prompt, rows: Int[Array, "Q"]) -> Answers:
        """Some rows of `prequential`. A learner with many outputs computes only those."""
        return self.prequential(params, prompt)[rows]

    def row_losses(self, params: Params, prompt: Prompt, key: Key) -> RowLosses:
        """The loss of predicting each row from those before it, and the row's weight.

        `key` is for learners that score only some rows, drawn at random.
        """
        y, limit = prompt.zero_padded().y, self.task.most_scored
        if prompt.scored is not None and limit is not None:
            y = jnp.where(prompt.weights[:, None] > 0, y, 0)  # An unscored label may be anything.
        if prompt.scored is None or limit is None or limit >= len(y):
            return self.task.loss(self.prequential(params, prompt), y), prompt.weights
        rows = prompt.scored_rows(limit)
        losses = self.task.loss(self.prequential_at(params, prompt, rows), y[rows])
        return jnp.zeros(len(y)).at[rows].add(jnp.where(rows >= 0, losses, 0)), prompt.weights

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

    def for_task(self, task: Task, params: Params) -> tuple["Learner", Params]:
        """The learner that reads another task's prompts. Most read them as they are."""
        return self, params

    def partition(self, params: Params) -> tuple[Params, Callable[[Params], Params]]:
        """The parameters that adaptation changes, and a function that puts them back."""
        return params, lambda tuned: tuned
