"""How examples become tokens."""

import abc
from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from icljax.core import Node, Prompt, register

Tokens = Float[Array, "T features"]


class Encoding(Node, abc.ABC):
    """Turns a prompt's rows into tokens. A subclass defines `tokens`.

    Each row takes `stride` tokens, and its prediction is read at the first of them. Under a causal
    encoding, that token and all before it must not hold the row's own label.

    Attributes:
      stride: Tokens for each row.
      causal: If false, the tokens of the first `prompt.n` rows are a set. Each token sees those
        and itself, and the later rows are queries, whose labels must stay hidden.
    """

    family: ClassVar[str] = "encoding"
    stride: ClassVar[int] = 1
    causal: ClassVar[bool] = True

    @abc.abstractmethod
    def tokens(self, prompt: Prompt) -> Tokens:
        """`stride` tokens for each row of `prompt.x`."""


@register("interleaved")
class Interleaved(Encoding):
    """x₁, y₁, x₂, y₂, …, zero-padded to one size: Garg et al. 2022."""

    stride = 2

    def tokens(self, prompt: Prompt) -> Float[Array, "2*N features"]:
        x, y, _ = prompt
        size = max(x.shape[1], y.shape[1])
        pair = [jnp.pad(part, ((0, 0), (0, size - part.shape[1]))) for part in (x, y)]
        return jnp.stack(pair, axis=1).reshape(2 * len(x), size)


@register("packed")
class Packed(Encoding):
    """One token for each example, [xᵢ | xᵢ₋₁ | yᵢ₋₁]: half the tokens, and each y beside its x."""

    def tokens(self, prompt: Prompt) -> Float[Array, "N 2*D+E"]:
        x, y, _ = prompt
        previous = jnp.pad(jnp.concatenate([x, y], axis=1)[:-1], ((1, 0), (0, 0)))
        return jnp.concatenate([x, previous], axis=1)


@register("set")
class AsSet(Encoding):
    """[x | y | 0] for the examples, then [x | 0 | 1] for queries: Wu et al. 2025, equation 9."""

    causal = False

    def tokens(self, prompt: Prompt) -> Float[Array, "N D+E+1"]:
        query = ~prompt.mask[:, None]
        return jnp.concatenate([prompt.x, jnp.where(query, 0, prompt.y), query], axis=1)


@register("ids")
class Ids(Encoding):
    """A token task's ids, which the model embeds. Its targets are never read."""

    def tokens(self, prompt: Prompt) -> Int[Array, "N 1"]:
        return prompt.x
