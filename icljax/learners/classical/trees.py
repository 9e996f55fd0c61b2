"""A regression tree, grown greedily: Breiman et al. 1984."""

from typing import Annotated

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from icljax.core import Prompt, Range, register
from icljax.core.shapes import Answers, Inputs, Outputs, Params, Queries
from icljax.learners.classical.estimators import Estimator

_TIE = 1e-4  # Splits this near the best are equal, and the first is taken whatever the rounding.


@register("greedy_tree")
class GreedyTree(Estimator):
    """Each node takes the split that lowers the squared error most. A leaf gives its mean label.

    Only the branch that holds the query is grown, which keeps every shape fixed.
    """

    depth: Annotated[int, Range(1, 64)] = 4

    def features(self, x: Inputs) -> Inputs:
        """What the nodes test."""
        return x

    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        x, y, _ = prompt.zero_padded()
        x = self.features(x)
        order = jnp.argsort(x, axis=0)

        def leaf(query: Float[Array, "D"]) -> Float[Array, "E"]:
            def descend(_: int, inside: Bool[Array, "N"]) -> Bool[Array, "N"]:
                column, threshold = _best_split(x, y, order, inside)
                return inside & ((x[:, column] > threshold) == (query[column] > threshold))

            return _mean(y, jax.lax.fori_loop(0, self.depth, descend, prompt.mask))

        return jax.vmap(leaf)(self.features(x_query))


@register("sign_tree")
class SignTree(GreedyTree):
    """The greedy tree on the signs of the inputs, which is all that `decision_tree` depends on."""

    def features(self, x: Inputs) -> Inputs:
        return jnp.sign(x)


def _mean(y: Outputs, inside: Bool[Array, "N"]) -> Float[Array, "E"]:
    return jnp.sum(y, axis=0, where=inside[:, None]) / jnp.maximum(inside.sum(), 1)


def _best_split(
    x: Inputs, y: Outputs, order: Array, inside: Bool[Array, "N"]
) -> tuple[Array, Array]:
    """A column and a threshold midway between two values, or infinity if nothing can be split."""
    values, counts = jnp.take_along_axis(x, order, axis=0), inside[order]
    kept = jnp.where(counts, values, jnp.inf)
    later = jnp.pad(kept[1:], ((0, 1), (0, 0)), constant_values=jnp.inf)
    following = jax.lax.cummin(later, reverse=True)
    left = jnp.cumsum(counts, axis=0)
    left_sum = jnp.cumsum(jnp.where(inside[:, None], y - _mean(y, inside), 0)[order], axis=0)
    gain = jnp.sum(left_sum**2, axis=-1) / jnp.maximum(left * (inside.sum() - left), 1)
    gain = jnp.where(counts & (values < following) & jnp.isfinite(following), gain, -1).T
    column, row = jnp.unravel_index(jnp.argmax(gain >= (1 - _TIE) * gain.max()), gain.shape)
    low, high = values[row, column], following[row, column]
    # Between adjacent floats, the middle may round up to `high`, which would split nothing.
    middle = jnp.where((low + high) / 2 < high, (low + high) / 2, low)
    return column, jnp.where(gain.max() < 0, jnp.inf, middle)
