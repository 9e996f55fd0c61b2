"""A weighted mixture of tasks."""

import dataclasses
import operator
from collections.abc import Callable
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from icljax.core import FieldError, Range, Sample, Task, register
from icljax.core.limits import Positive
from icljax.core.shapes import Domain, Function, Index, Inputs, Key, Outputs, Queries, Vector
from icljax.core.targets import Target, Values
from icljax.tasks.classification.synthetic import Amortized, PairWise, Prototype
from icljax.tasks.wrappers import KNOW_THE_PRIOR, Composite, given_function, overridden, resized

# These ask one task for its rule, which a mixture does not have.
_KNOW_THE_RULE = ("solver", "ngram", "version_space")


def _pick(index: Index, options: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves)[index], *options)


def _shapes(task: Task) -> tuple[tuple[int, ...], ...]:
    """The shapes of the arrays in a task's prompt and noiseless labels."""
    sample = jax.eval_shape(task.sample, jax.random.key(0))
    return tuple(array.shape for array in jax.tree.leaves(sample[:2]))


@register("mixture")
class Mixture(Composite):
    """Each prompt comes from one of `tasks`; by default, Wu et al.'s three types.

    A domain is one of the tasks with a domain of its own, so meta-level MAML adapts to a type.
    Every prompt is trained on with the first task's loss.

    Attributes:
      weights: How often each task is drawn, in any unit; by default, equally.
      dim: Resizes every task, as do `points` and `classes`. 0 keeps the tasks' own.
    """

    tasks: tuple[Task, ...] = (PairWise(), Prototype(), Amortized())
    weights: tuple[Positive, ...] | None = None
    dim: Annotated[int, Range(0, 4096)] = 0
    points: Annotated[int, Range(0, 16384)] = 0
    classes: Annotated[int, Range(0, 1024)] = 0
    noise: float = dataclasses.field(init=False)

    def check(self) -> None:
        if self.weights and len(self.weights) != len(self.tasks):
            raise FieldError("weights", f"needs one for each of the {len(self.tasks)} tasks.")
        if len({task.target.categorical for task in self.tasks}) > 1:
            raise FieldError("tasks", "classification and regression do not mix. Keep one sort.")
        sizes = {"dim": self.dim, "points": self.points, "classes": self.classes}
        tasks = tuple(resized(task, **sizes) for task in self.tasks)
        for name in ("dim", "points", "target.outputs"):
            if len(values := {*map(operator.attrgetter(name), tasks)}) > 1:
                name = name.removeprefix("target.")
                raise FieldError("tasks", f"differ in {name}: {sorted(values)}. Give them one.")
        if any(task.target.vocabulary for task in tasks) and len({*map(_shapes, tasks)}) > 1:
            raise FieldError(
                "tasks",
                "must all be token tasks with a mask, or all without, and with true distributions "
                "of one size. Mix tasks of one kind.",
            )
        derived = {"dim": tasks[0].dim, "points": tasks[0].points, "noise": tasks[0].noise}
        for name, value in (derived | {"tasks": tasks}).items():
            object.__setattr__(self, name, value)

    def with_parts(self, change: Callable[[Task], Task]) -> Task:
        return self.replace(tasks=tuple(map(change, self.tasks)), dim=0, points=0, classes=0)

    @property
    def inner(self) -> Task:
        """The first task, whose loss the mixture shares."""
        return self.tasks[0]

    def _redrawn(self, change: Callable[[Task], Task]) -> Task:
        return overridden(self, {"tasks": tuple(map(change, self.tasks))})

    def _given(self, function: Function) -> Task:
        index, functions = function
        tasks = tuple(map(given_function, self.tasks, functions))
        return overridden(
            self, {"tasks": tasks, "sample_domain": lambda key: (index, self.sample_domain(key)[1])}
        )

    @property
    def shares(self) -> Float[np.ndarray, "K"]:
        """The probability of each task."""
        weights = np.array(self.weights or [1.0] * len(self.tasks))
        return weights / weights.sum()

    @property
    def target(self) -> Target:
        """The first task's target. Regression tasks whose targets differ mix as plain values."""
        first = self.inner.target
        alike = first.categorical or all(task.target == first for task in self.tasks)
        return first if alike else Values(first.outputs)

    @property
    def metric_name(self) -> str:
        target = self.target
        return self.inner.metric_name if target.categorical else next(iter(target.metrics))

    def metric(self, prediction: Outputs, truth: Outputs) -> Float[Array, "N"]:
        """Regression tasks each scale their errors in their own way, so a mixture's are raw."""
        if self.target.categorical:
            return self.inner.metric(prediction, truth)
        return Task.metric(self, prediction, truth)

    @property
    def references(self) -> tuple[str, ...]:
        kinds = dict.fromkeys(kind for task in self.tasks for kind in task.references)
        exact = all("bayes_classifier" in task.references for task in self.tasks)
        dropped = (*KNOW_THE_PRIOR, *_KNOW_THE_RULE)
        return ("bayes_classifier",) * exact + tuple(kind for kind in kinds if kind not in dropped)

    @property
    def domain_list(self) -> None:
        return None

    @property
    def most_scored(self) -> int | None:
        return max(task.most_scored or 0 for task in self.tasks) or None

    @property
    def solved_by(self) -> tuple[str, ...]:
        return tuple(n for n in self.inner.solved_by if all(n in t.solved_by for t in self.tasks))

    @property
    def independent_inputs(self) -> bool:
        return all(task.independent_inputs for task in self.tasks)

    @property
    def missing_cells(self) -> bool:
        return any(task.missing_cells for task in self.tasks)

    @property
    def separate_queries(self) -> bool:
        return any(task.separate_queries for task in self.tasks)

    def sample_domain(self, key: Key) -> Domain:
        which, key = jax.random.split(key)
        index = jax.random.choice(which, len(self.tasks), p=self.shares)
        return index, tuple(task.sample_domain(key) for task in self.tasks)

    def split_domain(self, domain: Domain) -> tuple[Domain, Domain]:
        index, domains = domain
        halves = [task.split_domain(part) for task, part in zip(self.tasks, domains, strict=True)]
        first, second = zip(*halves, strict=True)
        return (index, first), (index, second)

    def sample_function(self, key: Key, domain: Domain, active: Vector) -> Function:
        index, domains = domain
        parts = zip(self.tasks, domains, strict=True)
        return index, tuple(task.sample_function(key, part, active) for task, part in parts)

    def _chosen(self, function: Function, step: Callable[[Task, Function], Any]) -> Any:
        index, functions = function
        return _pick(index, [step(*part) for part in zip(self.tasks, functions, strict=True)])

    def sample_inputs(self, key: Key, function: Function) -> Inputs:
        return self._chosen(function, lambda task, f: task.sample_inputs(key, f))

    def sample_queries(self, key: Key, function: Function, x: Inputs) -> Queries:
        return self._chosen(function, lambda task, f: task.sample_queries(key, f, x))

    def truth(self, function: Function, x: Inputs) -> Outputs:
        return self._chosen(function, lambda task, f: task.truth(f, x))

    def sample(
        self, key: Key, domain: Domain = None, *, n: Index | None = None, dims: Index | None = None
    ) -> Sample:
        """Each task draws the whole prompt, so it keeps its own noise."""
        if domain is None:
            domain = self.sample_domain(jax.random.split(key, 4)[0])
        index, domains = domain
        parts = zip(self.tasks, domains, strict=True)
        samples = [task.sample(key, part, n=n, dims=dims) for task, part in parts]
        prompt, truth = _pick(index, [sample[:2] for sample in samples])
        return Sample(prompt, truth, (index, tuple(sample.function for sample in samples)))
