"""Attention, with softmax, L1-normalised or linear weights."""

import functools
from typing import Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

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
    """Kernels take a batch, and a user sees one prompt."""
    return layer.tap(name, x[0])[None] if layer.wants(name) else x


class Cache(NamedTuple):
    """The last keys and values of `count` tokens, in a ring, and the convolution's inputs."""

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
      mlp: Whether a feed-forward network follows.
      taps: The length of a short convolution over queries, keys and values, as in Primer (So et
        al. 2021). By default there is none.
      positions: "rotary" turns queries and keys, and "relative" adds a learned vector for each
        distance to the keys. Either works beside the model's `learned_positions`, or without.
      reach: Under relative positions, all distances from this one up share a vector.
      window: A token sees only this many: itself and those just before it.
    """

    backend: Backend = "auto"
    normaliser: Literal["softmax", "l1", "linear"] = "softmax"
    mlp: bool = True
    taps: Taps | None = None
    positions: Literal["none", "rotary", "relative"] = "none"
    reach: Size = 32
    window: Size | None = None

    @property
    def _incidental(self) -> tuple[str, ...]:
        return ("backend",)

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
    def followed_by_mlp(self) -> bool:
        return self.mlp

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
            q, k = (rotated(own, jnp.arange(tokens)) for own in (q, k))
        q, k, v = (_tap(layer, *own) for own in (("queries", q), ("keys", k), ("values", v)))
        context = None if layer.context is None else jnp.reshape(layer.context, 1)
        if self._fusable and not layer.wants("attention"):
            mixed = attention(
                q, k, v, causal=context is None, context=context, backend=self.backend
            )
        else:
            attend = functools.partial(self._explicitly, layer, context=context)
            mixed = confine_nan(attend, q, k, v, context is None, context)
        return arch.dense(arch.width, "out", residual=True)(
            _tap(layer, "heads", mixed).reshape(tokens, arch.width)
        )

    def init_state(self, architecture: Architecture, tokens: int) -> Cache:
        tokens = min(tokens, self.window or tokens)
        past = jnp.zeros((tokens, architecture.heads, architecture.width // architecture.heads))
        return Cache(
            past, past, jnp.int32(0), jnp.zeros(((self.taps or 1) - 1, 3 * architecture.width))
        )

    def step(self, layer: MixerLayer, state: Cache, x: Hidden) -> tuple[Cache, Hidden]:
        arch, (keys, values, count, recent) = layer.architecture, state
        qkv = arch.dense(3 * arch.width, "qkv")(x)
        if self.taps:
            recent, qkv = ShortConvolution(self.taps, name="short").step(recent, qkv)
        q, k, v = qkv.reshape(3, arch.heads, -1).astype(keys.dtype)
        if self.positions == "rotary":
            q, k = (rotated(own[None], count[None])[0] for own in (q, k))
        # The token's own score stands apart, so that many queries can share one cache uncopied.
        scores = jnp.hstack([jnp.einsum("hd,thd->ht", q, keys), (q * k).sum(axis=1, keepdims=True)])
        ages = jnp.append((count - 1 - jnp.arange(len(keys))) % len(keys) + 1, 0)
        if self.positions == "relative":
            scores += q @ self._distances(layer)[ages.clip(max=self.reach)].T
        seen = (ages <= count) & (ages < (self.window or jnp.inf))
        scores, scale = jnp.where(seen, scores, 0), q.shape[1] ** -0.5
        if self.normaliser == "softmax":
            weights = jax.nn.softmax(scale * scores, where=seen)
        else:
            weights = (
                l1_normalised(scores) if self.normaliser == "l1" else scale * scores / seen.sum()
            )
        mixed = jnp.einsum("ht,thd->hd", weights[:, :-1], values) + weights[:, -1:] * v
        place = count % len(keys)
        state = Cache(keys.at[place].set(k), values.at[place].set(v), count + 1, recent)
        return state, arch.dense(arch.width, "out", residual=True)(mixed.reshape(1, -1))

    def _distances(self, layer: MixerLayer) -> Float[Array, "reach+1 size"]:
        size = layer.architecture.width // layer.architecture.heads
        return layer.param("distances", nn.initializers.normal(0.02), (self.reach + 1, size))

    def _explicitly(
        self, layer: MixerLayer, q: Heads, k: Heads, v: Heads, context: Int[Array, "1"] | None
    ) -> Heads:
        """By way of the whole pattern, which the fused kernel never forms."""
        places = jnp.arange(q.shape[1])
        mask = visible(places[:, None], places, context is None, context)
        if self.window:
            mask &= places[:, None] - places < self.window
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, k)
        if self.positions == "relative":
            scores += relative_scores(q, self._distances(layer))
        scores = jnp.where(mask, scores, 0)
        if self.normaliser == "softmax":
            weights = jax.nn.softmax(scores / q.shape[3] ** 0.5, where=mask)
        elif self.normaliser == "l1":
            weights = l1_normalised(scores)
        else:
            weights = scores / (mask.sum(axis=1, keepdims=True) * q.shape[3] ** 0.5)
        return jnp.einsum("bhqk,bkhd->bqhd", _tap(layer, "attention", weights), v)
