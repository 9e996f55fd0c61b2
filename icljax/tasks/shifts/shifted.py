"""What a shift is, and the task that it makes."""

import functools
from typing import ClassVar

import jax

from icljax.core import FieldError, Node, Task, kind_of, register
from icljax.core.nodes import contents
from icljax.core.shapes import Function, Inputs, Key, Outputs, Queries, Vector
from icljax.tasks.classification.synthetic import LinearScores
from icljax.tasks.wrappers import Steps, Wrapper, change_root, nested, require_steps, with_steps


class Shift(Node):
    """A change to the prompts of a task. A subclass overrides the steps that it changes.

    Attributes:
      caption: A format string of its fields for `label`. By default, its kind and their values.
    """

    family: ClassVar[str] = "shift"
    caption: ClassVar[str] = ""

    def apply(self, task: Task) -> "Shifted":
        """The shifted task, which can be shifted again. `FieldError` if it makes no sense."""
        return Shifted(base=task, shift=self)

    @property
    def label(self) -> str:
        """What reports call it."""
        words = [kind_of(type(self)).replace("_", " "), *map(str, vars(self).values())]
        return self.caption.format_map(vars(self)) or " ".join(words)

    @property
    def suits_tokens(self) -> bool:
        """Whether it applies to token tasks, whose sequences it can change only through fields."""
        return not any(map(self.overrides, ("inputs", "queries", "truth", "observe_inputs")))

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
    """`base` under one shift. It keeps the references that the shift leaves valid."""

    shift: Shift

    def check(self) -> None:
        shift, label = self.shift, self.shift.label
        if self.base.target.vocabulary and not shift.suits_tokens:
            raise FieldError("shift", f"{label!r} does not apply to tokens. Score on another task.")
        if not self.base.independent_inputs and any(map(shift.overrides, ("inputs", "queries"))):
            raise FieldError(
                "shift", f"{label!r} would break up a trajectory. Give the task inputs='uniform'."
            )
        if self.base.target.categorical and shift.overrides("truth"):
            raise FieldError("shift", f"{label!r} would break class labels. Use it on regression.")
        shifts = [task.shift for task in contents(self) if isinstance(task, Shifted)]
        if all(any(s.overrides(step) for s in shifts) for step in ("queries", "observe_inputs")):
            raise FieldError("shift", "noisy inputs and shifted queries do not combine. Drop one.")
        if self.base.separate_queries and shift.overrides("inputs"):
            raise FieldError(
                "shift", f"{label!r} must come before a shift of the queries. Swap them."
            )
        require_steps(self.base, self._steps(self.base))
        try:
            super().check()
        except FieldError as error:
            raise error.under("shift") from None

    @functools.cached_property
    def _prepared(self) -> Task:
        return change_root(self.base, self.shift.prepare)

    @functools.cached_property
    def inner(self) -> Task:
        changes_steps = self._steps(self.base)
        return with_steps(self._prepared, self._steps) if changes_steps else self._prepared

    def _steps(self, task: Task) -> Steps:
        """The steps of an innermost task that the shift changes."""
        shift = self.shift

        def sample_inputs(key: Key, function: Function) -> Inputs:
            return shift.inputs(self._shift_key(key), task.sample_inputs(key, function))

        def truth(function: Function, x: Inputs) -> Outputs:
            return shift.truth(task.truth(function, x))

        def observe_inputs(key: Key, x: Inputs, active: Vector) -> Inputs:
            seen = task.observe_inputs(key, x, active)
            return shift.observe_inputs(self._shift_key(key), seen) * active

        steps = {"inputs": sample_inputs, "truth": truth, "observe_inputs": observe_inputs}
        return {step.__name__: step for name, step in steps.items() if shift.overrides(name)}  # type: ignore[misc]

    @property
    def _keeps_the_posterior(self) -> bool:
        """Whether the Bayes rule stays best. Moving inputs breaks it if they hint at classes."""
        if self.shift.overrides("truth") or self.shift.overrides("observe_inputs"):
            return False
        moves_inputs = self.shift.overrides("inputs") or self.shift.overrides("queries")
        unrelated = not self.target.categorical or isinstance(nested(self)[-1], LinearScores)
        return unrelated or not moves_inputs

    @property
    def references(self) -> tuple[str, ...]:
        return self.inner.references if self._keeps_the_posterior else super().references

    @property
    def separate_queries(self) -> bool:
        return self.inner.separate_queries or self.shift.overrides("queries")

    def sample_queries(self, key: Key, function: Function, x: Inputs) -> Queries:
        fresh = self.inner.sample_queries(key, function, x)
        return self.shift.queries(self._shift_key(key), x, fresh)

    def _shift_key(self, key: Key) -> Key:
        """A key for the shift. The base keeps `key`, so that shifted and plain prompts pair up."""
        return jax.random.fold_in(key, 2**30 + len(nested(self.base)) - 1)


def prior_task(task: Task) -> Task:
    """The task under any shifts that leave its Bayes rule the best learner."""
    while isinstance(task, Shifted) and task._keeps_the_posterior:
        task = task._prepared
    return task
