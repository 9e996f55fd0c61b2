"""Tasks that draw whole tables."""

import abc
from typing import Annotated

import jax.numpy as jnp
from jaxtyping import Array, Float

from icljax.core.errors import FieldError, InputError
from icljax.core.limits import Range
from icljax.core.prompt import Prompt
from icljax.core.shapes import Domain, Function, Index, Inputs, Key, Outputs
from icljax.core.targets import Classes, Target, Values
from icljax.core.task import Sample, Task, active_coordinates


class TableTask(Task):
    """A task whose labels need not be a function of its inputs. A subclass defines `sample_table`.

    A missing cell is NaN. A table with fewer than `dim` columns has zeros in the rest. No noiseless
    label exists, so learners are scored on the observed ones.

    Attributes:
      classes: The most classes that a table has, or 0 for regression.
    """

    classes: Annotated[int, Range(0, 1024)] = 0

    def check(self) -> None:
        if self.classes == 1:
            raise FieldError("classes", "must be at least 2, or 0 for regression.")

    @abc.abstractmethod
    def sample_table(self, key: Key, active: Float[Array, "D"]) -> tuple[Inputs, Float[Array, "N"]]:
        """Cells and labels. Classes are numbered from 0. `active` is 1 on the columns in use."""

    @property
    def target(self) -> Target:
        return Classes(self.classes) if self.classes else Values()

    @property
    def references(self) -> tuple[str, ...]:
        return ("mean",) if self.missing_cells else ("mean", "nearest_neighbours")

    def sample_function(self, key: Key, domain: Domain, active: Float[Array, "D"]) -> Function:
        return None

    def truth(self, function: Function, x: Inputs) -> Outputs:
        raise InputError("a table's labels are not a function of its cells. Use another task.")

    def sample(
        self, key: Key, domain: Domain = None, *, n: Index | None = None, dims: Index | None = None
    ) -> Sample:
        return self._sample_of(*self.sample_table(key, active_coordinates(self.dim, dims)), n, dims)

    def _sample_of(
        self, x: Inputs, labels: Float[Array, "N"], n: Index | None, dims: Index | None
    ) -> Sample:
        active = active_coordinates(self.dim, dims)
        y = labels[:, None] == jnp.arange(self.classes) if self.classes else labels[:, None]
        count = jnp.asarray(self.points if n is None else n, jnp.int32)
        prompt = Prompt(jnp.where(active > 0, x, 0), y.astype(float), count)
        return Sample(prompt, prompt.y, None)
