"""The weights of a deep model's like blocks, as one array each with a first axis for the layer.

`jax.lax.scan` then compiles a block once, however deep the model is. Only running programs see this
layout. What is stored, and what users get, has a `block{i}` for each layer.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

STACKED = "stacked blocks"


@dataclasses.dataclass(frozen=True)
class Stacking:
    """The first `period × repeats` blocks are a cycle of `period` mixers, taken `repeats` times."""

    period: int = 1
    repeats: int = 0

    @property
    def layers(self) -> int:
        """How many blocks are stacked. Any later ones keep their own names."""
        return self.period * self.repeats

    def stack(self, tree: Any, join: Callable[..., Any] = np.stack) -> Any:
        """Stacks the blocks wherever `tree` has them, so also in an optimizer's state."""

        def stacked(weights: dict[str, Any]) -> dict[str, Any]:
            blocks = [weights.pop(f"block{i}") for i in range(self.layers)]
            weights[STACKED] = {
                str(i): jax.tree.map(lambda *like: join(like), *blocks[i :: self.period])
                for i in range(self.period)
            }
            return weights

        return self._at("block0", stacked, tree)

    def unstack(self, tree: Any) -> Any:
        """Undoes `stack`, on the host."""

        def apart(weights: dict[str, Any]) -> dict[str, Any]:
            cycle = jax.tree.map(np.array, weights.pop(STACKED))
            for i in range(self.layers):
                repeat, place = divmod(i, self.period)
                weights[f"block{i}"] = jax.tree.map(lambda w, r=repeat: w[r], cycle[str(place)])
            return weights

        return self._at(STACKED, apart, tree)

    def _at(self, name: str, change: Callable[[dict[str, Any]], Any], tree: Any) -> Any:
        def has_name(node: Any) -> bool:
            return isinstance(node, Mapping) and name in node

        if not self.repeats:
            return tree
        return jax.tree.map(lambda n: change(dict(n)) if has_name(n) else n, tree, is_leaf=has_name)


def layer_axes(path: tuple[Any, ...]) -> int:
    """1 for the path of a stacked weight, whose first axis is the layer, and otherwise 0."""
    return int(jax.tree_util.DictKey(STACKED) in path)
