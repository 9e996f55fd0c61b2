"""Attention, with softmax, L1-normalised or linear weights, and rotary or relative positions."""

import functools
from typing import Annotated, Any, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from icljax.core import FieldError, Range, register
from icljax.core.limits import Positive, Size
from icljax.core.shapes import Hidden
from icljax.kernels import attention
from icljax.kernels.backends import Backend
from icljax.kernels.softmax_attention.masks import Heads, confine_nan, visible
from icljax.models.mixer import Architecture, Mixer, MixerLayer, ShortConvolution, Taps


def l1_normalised(scores: Float[Array, "... keys"]) -> Float[Array, "... keys"]:
    """Scores over the sum of their sizes, or zeros: Wu et al. 2025, equation 16."""
    total = jnp.abs(scores).sum(axis=-1, keepdims=True)
    return scores / jnp.where(total > 0, total, 1)


def rotated(
    x: Float[Array, "... T heads size"],
    positions: Int[Array, "T"],
    base: float = 10_000,
    share: float = 1.0,
) -> Float[Array, "... T heads size"]:
    """Rotary positions (Su et al. 2021). The first `share` of the coordinates turn, in pairs.

    Each in the first half of those pairs with one in the second. A last odd one stays as it is.
    """
    half = int(share * x.shape[-1]) // 2
    angles = positions[:, None, None] * base ** (-jnp.arange(half) / max(half, 1))
    first, second, rest = jnp.split(x, [half, 2 * half], -1)
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    turned = [first * cos - second * sin, second * cos + first * sin, rest]
    return jnp.concatenate(turned, axis=-1).astype(x.dtype)


def relative_scores(
    q: Float[Array, "B T heads size"], table: Float[Array, "distances size"]
) -> Float[Array, "B heads T T"]:
    """⟨qᵢ, table[i − j]⟩ for j ≤ i (Shaw et al. 2018). Farther tokens share the last row.

    Each query is scored against every distance once. Reading those scores with rows one shorter
    then shifts each into place (Huang et al. 2019), which spares a gather and its slow gradient.
    """
    batch, tokens, heads, _ = q.shape
    distances = jnp.arange(tokens - 1, -2, -1).clip(0, len(table) - 1)
    scores = jnp.einsum("bqhd,td->bhqt", q, table[distances].astype(q.dtype))
    flat = scores.reshape(batch, heads, -1)[..., tokens - 1 : tokens - 1 + tokens**2]
    return flat.reshape(batch, heads, tokens, tokens)


def _tap(layer: MixerLayer, name: str, x: Float[Array, "1 ..."]) -> Float[Array, "1 ..."]:
    """Taps a value without the batch axis that the kernels need."""
    return layer.tap(name, x[0])[None] if layer.wants(name) else x


class Cache(NamedTuple):
    """A ring buffer of keys and values after `count` tokens, and the convolution's last inputs."""

    keys: Float[Array, "tokens heads size"]
    values: Float[Array, "tokens heads size"]
    count: Int[Array, ""]  # type: ignore[assignment]
    recent: Float[Array, "taps-1 3*width"]


