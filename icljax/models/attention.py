"""Attention, with softmax, L1-normalised or linear weights."""

import functools
from typing import Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from icljax.core import FieldError, register
from icljax.core.limits import Size
from icljax.core.shapes import Hidden
from icljax.kernels import attention
from icljax.kernels.backends import Backend
from icljax.kernels.softmax_attention import Heads, confine_nan, visible
from icljax.models.mixer import Architecture, Mixer, MixerLayer, require_whole_heads
from icljax.models.positions import relative_scores, rotated
from icljax.models.short_convolution import ShortConvolution, Taps


def l1_normalised(scores: Float[Array, "... keys"]) -> Float[Array, "... keys"]:
    """Scores over the sum of their sizes, or zeros: Wu et al. 2025, equation 16."""
    total = jnp.abs(scores).sum(axis=-1, keepdims=True)
    return scores / jnp.where(total > 0, total, 1)


def _tap(layer: MixerLayer, name: str, x: Float[Array, "1 ..."]) -> Float[Array, "1 ..."]:
    """Taps a value without the batch axis that the kernels need."""
    return layer.tap(name, x[0])[None] if layer.wants(name) else x


class Cache(NamedTuple):
    """A ring buffer of keys and values after `count` tokens, and the convolution's last inputs."""

    keys: Float[Array, "tokens heads size"]
    values: Float[Array, "tokens heads size"]
    count: Int[Array, ""]  # type: ignore[assignment]
    recent: Float[Array, "taps-1 3*width"]


@register("attention")
class Attention(Mixer):
    """Multi-head attention, as in GPT-2. See `icljax.kernels.attention`.

    Attributes:
      normaliser: What turns the scores ⟨q, k⟩ into weights. "l1" divides them by the sum of their
        sizes, and "linear" by their number, as von Oswald et al. 2023 do.
      taps: The length of a short convolution over queries, keys and values, as in Primer (So et
        al. 2021). By default there is none.
      positions: "rotary" turns queries and keys, and "relative" adds a learned vector for each
        distance to the keys. Either works beside the model's `learned_positions`, or without.
      reach: Under relative positions, all distances from this one up share a vector.
      window: A token sees only this many: itself and those just before it.
    """

    backend: Backend = "auto"
    normaliser: Literal["softmax", "l1", "linear"] = "softmax"
    taps: Taps | None = None
    positions: Literal["none", "rotary", "relative"] = "none"
    reach: Size = 32
    window: Size | None = None

    _incidental = ("backend",)

    def check(self) -> None:
        if not self._fusable and self.backend not in ("auto", "xla"):
            raise FieldError(
                "backend",
                "the fused kernel is for softmax only, with no window or relative positions. "
                "Use 'auto'.",
            )

    @property
    def _fusable(self) -> bool:
        return self.normaliser == "softmax" and self.positions != "relative" and not self.window

    @property
    def reads_sets(self) -> bool:
        return not (self.taps or self.window) and self.positions == "none"

    def check_architecture(self, architecture: Architecture) -> None:
        require_whole_heads(architecture)

    def __call__(self, layer: MixerLayer, x: Hidden) -> Hidden:
        arch, tokens = layer.architecture, len(x)
        qkv = arch.dense(3 * arch.width, "qkv")(x)
        if self.taps:
            qkv = ShortConvolution(self.taps, name="short")(qkv).astype(qkv.dtype)
        q, k, v = jnp.split(qkv.reshape(1, tokens, 3 * arch.heads, -1), 3, axis=2)
        if self.positions == "rotary":
            q, k = rotated(q, jnp.arange(tokens)), rotated(k, jnp.arange(tokens))
        q, k, v = _tap(layer, "queries", q), _tap(layer, "keys", k), _tap(layer, "values", v)
        context = None if layer.context is None else jnp.reshape(layer.context, 1)
        if self._fusable and not layer.wants("attention"):
            mixed = attention(
                q, k, v, causal=context is None, context=context, backend=self.backend
            )
        else:
            attend = functools.partial(self._explicitly, layer, context=context)
            mixed = confine_nan(attend, q, k, v, context is None, context)
        heads = _tap(layer, "heads", mixed).reshape(tokens, arch.width)
        return arch.dense(arch.width, "out", residual=True)(heads)

    def init_state(self, architecture: Architecture, tokens: int) -> Cache:
        tokens = min(tokens, self.window or tokens)
        past = jnp.zeros((tokens, architecture.heads, architecture.width // architecture.heads))
        recent = jnp.zeros(((self.taps or 1) - 1, 3 * architecture.width))
        return Cache(past, past, jnp.int32(0), recent)

    def step(self, layer: MixerLayer, state: Cache, x: Hidden) -> tuple[Cache, Hidden]:
        arch, (keys, values, count, recent) = layer.architecture, state
        qkv = arch.dense(3 * arch.width, "qkv")(x)
        if self.taps:
            recent, qkv = ShortConvolution(self.taps, name="short").step(recent, qkv)
        q, k, v = qkv.reshape(3, arch.heads, -1).astype(keys.dtype)
        if self.positions == "rotary":
            q, k = (rotated(part[None], count[None])[0] for part in (q, k))
        # The token's own score stands apart, so that many queries can share one cache uncopied.
        scores = jnp.hstack([jnp.einsum("hd,thd->ht", q, keys), (q * k).sum(axis=1, keepdims=True)])
        ages = jnp.append((count - 1 - jnp.arange(len(keys))) % len(keys) + 1, 0)
        if self.positions == "relative":
            scores += q @ self._distances(layer)[ages.clip(max=self.reach)].T
        seen = (ages <= count) & (ages < (self.window or jnp.inf))
        weights = self._weights(scores, seen, q.shape[1])
        mixed = jnp.einsum("ht,thd->hd", weights[:, :-1], values) + weights[:, -1:] * v
        place = count % len(keys)
        state = Cache(keys.at[place].set(k), values.at[place].set(v), count + 1, recent)
        return state, arch.dense(arch.width, "out", residual=True)(mixed.reshape(1, -1))

    def _weights(
        self, scores: Float[Array, "... keys"], seen: Bool[Array, "... keys"], size: int
    ) -> Float[Array, "... keys"]:
        """The normaliser, over the keys that are `seen`. `size` is that of one head."""
        scores = jnp.where(seen, scores, 0)
        if self.normaliser == "softmax":
            return jax.nn.softmax(scores / size**0.5, where=seen)
        if self.normaliser == "l1":
            return l1_normalised(scores)
        return scores / (seen.sum(axis=-1, keepdims=True) * size**0.5)

    def _distances(self, layer: MixerLayer) -> Float[Array, "reach+1 size"]:
        size = layer.architecture.width // layer.architecture.heads
        return layer.param("distances", nn.initializers.normal(0.02), (self.reach + 1, size))

    def _explicitly(
        self, layer: MixerLayer, q: Heads, k: Heads, v: Heads, context: Int[Array, "1"] | None
    ) -> Heads:
        """Attention that forms the whole matrix of weights, which the fused kernel never does."""
        places = jnp.arange(q.shape[1])
        mask = visible(places[:, None], places, context is None, context)
        if self.window:
            mask &= places[:, None] - places < self.window
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, k)
        if self.positions == "relative":
            scores += relative_scores(q, self._distances(layer))
        weights = self._weights(scores, mask, q.shape[3])
        return jnp.einsum("bhqk,bkhd->bqhd", _tap(layer, "attention", weights), v)
