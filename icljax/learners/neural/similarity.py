"""Learners for features too wide for a small model to read."""

from typing import Annotated

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from icljax.core import Learner, Prompt, Range, register
from icljax.core.limits import Size
from icljax.core.shapes import Answers, Hidden, Key, Params, Queries
from icljax.learners.classical.estimators import Estimator
from icljax.learners.neural.episodic import Episodic
from icljax.models import Architecture, Backbone, Mixer, MixerLayer
from icljax.models.encodings import AsSet


def _unit(x: Float[Array, "... F"]) -> Float[Array, "... F"]:
    return x * jax.lax.rsqrt((x**2).sum(axis=-1, keepdims=True) + 1e-12)


def standardise(prompt: Prompt, x_query: Queries) -> tuple[Prompt, Queries]:
    """Inputs less the examples' mean, at length 1: Wang et al. 2019, "SimpleShot"."""
    x, y, n = prompt.zero_padded()
    centre = x.sum(axis=0) / jnp.maximum(n, 1)
    return Prompt(_unit(x - centre), y, n).zero_padded(), _unit(x_query - centre)


@register("standardised")
class Standardised(Estimator):
    """An untrained learner, on inputs that are centred on the examples and of length 1."""

    base: Learner = "fixed_protonet"  # type: ignore[assignment]

    @property
    def order_invariant(self) -> bool:  # type: ignore[override]
        return self.base.order_invariant

    def init(self, key: Key) -> Params:
        return self.base.init(key)

    def candidates(self) -> list[Params]:
        return self.base.candidates() if isinstance(self.base, Estimator) else []

    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        return self.base.predict(params, *standardise(prompt, x_query))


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


@register("similarity_icl")
class SimilarityInContext(Episodic):
    """An order-free transformer whose tokens hold labels, and whose attention sees the inputs.

    Squeezing 512 features into a narrow token loses more than attention wins back. Here every
    layer also attends by the cosine between the full standardised inputs, under a learned metric:
    x ↦ [x ∘ s | x A], with `rank` columns in A.
    """

    width: Size = 32
    heads: Size = 2
    layers: Annotated[int, Range(1, 128)] = 2
    rank: Size = 64

    trainable = True

    def check(self) -> None:
        self._architecture.require_whole_heads()

    @property
    def _architecture(self) -> Architecture:
        return Architecture(width=self.width, heads=self.heads, layers=self.layers, tokens=1)

    def _backbone(self, similarity: Float[Array, "T N"]) -> Backbone:
        mixers = (SimilarityAttention(similarity=similarity),)
        return Backbone(mixers, self._architecture, self.task.target.outputs, False, parent=None)

    def init(self, key: Key) -> Params:
        metric_key, key = jax.random.split(key)
        dim, tokens = self.task.dim, jnp.zeros((1, self.task.target.outputs + 1))
        columns = 0.3 * jax.random.normal(metric_key, (dim, self.rank)) / self.rank**0.5
        backbone = self._backbone(jnp.zeros((1, 1))).init(key, tokens, 0)
        return {"scales": jnp.ones(dim), "columns": columns, "backbone": backbone}

    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        (x, y, n), x_query = standardise(prompt, x_query)
        both = jnp.vstack([x, x_query])
        codes = _unit(jnp.hstack([both * params["scales"], both @ params["columns"]]))
        tokens = AsSet().tokens(Prompt(both[:, :0], jnp.pad(y, ((0, len(x_query)), (0, 0))), n))
        answers = self._backbone(codes @ codes[: len(x)].T).apply(params["backbone"], tokens, n)
        return jnp.asarray(answers)[len(x) :]
