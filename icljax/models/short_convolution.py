"""The layer with which a mixer looks a few tokens back."""

from typing import Annotated

import flax.linen as nn
import jax.numpy as jnp

from icljax.core import Range
from icljax.core.shapes import Hidden
from icljax.kernels.convolution import short_convolution
from icljax.models.mixer import TORCH_UNIFORM

Taps = Annotated[int, Range(1, 64)]


class ShortConvolution(nn.Module):
    """A causal depthwise convolution with a bias."""

    taps: int

    @nn.compact
    def __call__(self, x: Hidden) -> Hidden:
        taps = self.param("taps", TORCH_UNIFORM, (self.taps, x.shape[1]))
        return short_convolution(x, taps) + self.param("bias", nn.initializers.zeros, x.shape[1:])

    def step(self, earlier: Hidden, x: Hidden) -> tuple[Hidden, Hidden]:
        """Given the `taps − 1` tokens before `x`, those before the next token, and the output."""
        window = jnp.concatenate([earlier, x.astype(earlier.dtype)])
        return window[1:], self(window.astype(x.dtype))[-1:]
