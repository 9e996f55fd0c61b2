"""Meta-learners that compare the query with the examples: Wu et al. 2025, equations 4 and 5."""

from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from icljax.core import Prompt, register
from icljax.core.shapes import Answers, Key, Params, Queries
from icljax.learners.classical.estimators import Estimator, require_classes
from icljax.learners.neural.episodic import WithNetworks

# What a class with no examples loses, so that it is chosen only if all have none.
ABSENT = 1e6


def match(context: Prompt, queries: Float[Array, "Q F"]) -> Answers:
    """(1 / n) Σ ⟨xᵢ, x⟩ yᵢ: equation 17."""
    x, y, n = context.zero_padded()
    return queries @ (x.T @ y) / jnp.maximum(n, 1)


def prototypes(context: Prompt) -> tuple[Float[Array, "C F"], Float[Array, "C"]]:
    """Each class's mean, which is zero if it has no examples, and how many it has."""
    x, y, _ = context.zero_padded()
    counts = y.sum(axis=0)
    return y.T @ x / jnp.maximum(counts, 1)[:, None], counts


def _squared_distances(a: Float[Array, "A F"], b: Float[Array, "B F"]) -> Float[Array, "A B"]:
    return (a**2).sum(axis=1)[:, None] - 2 * a @ b.T + (b**2).sum(axis=1)


@register("fixed_matchnet")
class FixedMatchNet(Estimator):
    """MatchNet on the raw inputs: equation 17."""

    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        with jax.default_matmul_precision("highest"):
            return match(prompt, x_query)


@register("fixed_protonet")
class FixedProtoNet(Estimator):
    """Nearest prototype: minus the distance to each class's mean input, equation 18."""

    check = require_classes

    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        with jax.default_matmul_precision("highest"):
            means, counts = prototypes(prompt)
        return -jnp.linalg.norm(x_query[:, None] - means, axis=-1) - ABSENT * (counts == 0)


class _Encoded(WithNetworks):
    """Compares inputs after a ReLU network."""

    def init(self, key: Key) -> Params:
        encoder = self._network(self.width).init(key, jnp.zeros(self.task.dim))
        return {"encoder": encoder, "absent": jnp.zeros(())}

    def _encode(self, params: Params, prompt: Prompt, x_query: Queries) -> tuple[Prompt, Array]:
        prompt, encoder = prompt.zero_padded(), self._network(self.width)
        both = encoder.apply(params["encoder"], jnp.concatenate([prompt.x, x_query]))
        context, queries = jnp.split(jnp.asarray(both), [len(prompt.x)])
        return prompt._replace(x=context), queries


@register("matchnet")
class MatchNet(_Encoded):
    """MatchNet: a learned similarity to each example weighs its label, equation 4.

    Attributes:
      similarity: "inner" is equation 17 on the encodings. "softmax" normalises Gaussian
        similarities over the examples, as Vinyals et al. 2016 do with cosines.
    """

    similarity: Literal["inner", "softmax"] = "softmax"

    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        context, queries = self._encode(params, prompt, x_query)
        if self.similarity == "inner":
            return match(context, queries)
        # One more example, with a learned similarity and no class, keeps every class possible.
        scores = jnp.where(context.mask, -_squared_distances(queries, context.x), -jnp.inf)
        blank = jnp.full((len(queries), 1), params["absent"] - 3)
        weights = jax.nn.softmax(jnp.concatenate([scores, blank], axis=1))
        mean = weights[:, :-1] @ context.y
        if not self.task.target.categorical:
            return mean
        return jnp.log(mean + weights[:, -1:] / self.task.target.outputs + 1e-12)


@register("protonet")
class ProtoNet(_Encoded):
    """ProtoNet: minus the squared distance to each class's mean encoding, equation 5.

    A class with no examples has a learned score, so it wins far from every prototype.
    """

    check = require_classes

    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        context, queries = self._encode(params, prompt, x_query)
        means, counts = prototypes(context)
        return jnp.where(counts > 0, -_squared_distances(queries, means), params["absent"] - 3)