class Branches(NamedTuple):
    """Keys and values with room for T tokens of a tree, and the C tokens that are read next.

    Attributes:
      slots: Where each of those goes. One past the end marks padding.
      visible: Which slots each of them sees, its own included.
    """

    keys: Float[Array, "heads T size"]
    values: Float[Array, "heads T size"]
    positions: Int[Array, "C"]
    slots: Int[Array, "C"]
    visible: Bool[Array, "C T"]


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
      key_heads: Groups of heads share keys and values, of which there are this many.
      rotary_base: About the longest period of rotary positions, in radians.
      rotary_share: The share of each head's coordinates that they turn.
    """

    backend: Backend = "auto"
    normaliser: Literal["softmax", "l1", "linear"] = "softmax"
    taps: Taps | None = None
    positions: Literal["none", "rotary", "relative"] = "none"
    reach: Size = 32
    window: Size | None = None
    key_heads: Size | None = None
    rotary_base: Positive = 10_000.0
    rotary_share: Annotated[float, Range(0, 1)] = 1.0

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
        architecture.require_whole_heads()
        if architecture.heads % (self.key_heads or 1):
            raise FieldError("heads", f"must be a multiple of key_heads, {self.key_heads}.")

    def _features(self, arch: Architecture) -> int:
        """Of a token's queries, keys and values together."""
        return arch.width // arch.heads * (arch.heads + 2 * (self.key_heads or arch.heads))

    def _split(
        self, arch: Architecture, qkv: Array, positions: Array
    ) -> tuple[Heads, Heads, Heads]:
        """The queries, keys and values of some tokens, with a batch axis of one."""
        heads = qkv.reshape(1, len(qkv), -1, arch.width // arch.heads)
        q, k, v = jnp.split(heads, [arch.heads, arch.heads + (self.key_heads or arch.heads)], 2)
        if self.positions == "rotary":
            q, k = (rotated(a, positions, self.rotary_base, self.rotary_share) for a in (q, k))
        return q, k, v

    def _for_each_head(self, arch: Architecture, shared: Array) -> Array:
        """Keys or values `[..., key heads, size]`, repeated for the heads that share them."""
        return jnp.repeat(shared, arch.heads // self.key_heads, -2) if self.key_heads else shared

    def __call__(self, layer: MixerLayer, x: Hidden) -> Hidden:
        arch, tokens = layer.architecture, len(x)
        qkv = arch.dense(self._features(arch), "qkv")(x)
        if self.taps:
            qkv = ShortConvolution(self.taps, name="short")(qkv).astype(qkv.dtype)
        q, k, v = self._split(arch, qkv, jnp.arange(tokens))
        q, k, v = _tap(layer, "queries", q), _tap(layer, "keys", k), _tap(layer, "values", v)
        k, v = self._for_each_head(arch, k), self._for_each_head(arch, v)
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
        past = jnp.zeros(
            (tokens, self.key_heads or architecture.heads, architecture.width // architecture.heads)
        )
        recent = jnp.zeros(((self.taps or 1) - 1, self._features(architecture)))
        return Cache(past, past, jnp.int32(0), recent)

    def step(self, layer: MixerLayer, state: Any, x: Hidden) -> tuple[Any, Hidden]:
        if isinstance(state, Branches):
            return self._grow(layer, state, x)
        arch, (keys, values, count, recent) = layer.architecture, state
        qkv = arch.dense(self._features(arch), "qkv")(x)
        if self.taps:
            recent, qkv = ShortConvolution(self.taps, name="short").step(recent, qkv)
        q, k, v = (a[0, 0] for a in self._split(arch, qkv.astype(keys.dtype), count[None]))
        place = count % len(keys)
        state = Cache(keys.at[place].set(k), values.at[place].set(v), count + 1, recent)
        keys, values, k, v = (self._for_each_head(arch, a) for a in (keys, values, k, v))
        # The token's own score stands apart, so that many queries can share one cache uncopied.
        scores = jnp.hstack([jnp.einsum("hd,thd->ht", q, keys), (q * k).sum(axis=1, keepdims=True)])
        ages = jnp.append((count - 1 - jnp.arange(len(keys))) % len(keys) + 1, 0)
        if self.positions == "relative":
            scores += q @ self._distances(layer)[ages.clip(max=self.reach)].T
        seen = (ages <= count) & (ages < (self.window or jnp.inf))
        weights = self._weights(scores, seen, q.shape[1])
        mixed = jnp.einsum("ht,thd->hd", weights[:, :-1], values) + weights[:, -1:] * v
        return state, arch.dense(arch.width, "out", residual=True)(mixed.reshape(1, -1))

    def _grow(self, layer: MixerLayer, tree: Branches, x: Hidden) -> tuple[Branches, Hidden]:
        """Reads further tokens of a tree, for a pretrained model. All of them see any prefix."""
        arch, prefix = layer.architecture, layer.get_variable("prefix", "tokens", x[:0])
        count, qkv = len(prefix), arch.dense(self._features(arch), "qkv")(jnp.vstack([prefix, x]))
        q, k, v = self._split(arch, qkv, jnp.append(jnp.arange(-count, 0), tree.positions))

        def kept(name: str, old: Array, new: Heads) -> tuple[Array, Array]:
            new = _tap(layer, name, new)[0].swapaxes(0, 1).astype(old.dtype)
            cache = old.at[:, tree.slots].set(new[:, count:], mode="drop")
            return cache, jnp.hstack([new[:, :count], cache])

        (keys, k), (values, v) = kept("keys", tree.keys, k), kept("values", tree.values, v)
        q = _tap(layer, "queries", q)[0, count:].swapaxes(0, 1)
        scores = (q.reshape(len(k), -1, q.shape[2]) @ k.mT).reshape(arch.heads, len(x), -1)
        seen = jnp.pad(tree.visible, ((0, 0), (count, 0)), constant_values=True)
        weights = self._tapped(layer, self._weights(scores, seen, q.shape[2])[None], seen)
        mixed = (weights.reshape(len(v), -1, v.shape[1]) @ v).reshape(q.shape).swapaxes(0, 1)
        heads = layer.tap("heads", mixed).reshape(len(x), arch.width)
        output = arch.dense(arch.width, "out", residual=True)(heads)
        return tree._replace(keys=keys, values=values), output

    def _tapped(self, layer: MixerLayer, weights: Array, seen: Array) -> Array:
        """No softmax weight that is seen rounds to zero, so a patch can tell which those are."""
        if layer.wants("attention") and self.normaliser == "softmax":
            weights = jnp.where(seen & (weights == 0), 1e-30, weights)
        return _tap(layer, "attention", weights)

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
        return jnp.einsum("bhqk,bkhd->bqhd", self._tapped(layer, weights, mask), v)
