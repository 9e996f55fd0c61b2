"""The memory that a gradient step needs, estimated from shapes alone."""

import math
from typing import Any

import jax

from icljax.core import Learner, numbered
from icljax.learners.sizing import weight_shapes
from icljax.runtime.edits import cached_until_edited
from icljax.training.adaptation import mean_loss
from icljax.training.costs import draw_cost
from icljax.training.objectives import Objective


def bytes_of(tree: Any) -> int:
    """Of some arrays, or of their shapes."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


@cached_until_edited
def _activation_bytes(learner: Learner) -> int:
    """What the backward pass keeps for each further prompt.

    That leaves out what a whole batch shares, such as the weights and the filters made from them.
    """

    def kept(prompts: int) -> int:
        def backward(params: Any) -> Any:
            keys = numbered(jax.random.key(0), prompts)
            batch = jax.vmap(learner.task.sample)(keys).prompt
            return jax.vjp(lambda p: mean_loss(learner, p, batch, keys), params)[1]

        return bytes_of(jax.eval_shape(backward, weight_shapes(learner)))

    return max(0, kept(3) - kept(2))


def gradient_bytes(learner: Learner, prompts: int) -> int:
    """One device's memory for a gradient step on `prompts` prompts at once."""
    # The weights, their gradient, and at least one moment of the optimizer.
    return 3 * bytes_of(weight_shapes(learner)) + prompts * _activation_bytes(learner)


def step_bytes(learner: Learner, objective: Objective, draws: int, parts: int) -> int:
    """The same for some draws of an objective, each of which is divided among `parts` devices."""
    draw = draw_cost(objective)
    copies = draws * draw.weight_copies * bytes_of(weight_shapes(learner))
    return gradient_bytes(learner, draws * draw.prompts // parts) + copies
