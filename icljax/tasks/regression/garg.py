"""The harder function classes of Garg et al. 2022, section 5."""

from typing import Annotated, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from icljax.core import Range, register
from icljax.core.limits import Size
from icljax.core.shapes import Domain, Inputs, Key, Outputs, Vector
from icljax.tasks.regression.base import Regression, inner


@register("sparse_linear")
class SparseLinear(Regression):
    """y = ⟨w, x⟩ + noise, where w is standard normal on `sparsity` coordinates, or on all."""

    sparsity: Size = 3

    solved_by = ("least_squares",)
    references = ("lasso", "least_squares", "averaging", "nearest_neighbours")

    @property
    def signal_power(self) -> float:
        return min(self.sparsity, self.dim) * self.input_variance

    def sample_function(self, key: Key, domain: Domain, active: Vector) -> Vector:
        weight_key, order_key = jax.random.split(key)
        priority = jax.random.uniform(order_key, active.shape) + active
        chosen = jax.lax.top_k(priority, min(self.sparsity, self.dim))[1]
        weights = jax.random.normal(weight_key, chosen.shape)
        return jnp.zeros(self.dim).at[chosen].set(weights) * active

    def truth(self, function: Vector, x: Inputs) -> Outputs:
        return inner(x, function)[:, None]


class TwoLayers(NamedTuple):
    """The weights into and out of a hidden layer."""

    first: Float[Array, "hidden D"]
    second: Float[Array, "hidden"]


@register("relu_network")
class ReluNetwork(Regression):
    """y = Σ αⱼ max(0, ⟨wⱼ, x⟩) + noise, with w from N(0, I) and α from N(0, 2 / hidden)."""

    hidden: Size = 100

    references = ("network", "least_squares", "nearest_neighbours")

    @property
    def signal_power(self) -> float:
        return self.dim * self.input_variance

    def sample_function(self, key: Key, domain: Domain, active: Vector) -> TwoLayers:
        draws = jax.random.normal(key, (self.hidden, self.dim + 1))
        return TwoLayers(draws[:, 1:] * active, draws[:, 0] * (2 / self.hidden) ** 0.5)

    def truth(self, function: TwoLayers, x: Inputs) -> Outputs:
        hidden = jax.nn.relu(jnp.matmul(x, function.first.T, precision="highest"))
        return inner(hidden, function.second)[:, None]


class Tree(NamedTuple):
    """A full binary tree. Node i tests a coordinate, and has the children 2i + 1 and 2i + 2."""

    coordinates: Int[Array, "leaves-1"]
    leaves: Float[Array, "leaves"]


@register("decision_tree")
class DecisionTree(Regression):
    """Each node goes right if a random coordinate is positive. Leaves are standard normal.

    Attributes:
      splits: Under a curriculum, nodes test the "active" coordinates, or as in Garg et al.'s code
        "any", of which the inactive ones always go left.
    """

    depth: Annotated[int, Range(1, 16)] = 4
    splits: Literal["active", "any"] = "active"

    signal_power = 1.0
    references = ("sign_tree", "greedy_tree", "nearest_neighbours", "least_squares")

    def sample_function(self, key: Key, domain: Domain, active: Vector) -> Tree:
        node_key, leaf_key = jax.random.split(key)
        allowed = active if self.splits == "active" else jnp.ones_like(active)
        coordinates = jax.random.choice(node_key, self.dim, (2**self.depth - 1,), p=allowed)
        return Tree(coordinates, jax.random.normal(leaf_key, (2**self.depth,)))

    def truth(self, function: Tree, x: Inputs) -> Outputs:
        node, rows = jnp.zeros(len(x), int), jnp.arange(len(x))
        for _ in range(self.depth):
            node = 2 * node + 1 + (x[rows, function.coordinates[node]] > 0)
        return function.leaves[node - len(function.coordinates), None]
