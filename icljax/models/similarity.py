"""Attention that is given the similarity of each token's input to each example's."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from icljax.core.shapes import Hidden
from icljax.models.mixer import Mixer, MixerLayer


class SimilarityAttention(Mixer):
    """Softmax heads with the similarity added to their scores, and a linear head on it alone.

    The linear head can take a step of kernel regression. Tokens attend to the examples only.

    Attributes:
      similarity: Between each token's input and each example's. A mixer is made for each prompt.
    """

    similarity: Float[Array, "T N"]

    def __call__(self, layer: MixerLayer, x: Hidden) -> Hidden:
        arch, similarity = layer.architecture, self.similarity
        rows = similarity.shape[1]
        seen = jnp.arange(rows) < jnp.asarray(layer.examples)
        q = arch.dense(arch.width, "q")(x).reshape(len(x), arch.heads, -1)
        k, v, u = jnp.split(arch.dense(3 * arch.width, "kvu")(x[:rows]), 3, axis=1)
        k, v = (part.reshape(rows, arch.heads, -1) for part in (k, v))
        sharpness = 8 * layer.param("sharpness", nn.initializers.ones, (arch.heads, 1, 1))
        scores = jnp.einsum("qhd,khd->hqk", q, k) / q.shape[2] ** 0.5 + sharpness * similarity
        # With no examples, the softmax spreads over padding, which the mask then removes.
        weights = layer.tap("attention", jax.nn.softmax(jnp.where(seen, scores, -1e30)) * seen)
        soft = jnp.einsum("hqk,khd->qhd", weights, v).reshape(len(x), -1)
        mixed = jnp.hstack([soft, (similarity * seen) @ u])
        return arch.dense(arch.width, "out", residual=True)(mixed)
