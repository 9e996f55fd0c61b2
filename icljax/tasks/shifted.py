"""What a shift is, and the task that it makes."""

import functools
from typing import ClassVar

import jax
from jaxtyping import Array, Float

from icljax.core import FieldError, Node, Task, kind_of, register
from icljax.core.shapes import Function, Inputs, Key, Outputs, Queries
from icljax.tasks.wrappers import Wrapper, change_root, nested


class Shift(Node):
    """A change to the prompts of a task. A subclass overrides the steps that it changes."""

    family: ClassVar[str] = "shift"

    def apply(self, task: Task) -> "Shifted":
        """The shifted task, which can be shifted again. `FieldError` if it makes no sense."""
        return Shifted(base=task, shift=self)

    @property
    def label(self) -> str:
        """What reports call it."""
        return " ".join([kind_of(type(self)).replace("_", " "), *map(str, vars(self).values())])

    def overrides(self, step: str) -> bool:
        """Whether this shift changes the method named `step`."""
        return getattr(type(self), step) is not getattr(Shift, step)

    def prepare(self, task: Task) -> Task:
        """Changes fields of the innermost task. Raises `FieldError` if it does not suit."""
        return task

    def inputs(self, key: Key, x: Inputs) -> Inputs:
        """Moves the inputs before they are labelled."""
        return x

    def queries(self, key: Key, x: Inputs, fresh: Queries) -> Queries:
        """Row i is asked after the first i rows of `x`. `fresh` is what would have been asked."""
        return fresh

    def truth(self, y: Outputs) -> Outputs:
        """Changes the function."""
        return y

    def observe_inputs(self, key: Key, x: Inputs) -> Inputs:
        """Changes what the learner sees of the inputs, after they are labelled."""
        return x


@register("shifted")
class Shifted(Wrapper):
    """`base` under one shift. The metric keeps the scale of `base`."""

    shift: Shift

    def check(self) -> None:
        shift, label = self.shift, self.shift.label
        if not self.base.independent_inputs and any(map(shift.overrides, ("inputs", "queries"))):
            raise FieldError(
                "shift", f"{label!r} would break up a trajectory. Give the task inputs='uniform'."
            )
        if self.base.categorical and shift.overrides("truth"):
            raise FieldError("shift", f"{label!r} would break class labels. Use it on regression.")
        shifts = [task.shift for task in nested(self) if isinstance(task, Shifted)]
        if all(any(s.overrides(step) for s in shifts) for step in ("queries", "observe_inputs")):
            raise FieldError("shift", "noisy inputs and shifted queries do not combine. Drop one.")
        if self.base.separate_queries and shift.overrides("inputs"):
            raise FieldError(
                "shift", f"{label!r} must come before a shift of the queries. Swap them."
            )
        self.base.check_wrapping()
        try:
            super().check()
        except FieldError as error:
            raise error.under("shift") from None

    @functools.cached_property
    def inner(self) -> Task:
        return change_root(self.base, self.shift.prepare)

    @property
    def separate_queries(self) -> bool:
        return self.inner.separate_queries or self.shift.overrides("queries")

    def sample_inputs(self, key: Key, function: Function) -> Inputs:
        return self.shift.inputs(self._own(key), self.inner.sample_inputs(key, function))

    def sample_queries(self, key: Key, function: Function, x: Inputs) -> Queries:
        return self.shift.queries(self._own(key), x, self.inner.sample_queries(key, function, x))

    def truth(self, function: Function, x: Inputs) -> Float[Array, "N E"]:
        return self.shift.truth(self.inner.truth(function, x))

    def observe_inputs(self, key: Key, x: Inputs, active: Float[Array, "D"]) -> Inputs:
        seen = self.inner.observe_inputs(key, x, active)
        return self.shift.observe_inputs(self._own(key), seen) * active

    def _own(self, key: Key) -> Key:
        """Leaves `key` to the base, so that shifted and plain prompts pair up."""
        return jax.random.fold_in(key, 2**30 + len(nested(self.base)) - 1)
