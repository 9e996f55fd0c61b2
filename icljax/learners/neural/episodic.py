"""What the classic meta-learners share: their loss (Wu et al. 2025, equation 14) and networks."""

from collections.abc import Callable
from typing import Annotated

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from icljax.core import Learner, Prompt, Range, Task
from icljax.core.learner import RowLosses
from icljax.core.limits import Size
from icljax.core.shapes import Key, Outputs, Params
from icljax.core.targets import Metric


def split_losses(
    task: Task,
    answer: Callable[[Prompt], Outputs],
    prompt: Prompt,
    key: Key,
    loss: Metric | None = None,
) -> RowLosses:
    """Draws a context size n, and scores the other rows as queries. Unbiased for equation 13.

    `answer` predicts at every row of a prompt, from its first n. Later rows of a trajectory are
    not like the next one, so there only the next is scored. `loss` replaces the task's.
    """
    prompt = prompt.zero_padded()
    n, rows = task.sample_context_size(key, prompt.n), jnp.arange(len(prompt.x))
    scored = prompt.mask & (rows >= n if task.independent_inputs else rows == n)
    return (loss or task.loss)(answer(prompt.first(n)), prompt.y), scored.astype(float)


class Episodic(Learner):
    """A learner that ignores the order of its examples, and trains on one split of each prompt."""

    reads_tokens = reads_missing = False
    order_invariant = True

    def row_losses(self, params: Params, prompt: Prompt, key: Key) -> RowLosses:
        if prompt.scored is not None:  # Rows are weighed by their own context sizes.
            return super().row_losses(params, prompt, key)

        def answer(part: Prompt) -> Outputs:
            n = self.task.sample_context_size(key, prompt.n)
            if not isinstance(n, int):
                return self.predict(params, part, part.x)
            # A fixed size lets each row be read once, as an example or as a query.
            context = Prompt(part.x[:n], part.y[:n], part.n)
            return jnp.vstack([part.y[:n], self.predict(params, context, part.x[n:])])

        return split_losses(self.task, answer, prompt, key)


class MLP(nn.Module):
    """A ReLU network of `layers` hidden layers; with none, an affine map."""

    width: int
    layers: int
    outputs: int

    @nn.compact
    def __call__(self, x: Float[Array, "... features"]) -> Float[Array, "... outputs"]:
        he, spread = nn.initializers.he_normal(), nn.initializers.normal(0.5)
        for i in range(self.layers):
            name = f"hidden{i}" if i else "read_in"
            # Random biases give inputs of few dimensions kinks away from the origin.
            x = nn.relu(nn.Dense(self.width, kernel_init=he, bias_init=spread, name=name)(x))
        small = nn.initializers.variance_scaling(0.1, "fan_in", "normal")
        return nn.Dense(self.outputs, kernel_init=small, name="read_out")(x)


class WithNetworks(Episodic):
    """A meta-learner whose ReLU networks have `layers` hidden layers, all of one `width`."""

    width: Size = 32
    layers: Annotated[int, Range(0, 128)] = 2

    def _network(self, outputs: int) -> MLP:
        return MLP(self.width, self.layers, outputs, parent=None)
