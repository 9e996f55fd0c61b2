"""The loss of a learner that reads its context as a set: Wu et al. 2025, equation 14."""

from collections.abc import Callable

import jax.numpy as jnp

from icljax.core import Learner, Prompt, Task
from icljax.core.learner import RowLosses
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
