"""Mixers whose state is a matrix S of keys × values in each head, and whose output is Sᵀq."""

import abc
from typing import Annotated, Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from icljax.core import Range, register
from icljax.core.limits import Positive, Size
from icljax.core.shapes import Hidden, Key
from icljax.kernels import delta_rule, linear_attention
from icljax.kernels.matrix_state.operation import Write, next_state
from icljax.models.mamba import step_bias
from icljax.models.mixer import Architecture, Mixer, MixerLayer, ShortConvolution, Taps

Heads = Float[Array, "T heads size"]
Expansion = Annotated[int, Range(1, 64)]
Update = tuple[Heads, Write]  # The queries, and each token's change to the state.
State = tuple[Float[Array, "taps-1 features"], Float[Array, "heads K V"]]

_TAPS = ("keys", "values", "step_sizes", "log_decay")


class Recurrent(Mixer):
    """Projects tokens to queries, keys and values, runs a recurrence, and projects back.

    A subclass says in `write` how a token changes the state.

    Attributes:
      key_size: K, in each head. By default, `width / heads`.
      expansion: The size of all heads' values together, as a multiple of `width`.
      taps: The length of the short convolution before the recurrence; None for no convolution.
    """

    key_size: Annotated[int, Range(1, 1024)] | None = None
    expansion: Expansion = 1
    taps: Taps | None = 4

    def check_architecture(self, architecture: Architecture) -> None:
        architecture.require_whole_heads()

    @abc.abstractmethod
    def write(self, layer: MixerLayer, x: Hidden, q: Heads, k: Heads, v: Heads) -> Update:
        """The queries, and each token's change to the state."""

    def read(self, layer: MixerLayer, x: Hidden, out: Heads, v: Heads) -> Heads:
        """What goes on to the output projection. By default, a gated RMS norm of each head."""
        return nn.RMSNorm(name="norm")(out) * _gate(layer, x, out)

    def _key_heads(self, architecture: Architecture) -> int:
        return architecture.heads

    def _sizes(self, arch: Architecture) -> tuple[int, int, int]:
        """K, V, and the features of all queries, keys and values."""
        keys, values = self.key_size or arch.width // arch.heads, self.expansion * arch.width
        return keys, values // arch.heads, 2 * self._key_heads(arch) * keys + values

    def _project(self, layer: MixerLayer, x: Hidden) -> Array:
        return layer.architecture.dense(self._sizes(layer.architecture)[2], "qkv", bias=False)(x)

    def _split(self, arch: Architecture, qkv: Array) -> tuple[Heads, Heads, Heads]:
        size, tokens = self._sizes(arch)[0], len(qkv)
        cut = self._key_heads(arch) * size
        *pair, v = jnp.split(nn.silu(qkv), [cut, 2 * cut], axis=1)
        shape = (tokens, arch.heads, size)
        q, k = (jnp.broadcast_to(a.reshape(tokens, -1, size), shape) for a in pair)
        return q, k, v.reshape(tokens, arch.heads, -1)

    def _output(self, layer: MixerLayer, x: Hidden, out: Heads, v: Heads) -> Hidden:
        arch, heads = layer.architecture, self.read(layer, x, out, v)
        return arch.dense(arch.width, "out", residual=True, bias=False)(heads.reshape(len(x), -1))

    def __call__(self, layer: MixerLayer, x: Hidden) -> Hidden:
        qkv = self._project(layer, x)
        if self.taps:
            qkv = ShortConvolution(self.taps, name="short")(qkv)
        q, k, v = self._split(layer.architecture, qkv)
        q, write = self.write(layer, x, q, k, v)
        q = layer.tap("queries", q)
        write = Write._make(
            a if a is None else layer.tap(name, a) for name, a in zip(_TAPS, write, strict=True)
        )
        if layer.wants("state"):
            start = jnp.zeros((*q.shape[1:], v.shape[2]), jnp.result_type(x, q))
            states = layer.tap_recurrence("state", next_state, start, write)
            out = jnp.einsum("thkv,thk->thv", states, q)
        else:
            out = _in_chunks(*jax.tree.map(lambda a: a[None], (q, write)))[0]
        return self._output(layer, x, layer.tap("heads", out), v)

    def init_state(self, architecture: Architecture, tokens: int) -> State:
        keys, values, features = self._sizes(architecture)
        recent = jnp.zeros(((self.taps or 1) - 1, features))
        return recent, jnp.zeros((architecture.heads, keys, values))

    def step(self, layer: MixerLayer, state: State, x: Hidden) -> tuple[State, Hidden]:
        (recent, memory), qkv = state, self._project(layer, x)
        if self.taps:
            recent, qkv = ShortConvolution(self.taps, name="short").step(recent, qkv)
        q, k, v = self._split(layer.architecture, qkv)
        q, write = self.write(layer, x, q, k, v)
        memory = next_state(memory, jax.tree.map(lambda a: a[0], write))
        return (recent, memory), self._output(layer, x, jnp.einsum("hkv,thk->thv", memory, q), v)


