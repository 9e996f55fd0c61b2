"""Meta-learners that see only a mean of the examples: Wu et al. 2025, equation 6."""

import abc

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from icljax.core import Prompt, register
from icljax.core.shapes import Answers, Key, Params, Queries
from icljax.learners.classical.estimators import require_classes
from icljax.learners.neural.episodic import Episodic, WithNetworks
from icljax.tasks.classification.synthetic import band_edges


class Amortizing(Episodic):
    """f(x, (1 / n) Σ h[xᵢ | yᵢ]). An empty context has a mean of zero."""

    def embed(self, params: Params, pairs: Float[Array, "N D+E"]) -> Float[Array, "N F"]:
        """h, which equation 6 leaves out."""
        return pairs

    @abc.abstractmethod
    def answer(self, params: Params, x: Float[Array, "D"], mean: Float[Array, "F"]) -> Array:
        """f, at one query."""

    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        x, y, n = prompt.zero_padded()
        codes = self.embed(params, jnp.concatenate([x, y], axis=1))
        mean = jnp.sum(codes, axis=0, where=prompt.mask[:, None]) / jnp.maximum(n, 1)
        return jax.vmap(self.answer, (None, 0, None))(params, x_query, mean)


@register("cnp")
class CNP(Amortizing, WithNetworks):
    """A conditional neural process, with ReLU networks for h and f: Garnelo et al. 2018.

    Attributes:
      encoder: Without it, this is equation 6 as written, whose mean loses which y had which x.
    """

    encoder: bool = True

    def init(self, key: Key) -> Params:
        first, second = jax.random.split(key)
        dim, outputs, params = self.task.dim, self.task.target.outputs, {}
        code = pair = dim + outputs
        if self.encoder:
            code, params = self.width, {"h": self._network(self.width).init(first, jnp.zeros(pair))}
        return params | {"f": self._network(outputs).init(second, jnp.zeros(dim + code))}

    def embed(self, params: Params, pairs: Float[Array, "N D+E"]) -> Float[Array, "N F"]:
        if not self.encoder:
            return pairs
        return jnp.asarray(self._network(self.width).apply(params["h"], pairs))

    def answer(self, params: Params, x: Float[Array, "D"], mean: Float[Array, "F"]) -> Array:
        f = self._network(self.task.target.outputs)
        return jnp.asarray(f.apply(params["f"], jnp.append(x, mean)))


@register("mean_rule")
class MeanRule(Amortizing):
    """The fixed CNP: the amortized task's own rule, with the mean input in place of μ.

    A class scores how deep Σ_t (x − mean)_t lies inside its band.
    """

    check = require_classes

    def answer(self, params: Params, x: Float[Array, "D"], mean: Float[Array, "F"]) -> Array:
        edges = band_edges(self.task.target.outputs, len(x))
        edges = jnp.pad(edges, 1, constant_values=(-jnp.inf, jnp.inf))
        offset = (x - mean[: len(x)]).sum()
        return jnp.minimum(offset - edges[:-1], edges[1:] - offset)
