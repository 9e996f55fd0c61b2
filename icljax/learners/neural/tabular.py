"""The in-context learner for tables."""

from typing import Annotated, Any

import jax
import jax.numpy as jnp

from icljax.core import Density, FieldError, Learner, Prompt, Range, register
from icljax.core.learner import RowLosses
from icljax.core.limits import Size
from icljax.core.shapes import Answers, Key, Outputs, Params, Queries
from icljax.core.task import blank_prompt
from icljax.models.tables.network import TableNetwork


@register("tabular")
class Tabular(Learner):
    """Learns a table with any numbers of rows, columns and classes, and with missing cells.

    A network tunes several kernel regressions to the examples, and then weighs their answers.
    For regression it predicts a distribution, and trains on its log density.

    Attributes:
      heads: The number of kernel regressions.
      rounds: How many times the network sees their fit and retunes them.
      layers: The number of layers of attention from the queries to the examples.
      components: The Gaussians in a predicted distribution.
    """

    reads_tokens = False

    width: Size = 32
    heads: Annotated[int, Range(1, 64)] = 4
    rounds: Annotated[int, Range(0, 16)] = 2
    layers: Annotated[int, Range(0, 16)] = 1
    components: Annotated[int, Range(1, 1024)] = 4

    trainable = True
    order_invariant = True
    shares_context = True
    any_table = True

    def check(self) -> None:
        if self.width % 2:
            raise FieldError("width", "two attention heads share it. Make it even.")
        if not self.task.target.categorical and self.task.target.outputs != 1:
            raise FieldError("kind", "'tabular' predicts one real label a row. Use 'icl'.")
        if not self.task.independent_inputs:
            raise FieldError("kind", "'tabular' needs rows in no order. Use 'icl'.")

    @property
    def network(self) -> TableNetwork:
        """The Flax module; `params` are its variables."""
        components = 0 if self.task.target.categorical else self.components
        sizes = (self.width, self.heads, self.rounds, self.layers, components)
        return TableNetwork(*sizes, parent=None)

    def init(self, key: Key) -> Params:
        prompt = blank_prompt(self.task, 2)
        return self.network.init(key, prompt, prompt.x)

    def _read(self, params: Params, prompt: Prompt, x_query: Queries) -> Any:
        with jax.default_matmul_precision("highest"):  # Fewer bits leave a kernel indefinite.
            return self.network.apply(params, prompt, x_query)

    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        output = self._read(params, prompt, x_query)
        return output if self.task.target.categorical else output.mean[:, None]

    def distribution(self, params: Params, prompt: Prompt, x_query: Queries) -> Density:
        if self.task.target.categorical:
            return super().distribution(params, prompt, x_query)
        return self._read(params, prompt, x_query)

    def prequential(self, params: Params, prompt: Prompt) -> Outputs:
        def row(i: jax.Array) -> jax.Array:
            return self.predict(params, prompt.first(i), prompt.x[i][None])[0]

        return jax.lax.map(row, jnp.arange(len(prompt.x)))  # A fit each, so not all at once.

    def _losses(self, params: Params, prompt: Prompt, x: Queries, y: Outputs) -> jax.Array:
        output = self._read(params, prompt, x)
        if self.task.target.categorical:
            return self.task.loss(output, y)
        return -output.log_density(y[:, 0])

    def row_losses(self, params: Params, prompt: Prompt, key: Key) -> RowLosses:
        """The last third of the rows are queries, for a random number of the others."""
        (x, y, n), rows = prompt.zero_padded(), len(prompt.x)
        if prompt.scored is not None:  # Rows are weighed by their own context sizes.

            def row(i: jax.Array) -> jax.Array:
                return self._losses(params, prompt.first(i), x[i][None], y[i][None])[0]

            return jax.lax.map(row, jnp.arange(rows)), prompt.weights
        longest, room = 2 * rows // 3, 2 * n // 3
        context = Prompt(x[:longest], y[:longest], self.task.sample_context_size(key, room + 1))
        asked = room + jnp.arange(rows - longest)
        losses = self._losses(params, context.first(room), x[asked], y[asked])
        scored = prompt.mask & (jnp.arange(rows) >= room)
        return jnp.zeros(rows).at[asked].set(losses), scored.astype(float)
