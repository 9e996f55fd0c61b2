"""The Hyena operator: Poli et al. 2023."""

import functools
import math
from collections.abc import Callable
from typing import Annotated, Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from icljax.core import Range, register
from icljax.core.limits import Positive, Size
from icljax.core.shapes import Hidden
from icljax.kernels.convolution import Method, long_convolution
from icljax.models.mixer import TORCH_INIT, Architecture, Mixer, MixerLayer, ShortConvolution, Taps


@register("hyena")
class Hyena(Mixer):
    """Gates alternate with long convolutions: Poli et al. 2023, definition 3.1.

    Attributes:
      order: The number of gates. As in the authors' code, there is one long filter fewer.
      filter_width: The width of the sine network that gives the filters.
      bands: Frequencies among the network's position features, which number 2 × bands + 1.
      frequency: The initial frequency of the sines.
      slowest: The first channel's window falls to 1% after this many longest sequences.
      fastest: Likewise for the last channel.
      taps: The length of the short convolution.
      convolution: See `icljax.kernels.long_convolution`.
    """

    order: Annotated[int, Range(2, 64)] = 2
    filter_width: Size = 64
    bands: Annotated[int, Range(1, 1024)] = 2
    frequency: Positive = 10.0
    slowest: Positive = 1.5
    fastest: Positive = 0.3
    taps: Taps = 3
    convolution: Method = "auto"

    any_length = False  # Its filters are functions of position within the longest sequence.
    _incidental = ("convolution",)

    def __call__(self, layer: MixerLayer, x: Hidden) -> Hidden:
        groups = ShortConvolution(self.taps, name="short")(self._project(layer, x))
        convolve = functools.partial(long_convolution, method=self.convolution)
        return self._gated(layer, groups, len(x), lambda _, value, h: convolve(value, h))

    def init_state(self, architecture: Architecture, tokens: int) -> tuple[Array, Array]:
        """The short convolution's last inputs, and each long one's, from the newest back."""
        width = architecture.width
        recent = jnp.zeros((self.taps - 1, (self.order + 1) * width))
        return recent, jnp.zeros((self.order - 1, tokens - 1, width))

    def step(self, layer: MixerLayer, state: Any, x: Hidden) -> tuple[tuple[Array, Array], Hidden]:
        (recent, past), inputs = state, []
        projected = self._project(layer, x)
        recent, groups = ShortConvolution(self.taps, name="short").step(recent, projected)

        def convolve(i: int, value: Hidden, h: Hidden) -> Hidden:
            inputs.append(value)
            return h[0] * value + (h[1:] * past[i]).sum(axis=0)

        y = self._gated(layer, groups, past.shape[1] + 1, convolve)
        return (recent, jnp.hstack([jnp.stack(inputs), past])[:, :-1]), y

    def _project(self, layer: MixerLayer, x: Hidden) -> Float[Array, "T (order+1)*width"]:
        return layer.architecture.dense((self.order + 1) * layer.architecture.width, "in")(x)

    def _gated(
        self, layer: MixerLayer, groups: Array, lags: int, convolve: Callable[..., Hidden]
    ) -> Hidden:
        """`convolve(i, value, filter)` takes long convolution number i."""
        arch = layer.architecture
        last_gate, *gates, value = jnp.split(groups, self.order + 1, axis=1)
        filters = self._filters(layer, lags)
        skips = layer.param("skip", nn.initializers.normal(1.0), (filters.shape[1],))
        for i, gate in enumerate(reversed(gates)):
            channels, value = slice(i * arch.width, (i + 1) * arch.width), value * gate
            mixed = convolve(i, value, layer.tap(f"filter{i}", filters[:, channels]))
            value = layer.tap(f"convolved{i}", mixed) + skips[channels] * value
        return arch.dense(arch.width, "out", residual=True)(value * last_gate)

    def _filters(self, layer: MixerLayer, tokens: int) -> Float[Array, "T channels"]:
        """Window(t) × FFN(PositionalEncoding(t)): Poli et al. 2023, equation 7.

        Positions are measured against the longest sequence, so padding changes nothing.
        """
        longest, channels = layer.architecture.tokens, (self.order - 1) * layer.architecture.width
        lags = np.arange(tokens)[:, None]
        t = lags / max(longest - 1, 1)
        angles = 2 * np.pi * lags / longest * np.linspace(1e-4, self.bands - 1, self.bands)
        h = jnp.asarray(np.concatenate([t, np.cos(angles), -np.sin(angles)], axis=1))
        # Sines of large arguments need every bit, so this network ignores the model's dtype.
        dense = functools.partial(nn.Dense, kernel_init=TORCH_INIT, precision="highest")
        constant = nn.initializers.constant(self.frequency)
        frequency = layer.param("frequency", constant, (self.filter_width,))
        for i in range(3):
            h = jnp.sin(frequency * dense(self.filter_width, name=f"filter{i}")(h))
        h = dense(channels, use_bias=False, name="filter3")(h)
        rates = math.log(100) * np.linspace(1 / self.slowest, 1 / self.fastest, channels)
        return h * np.exp(-t * rates)
