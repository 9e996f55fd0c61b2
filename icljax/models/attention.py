"""Softmax attention."""

import jax
import jax.numpy as jnp

from icljax.core import FieldError, register
from icljax.core.shapes import Hidden
from icljax.models.mixer import Architecture, Mixer, MixerLayer


@register("attention")
class Attention(Mixer):
    """Causal multi-head softmax attention, as in GPT-2."""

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
        qkv = arch.dense(3 * arch.width, "qkv")(x).reshape(tokens, 3 * arch.heads, -1)
        q, k, v = jnp.split(qkv, 3, axis=1)
        scores = jnp.einsum("qhd,khd->hqk", q, k, preferred_element_type=x.dtype)
        scores = jnp.where(jnp.tri(tokens, dtype=bool), scores * q.shape[-1] ** -0.5, -jnp.inf)
        mixed = jnp.einsum("hqk,khd->qhd", jax.nn.softmax(scores).astype(v.dtype), v)
        return arch.dense(arch.width, "out", residual=True)(mixed.reshape(tokens, arch.width))
