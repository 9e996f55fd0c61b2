"""The in-context learner: a sequence model that reads the examples as tokens."""

from typing import Annotated, Literal

import jax
import jax.numpy as jnp

from icljax.core import FieldError, InputError, Learner, Prompt, Range, register
from icljax.core.limits import Size
from icljax.core.shapes import Answers, Inputs, Key, Outputs, Params, Queries
from icljax.models import Architecture, Attention, Backbone, Mixer
from icljax.models.encodings import ENCODINGS


@register("icl")
class InContext(Learner):
    """g(x_query, context) is a causal sequence model's output: Wu et al. 2025, equation 2.

    Attributes:
      mixers: Cycled over the layers.
      positions: The most rows of a prompt, the query included; by default, the task's `points`.
      initializer: "fan_in", or GPT-2's deviation of 0.02, which suits wide models.
      dtype: The precision of matrix products.
    """

    width: Size = 64
    heads: Size = 4
    layers: Annotated[int, Range(1, 128)] = 3
    mixers: tuple[Mixer, ...] = (Attention(),)
    encoding: Literal["interleaved", "packed"] = "packed"
    positions: Size | None = None
    learned_positions: bool = True
    initializer: Literal["fan_in", "gpt2"] = "fan_in"
    dtype: Literal["float32", "bfloat16"] = "float32"

    def check(self) -> None:
        if self.task.points > self._rows:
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
    def max_context(self) -> int:
        return self._rows - 1

    @property
    def backbone(self) -> Backbone:
        """The Flax module; `params` are its variables."""
        architecture = Architecture(
            width=self.width,
            heads=self.heads,
            layers=self.layers,
            tokens=self._rows * ENCODINGS[self.encoding].stride,
            init=self.initializer,
            dtype=self.dtype,
        )
        return Backbone(
            self.mixers, architecture, self.task.outputs, self.learned_positions, parent=None
        )

    def init(self, key: Key) -> Params:
        x, y = jnp.zeros((1, self.task.dim)), jnp.zeros((1, self.task.outputs))
        return self.backbone.init(key, ENCODINGS[self.encoding].tokenize(x, y))

    def prequential(self, params: Params, prompt: Prompt) -> Outputs:
        self._check_shapes(prompt, prompt.x)
        x, y, _ = prompt.zero_padded()
        return self._read(params, x, y)

    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        self._check_shapes(prompt, x_query)
        n = prompt.n
        if not isinstance(n, jax.core.Tracer) and n > self.max_context:
            raise InputError(self._too_long(f"{n} examples and a query"))
        x, y = (jnp.pad(a, ((0, 1), (0, 0)))[: self._rows] for a in prompt.zero_padded()[:2])
        answers = jax.vmap(lambda query: self._read(params, x.at[n].set(query), y)[n])(x_query)
        # A traced n cannot raise. NaN is better than the answer at another position.
        return jnp.where(n > self.max_context, jnp.nan, answers)

    def _read(self, params: Params, x: Inputs, y: Outputs) -> Outputs:
        tokenize, stride = ENCODINGS[self.encoding]
        return jnp.asarray(self.backbone.apply(params, tokenize(x, y)))[::stride]

    def _check_shapes(self, prompt: Prompt, x_query: Queries) -> None:
        dim, outputs, rows = self.task.dim, self.task.outputs, len(prompt.x)
        shapes = (prompt.x.shape, prompt.y.shape, x_query.shape)
        if shapes != ((rows, dim), (rows, outputs), (len(x_query), dim)):
            raise InputError(
                f"x, y and x_query must be [N, {dim}], [N, {outputs}] and [Q, {dim}], not "
                f"{shapes}. Use jax.vmap for a batch of prompts."
            )
        if rows > self._rows:
            raise InputError(self._too_long(f"{rows} rows"))

    def _too_long(self, what: str) -> str:
        return (
            f"{what} do not fit the model's {self._rows} positions. "
            "Shorten the prompt, or train with a larger model.positions."
        )
