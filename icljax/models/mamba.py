"""The Mamba block: Gu and Dao 2023."""

import functools
import math
from typing import Annotated, Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from icljax.core import Range, register
from icljax.core.limits import Size
from icljax.core.shapes import Hidden, Key
from icljax.kernels import selective_scan
from icljax.kernels.backends import Backend
from icljax.models.mixer import TORCH_INIT, Architecture, Mixer, MixerLayer, ShortConvolution, Taps

_MIN_STEP, _MAX_STEP = 0.001, 0.1


@register("mamba")
class Mamba(Mixer):
    """A gated selective state-space layer: Gu and Dao 2023, algorithm 2 and Figure 3.

    Attributes:
      state: The state size N of each channel.
      expansion: The inner width, as a multiple of the model's `width`.
      taps: The length of the short convolution.
      step_rank: The rank of the map that gives the step sizes; by default, width / 16.
      mlp: Whether a feed-forward network follows. In the paper, none does.
      backend: See `icljax.kernels.selective_scan`.
    """

    state: Annotated[int, Range(1, 1024)] = 16
    expansion: Annotated[int, Range(1, 64)] = 2
    taps: Taps = 4
    step_rank: Size | None = None
    mlp: bool = False
    backend: Backend = "auto"

    _incidental = ("backend",)

    def __call__(self, layer: MixerLayer, x: Hidden) -> Hidden:
        u, gate = self._expand(layer, x)
        u = nn.silu(ShortConvolution(self.taps, name="short")(u))
        delta, a, b, c = self._select(layer, u)
        delta = layer.tap("step_sizes", delta)
        if layer.wants("state"):
            update, start = functools.partial(_next_state, a), jnp.zeros(a.shape, delta.dtype)
            states = layer.tap_recurrence("state", update, start, (u, delta, b))
            y = (states * c[:, None]).sum(axis=2)
        else:
            y = selective_scan(u[None], delta[None], a, b[None], c[None], backend=self.backend)[0]
        return self._contract(layer, y, u, gate)

    def init_state(self, architecture: Architecture, tokens: int) -> tuple[Array, Array]:
        channels = self.expansion * architecture.width
        return jnp.zeros((self.taps - 1, channels)), jnp.zeros((channels, self.state))

    def step(self, layer: MixerLayer, state: Any, x: Hidden) -> tuple[tuple[Array, Array], Hidden]:
        (recent, h), (u, gate) = state, self._expand(layer, x)
        recent, u = ShortConvolution(self.taps, name="short").step(recent, u)
        u = nn.silu(u)
        delta, a, b, c = self._select(layer, u)
        h = _next_state(a, h, (u[0], delta[0], b[0]))
        return (recent, h), self._contract(layer, (h * c).sum(axis=1), u, gate)

    def _expand(self, layer: MixerLayer, x: Hidden) -> list[Array]:
        arch = layer.architecture
        both = arch.dense(2 * self.expansion * arch.width, "in", bias=False)(x)
        return jnp.split(both, 2, axis=1)

    def _select(self, layer: MixerLayer, u: Float[Array, "T channels"]) -> tuple[Array, ...]:
        """Δ, A, B and C, of which all but A depend on the token."""
        arch, states, channels = layer.architecture, self.state, u.shape[1]
        rank = self.step_rank or math.ceil(arch.width / 16)
        selection = arch.dense(rank + 2 * states, "select", bias=False)(u)
        low_rank, b, c = jnp.split(selection, [rank, rank + states], axis=1)
        step = nn.Dense(channels, kernel_init=TORCH_INIT, bias_init=step_bias, name="step")
        delta = nn.softplus(step(low_rank))
        # Stored flat, which keeps weight decay off it. At first, state n decays at rate n.
        log_rates = layer.param(
            "log_rates", lambda _: jnp.tile(jnp.log(1.0 + jnp.arange(states)), channels)
        )
        return delta, -jnp.exp(log_rates).reshape(channels, states), b, c

    def _contract(self, layer: MixerLayer, y: Array, u: Array, gate: Array) -> Hidden:
        arch = layer.architecture
        y = y + layer.param("skip", nn.initializers.ones, u.shape[1:]) * u
        return arch.dense(arch.width, "out", residual=True, bias=False)(y * nn.silu(gate))


def _next_state(
    a: Float[Array, "channels N"], h: Float[Array, "channels N"], now: tuple[Array, ...]
) -> Float[Array, "channels N"]:
    u, delta, b = now
    return jnp.exp(delta[:, None] * a) * h + (delta * u)[:, None] * b


def step_bias(
    key: Key, shape: Any, dtype: Any = None, out_sharding: Any = None
) -> Float[Array, "channels"]:
    """The inverse softplus of log-uniform step sizes."""
    logs = jax.random.uniform(key, shape, dtype, math.log(_MIN_STEP), math.log(_MAX_STEP))
    return jnp.log(jnp.expm1(jnp.exp(logs)))
