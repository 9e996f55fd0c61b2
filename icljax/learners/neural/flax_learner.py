"""A whole Flax model of the user's as a learner."""

from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp

from icljax.core import Learner, Prompt
from icljax.core.shapes import Answers, Key, Params, Queries
from icljax.core.task import blank_prompt


class FlaxLearner(Learner):
    """A subclass sets `module`, which maps `(prompt, x_query)` to `[queries, outputs]`.

    The prompt has zeros after its first `n` rows.
    """

    module: ClassVar[nn.Module]

    def init(self, key: Key) -> Params:
        prompt = blank_prompt(self.task, self.task.points)
        return self.module.init(key, prompt, prompt.x)

    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        return jnp.asarray(self.module.apply(params, prompt.zero_padded(), x_query))
