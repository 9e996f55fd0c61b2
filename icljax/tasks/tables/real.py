"""Random splits of one real table."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from icljax.core import Dataset, FieldError, TableTask, register
from icljax.core.shapes import Inputs, Key


@register("real_table")
class RealTable(TableTask):
    """A prompt is `points` of a table's rows, in a random order.

    Attributes:
      rows: A `Dataset` of the cells "x", `[rows, dim]`, and the labels "y", `[rows]`.
      text: The positions of the columns whose numbers stand for categories.
    """

    rows: Dataset
    text: tuple[int, ...] | None = None

    def check(self) -> None:
        super().check()
        if not isinstance(self.rows, Dataset):
            raise FieldError("rows", "the table is not loaded. Pass Dataset.of({'x': x, 'y': y}).")
        count, dim = self.rows.on_host["x"].shape
        if dim != self.dim or count < self.points:
            raise FieldError("rows", f"has shape [{count}, {dim}]. Set points and dim to fit.")

    @property
    def missing_cells(self) -> bool:
        return bool(np.isnan(self.rows.on_host["x"]).any())

    def sample_table(self, key: Key, active: Float[Array, "D"]) -> tuple[Inputs, Float[Array, "N"]]:
        table = self.rows.arrays
        chosen = jnp.argsort(jax.random.uniform(key, table["y"].shape))[: self.points]
        return table["x"][chosen], table["y"][chosen]
