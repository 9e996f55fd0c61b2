"""Starting small: Garg et al. 2022, appendix A.2; Wu et al. 2025, section 5.2."""

from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np

from icljax.core import FieldError, Node, Prompt, Range, Task, numbered, stream
from icljax.core.limits import Size, Steps
from icljax.core.shapes import Domain, Index, Key

Points = Annotated[int, Range(2, 16384)]


class Curriculum(Node):
    """Every `stage_steps` steps, prompts gain dimensions and points, up to those of the task.

    The defaults are the schedule of Garg et al. for linear tasks.

    Attributes:
      first_dims: Coordinates in use at first; the rest are zero. None uses all from the start.
      first_points: Likewise for the rows of a prompt.
      most_points: Where the growth of prompts stops, if short of the task's points.
      buckets: How many prompt lengths are compiled. A stage runs at the shortest that holds it, so
        more buckets waste less arithmetic on padding. They change only speed and rounding.
    """

    stage_steps: Steps = 2000
    first_dims: Size | None = 5
    dims_a_stage: Size = 1
    first_points: Points | None = 11
    points_a_stage: Size = 2
    most_points: Points | None = None
    buckets: Annotated[int, Range(1, 64)] = 3

    @property
    def _incidental(self) -> tuple[str, ...]:
        return ("buckets",)

    def _rows(self, task: Task) -> int:
        return min(self.most_points or task.points, task.points)

    def _growth(self, task: Task) -> list[tuple[int, int, int]]:
        """The first value, increment and last value of the dimensions and of the points."""
        dims = (self.first_dims or task.dim, self.dims_a_stage, task.dim)
        return [dims, (self.first_points or task.points, self.points_a_stage, self._rows(task))]

    def _stages(self, task: Task) -> int:
        return max(0, *(-((first - last) // more) for first, more, last in self._growth(task)))

    def size(self, task: Task, step: Index) -> tuple[Index, Index]:
        """The dimensions and points at a step, counted from 0, which may be traced."""
        least = min if isinstance(step, int) else jnp.minimum
        stage = least(step // self.stage_steps, self._stages(task))
        dims, points = (
            least(first + stage * more, last) for first, more, last in self._growth(task)
        )
        return dims, points

    def steps(self, task: Task) -> int:
        """How many steps pass before prompts reach their final size."""
        return self._stages(task) * self.stage_steps

    def sample(self, task: Task, key: Key, step: Index, domain: Domain = None) -> Prompt:
        """One prompt of the size for `step`."""
        dims, points = self.size(task, step)
        return task.sample(key, domain, n=points, dims=dims).prompt.cut(self._rows(task))

    def require_scored_rows(self, task: Task) -> None:
        """Raises `FieldError` if the first stage ends before the rows that the task scores."""
        prompts = jax.jit(jax.vmap(task.sample))(numbered(stream(0, "check"), 64)).prompt
        needed = 1 + int(np.argmax(np.asarray(prompts.scored) > 0, axis=1).min())
        if self.size(task, 0)[1] < needed:
            raise FieldError(
                "objective.curriculum.first_points",
                f"the task scores nothing in so few tokens. Raise it to at least {needed}.",
            )

    def bucket(self, task: Task, step: int) -> tuple["Curriculum", int | None]:
        """The same curriculum from `step` on with shorter arrays, and the step where that ends."""
        first, more, last = self._growth(task)[1]
        lengths = (first + (last - first) * i // self.buckets for i in range(1, self.buckets))
        rows = next((n for n in lengths if self.size(task, step)[1] <= n < last), None)
        if rows is None:
            return self, None
        return self.replace(most_points=rows), ((rows - first) // more + 1) * self.stage_steps
