"""The in-context learner: a sequence model that reads the examples as tokens."""

from typing import Annotated, Literal

import jax
import jax.numpy as jnp

from icljax.core import FieldError, InputError, Learner, Prompt, Range, kind_of, register
from icljax.core.limits import Size
from icljax.core.shapes import Answers, Inputs, Key, Outputs, Params, Queries, Scalar
from icljax.learners.episodic import split_loss
from icljax.models import Architecture, Attention, Backbone, Mixer
from icljax.models.encodings import ENCODINGS, as_set


@register("icl")
class InContext(Learner):
    """g(x_query, context) is a sequence model's output: Wu et al. 2025, equation 2.

    Attributes:
      mixers: Cycled over the layers.
      encoding: "interleaved" and "packed" are causal. Under "set", examples attend to each other
        and a query to them and itself. It has no positions, so order and length are free.
      positions: The most rows of a prompt, the query included; by default, the task's `points`.
      initializer: "fan_in", or GPT-2's deviation of 0.02, which suits wide models.
      dtype: The precision of matrix products.
    """

    width: Size = 64
    heads: Size = 4
    layers: Annotated[int, Range(1, 128)] = 3
    mixers: tuple[Mixer, ...] = (Attention(),)
    encoding: Literal["interleaved", "packed", "set"] = "packed"
    positions: Size | None = None
    learned_positions: bool = True
    initializer: Literal["fan_in", "gpt2"] = "fan_in"
    dtype: Literal["float32", "bfloat16"] = "float32"

    def check(self) -> None:
        if self._as_set and (others := [m for m in self.mixers if not m.reads_sets]):
            raise FieldError(
                "encoding",
                f"'set' has no order, and {kind_of(type(others[0]))!r} reads tokens in order. "
                "Use attention with no taps, or the 'packed' encoding.",
            )
        if self.task.points > self._rows and not self._as_set:
            raise FieldError(
                "positions",
                f"the task's prompts have {self.task.points} points, but the model has only "
                f"{self._rows} positions. Raise it, or lower task.points.",
            )
        for mixer in self.mixers:
            mixer.check_architecture(self.backbone.architecture)

    @property
    def _rows(self) -> int:
        return self.positions or self.task.points

    @property
    def trainable(self) -> bool:
        return True

    @property
    def _as_set(self) -> bool:
        return self.encoding == "set"

    @property
    def order_invariant(self) -> bool:
        return self._as_set

    @property
    def max_context(self) -> int | None:
        return None if self._as_set else self._rows - 1

    @property
    def backbone(self) -> Backbone:
        """The Flax module; `params` are its variables."""
        architecture = Architecture(
            width=self.width,
            heads=self.heads,
            layers=self.layers,
            tokens=self._rows * (1 if self._as_set else ENCODINGS[self.encoding].stride),
            init=self.initializer,
            dtype=self.dtype,
        )
        positions = self.learned_positions and not self._as_set
        return Backbone(self.mixers, architecture, self.task.outputs, positions, parent=None)

    def init(self, key: Key) -> Params:
        x, y = jnp.zeros((1, self.task.dim)), jnp.zeros((1, self.task.outputs))
        if self._as_set:
            return self.backbone.init(key, as_set(x, y, 0), 0)
        return self.backbone.init(key, ENCODINGS[self.encoding].tokenize(x, y))

    def prequential(self, params: Params, prompt: Prompt) -> Outputs:
        self._check_shapes(prompt, prompt.x)
        if self._as_set:
            return super().prequential(params, prompt)
        x, y, _ = prompt.zero_padded()
        return self._read(params, x, y)

    def loss(self, params: Params, prompt: Prompt, key: Key) -> Scalar:
        if self._as_set:
            return split_loss(self.task, lambda part: self._read_set(params, part), prompt, key)
        return super().loss(params, prompt, key)

    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        self._check_shapes(prompt, x_query)
        n = prompt.n
        if self._as_set:
            x, y, _ = prompt.zero_padded()
            both = Prompt(jnp.vstack([x, x_query]), jnp.pad(y, ((0, len(x_query)), (0, 0))), n)
            return self._read_set(params, both)[len(x) :]
        if not isinstance(n, jax.core.Tracer) and n >= self._rows:
            raise InputError(self._too_long(f"{n} examples and a query"))
        x, y = (jnp.pad(a, ((0, 1), (0, 0)))[: self._rows] for a in prompt.zero_padded()[:2])
        answers = jax.vmap(lambda query: self._read(params, x.at[n].set(query), y)[n])(x_query)
        # A traced n cannot raise. NaN is better than the answer at another position.
        return jnp.where(n >= self._rows, jnp.nan, answers)

    def _read(self, params: Params, x: Inputs, y: Outputs) -> Outputs:
        tokenize, stride = ENCODINGS[self.encoding]
        return jnp.asarray(self.backbone.clone(stride=stride).apply(params, tokenize(x, y)))

    def _read_set(self, params: Params, prompt: Prompt) -> Outputs:
        """The answer at every row, given the first n."""
        return jnp.asarray(self.backbone.apply(params, as_set(*prompt), prompt.n))

    def _check_shapes(self, prompt: Prompt, x_query: Queries) -> None:
        dim, outputs, rows = self.task.dim, self.task.outputs, len(prompt.x)
        shapes = (prompt.x.shape, prompt.y.shape, x_query.shape)
        if shapes != ((rows, dim), (rows, outputs), (len(x_query), dim)):
            raise InputError(
                f"x, y and x_query must be [N, {dim}], [N, {outputs}] and [Q, {dim}], not "
                f"{shapes}. Use jax.vmap for a batch of prompts."
            )
        if rows > self._rows and not self._as_set:
            raise InputError(self._too_long(f"{rows} rows"))

    def _too_long(self, what: str) -> str:
        return (
            f"{what} do not fit the model's {self._rows} positions. "
            "Shorten the prompt, or train with a larger model.positions."
        )
