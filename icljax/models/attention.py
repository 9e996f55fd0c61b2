"""Softmax attention."""

import jax.numpy as jnp

from icljax.core import FieldError, register
from icljax.core.shapes import Hidden
from icljax.kernels import attention
from icljax.kernels.backends import Backend
from icljax.models.mixer import Architecture, Mixer, MixerLayer


@register("attention")
class Attention(Mixer):
    """Causal multi-head softmax attention, as in GPT-2. See `icljax.kernels.attention`."""

    backend: Backend = "auto"

    def check_architecture(self, architecture: Architecture) -> None:
        width, heads = architecture.width, architecture.heads
        if width % heads:
            nearest = max(1, round(width / heads)) * heads
            raise FieldError(
                "heads",
                f"{heads} heads do not divide the width, {width}. "
                f"Change the heads, or use a width such as {nearest}.",
            )

    def __call__(self, layer: MixerLayer, x: Hidden) -> Hidden:
        arch, tokens = layer.architecture, len(x)
        qkv = arch.dense(3 * arch.width, "qkv")(x).reshape(1, tokens, 3 * arch.heads, -1)
        q, k, v = jnp.split(qkv, 3, axis=2)
        mixed = attention(q, k, v, causal=True, backend=self.backend)
        return arch.dense(arch.width, "out", residual=True)(mixed.reshape(tokens, arch.width))