def _in_chunks(q: Array, write: Write) -> Array:
    k, v, beta, log_decay = write
    if beta is None:
        return linear_attention(q, k, v, log_decay)
    return delta_rule(q, k, v, beta, log_decay)


def _gate(layer: MixerLayer, x: Hidden, out: Heads) -> Heads:
    return nn.silu(layer.architecture.dense(out[0].size, "gate", bias=False)(x)).reshape(out.shape)


def _unit(x: Heads) -> Heads:
    return x * jax.lax.rsqrt((x * x).sum(axis=-1, keepdims=True) + 1e-6)


def _steps_and_log_decay(layer: MixerLayer, x: Hidden, slowest: float) -> tuple[Array, Array]:
    """Mamba-2's Δ and Δ A for each token and head. −A starts uniform between `slowest` and 16."""

    def log_rates(key: Key, shape: Any) -> Array:
        return jnp.log(jax.random.uniform(key, shape, minval=slowest, maxval=16))

    arch = layer.architecture
    bias = layer.param("step_bias", step_bias, (arch.heads,), jnp.float32)
    delta = nn.softplus(arch.dense(arch.heads, "step", bias=False)(x) + bias)
    return delta, -jnp.exp(layer.param("log_rates", log_rates, (arch.heads,))) * delta


@register("gla")
class GLA(Recurrent):
    """Gated linear attention, S ← diag(a) S + k vᵀ: Yang, Wang, Shen, Panda and Kim 2024.

    Attributes:
      decay_rank: The rank of the map from a token to its decay a.
      temperature: a is a sigmoid to the power 1 / temperature, so it starts near 1.
    """

    decay_rank: Size = 16
    temperature: Positive = 16.0

    def write(self, layer: MixerLayer, x: Hidden, q: Heads, k: Heads, v: Heads) -> Update:
        dense = layer.architecture.dense
        logits = dense(k[0].size, "decay")(dense(self.decay_rank, "decay_in", bias=False)(x))
        log_decay = nn.log_sigmoid(logits).reshape(k.shape) / self.temperature
        return q * q.shape[2] ** -0.5, Write(k, v, log_decay=log_decay)


@register("mamba2")
class Mamba2(Recurrent):
    """S ← exp(Δ A) S + Δ k vᵀ, with one scalar A a head: Dao and Gu 2024.

    The paper's C and B are q and k, which all heads share, and its state size N is `key_size`.
    """

    expansion: Expansion = 2
    mlp: bool = False

    def _key_heads(self, architecture: Architecture) -> int:
        return 1

    def write(self, layer: MixerLayer, x: Hidden, q: Heads, k: Heads, v: Heads) -> Update:
        delta, log_decay = _steps_and_log_decay(layer, x, slowest=1)
        return q, Write(k, delta[..., None] * v, log_decay=log_decay)

    def read(self, layer: MixerLayer, x: Hidden, out: Heads, v: Heads) -> Heads:
        out = out + layer.param("skip", nn.initializers.ones, v.shape[1:2])[:, None] * v
        gated = (out * _gate(layer, x, out)).reshape(len(x), -1)
        return nn.RMSNorm(epsilon=1e-5, name="norm")(gated).reshape(out.shape)


@register("deltanet")
class DeltaNet(Recurrent):
    """S ← S + β k (v − Sᵀk)ᵀ, a step of SGD on each token: Yang, Wang, Zhang, Shen and Kim 2024."""

    def write(self, layer: MixerLayer, x: Hidden, q: Heads, k: Heads, v: Heads) -> Update:
        beta = nn.sigmoid(layer.architecture.dense(k.shape[1], "beta", bias=False)(x))
        return _unit(q) * q.shape[2] ** -0.5, Write(_unit(k), v, beta)

    def read(self, layer: MixerLayer, x: Hidden, out: Heads, v: Heads) -> Heads:
        return nn.RMSNorm(name="norm")(out)


@register("gated_deltanet")
class GatedDeltaNet(DeltaNet):
    """Mamba-2's decay, then DeltaNet's update: Yang, Kautz and Hatamizadeh 2025."""

    def write(self, layer: MixerLayer, x: Hidden, q: Heads, k: Heads, v: Heads) -> Update:
        q, write = super().write(layer, x, q, k, v)
        return q, write._replace(log_decay=_steps_and_log_decay(layer, x, slowest=1e-4)[1])

    def read(self, layer: MixerLayer, x: Hidden, out: Heads, v: Heads) -> Heads:
        return super().read(layer, x, out, v) * _gate(layer, x, out)
