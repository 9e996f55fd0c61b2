"""Tasks made from other tasks."""

import dataclasses
from collections.abc import Callable
from typing import Annotated

import jax
import numpy as np
from jaxtyping import Array, Float

from icljax.core import FieldError, Range, Task, kind_of, register, stream
from icljax.core.shapes import Answers, Domain, Function, Index, Inputs, Key, Outputs, Queries

# These know the prior of one task, so they are not the best learners on another.
OWN_PRIOR = ("bayes", "bayes_classifier", "gaussian_process")


class Wrapper(Task):
    """The same task as `base`, in all that a subclass does not override."""

    base: Task
    dim: int = dataclasses.field(init=False)
    points: int = dataclasses.field(init=False)
    noise: float = dataclasses.field(init=False)

    def check(self) -> None:
        self.base.check_wrapping()
        for name in ("dim", "points", "noise"):
            object.__setattr__(self, name, getattr(self.inner, name))

    @property
    def inner(self) -> Task:
        """The task that does the work."""
        return self.base

    def with_parts(self, change: Callable[[Task], Task]) -> Task:
        return self.replace(base=change(self.base))

    @property
    def categorical(self) -> bool:
        return self.inner.categorical

    @property
    def outputs(self) -> int:
        return self.inner.outputs

    @property
    def label_shape(self) -> tuple[int, ...]:
        return self.inner.label_shape

    @property
    def metric_name(self) -> str:
        return self.inner.metric_name

    @property
    def lower_is_better(self) -> bool:
        return self.inner.lower_is_better

    @property
    def references(self) -> tuple[str, ...]:
        return tuple(kind for kind in self.inner.references if kind not in OWN_PRIOR)

    @property
    def solved_by(self) -> tuple[str, ...]:
        return self.inner.solved_by

    @property
    def independent_inputs(self) -> bool:
        return self.inner.independent_inputs

    @property
    def separate_queries(self) -> bool:
        return self.inner.separate_queries

    def sample_domain(self, key: Key) -> Domain:
        return self.inner.sample_domain(key)

    def split_domain(self, domain: Domain) -> tuple[Domain, Domain]:
        return self.inner.split_domain(domain)

    def sample_function(self, key: Key, domain: Domain, active: Float[Array, "D"]) -> Function:
        return self.inner.sample_function(key, domain, active)

    def sample_inputs(self, key: Key, function: Function) -> Inputs:
        return self.inner.sample_inputs(key, function)

    def sample_queries(self, key: Key, function: Function, x: Inputs) -> Queries:
        return self.inner.sample_queries(key, function, x)

    def truth(self, function: Function, x: Inputs) -> Outputs:
        return self.inner.truth(function, x)

    def observe(self, key: Key, truth: Outputs) -> Outputs:
        return self.inner.observe(key, truth)

    def observe_inputs(self, key: Key, x: Inputs, active: Float[Array, "D"]) -> Inputs:
        return self.inner.observe_inputs(key, x, active)

    def sample_context_size(self, key: Key, rows: Index) -> Index:
        return self.inner.sample_context_size(key, rows)

    def loss(self, prediction: Outputs, y: Outputs) -> Float[Array, "N"]:
        return self.inner.loss(prediction, y)

    def metric(self, prediction: Outputs, truth: Outputs) -> Float[Array, "N"]:
        return self.inner.metric(prediction, truth)

    def encode(self, labels: Float[np.ndarray, "N ..."]) -> Float[np.ndarray, "N E"]:
        return self.inner.encode(labels)

    def decode(self, answers: Answers) -> Float[Array, "Q ..."]:
        return self.inner.decode(answers)


def nested(task: Task) -> list[Task]:
    """A task and each one inside it, down to the innermost, which wraps none."""
    return [task, *nested(task.base)] if isinstance(task, Wrapper) else [task]


def change_root(task: Task, change: Callable[[Task], Task]) -> Task:
    """The same wrappers and mixtures, around `change` of each innermost task."""
    return task.with_parts(lambda part: change_root(part, change)) or change(task)


def resized(task: Task, **sizes: int) -> Task:
    """`task` with another `dim`, `points` or `classes`. A size of 0 changes nothing."""
    if sizes.get("classes") and not task.categorical:
        raise FieldError("classes", f"{kind_of(type(task))!r} has none. Set it to 0.")
    own = {"dim": task.dim, "points": task.points, "classes": task.outputs}
    changes = {name: size for name, size in sizes.items() if size not in (0, own[name])}
    return change_root(task, lambda root: root.replace(**changes)) if changes else task


@register("pooled")
class Pooled(Wrapper):
    """`base` with just `size` functions, each from its own domain. Inputs and noise stay fresh.

    The pool depends on `seed` alone, and a larger pool holds a smaller one.
    """

    size: Annotated[int, Range(1, 2**31 - 1)] = 10_000
    seed: Annotated[int, Range(0, 2**31 - 1)] = 0

    def sample_domain(self, key: Key) -> Domain:
        return None

    def split_domain(self, domain: Domain) -> tuple[Domain, Domain]:
        return None, None

    def member(self, index: Array | int, active: Float[Array, "D"]) -> Function:
        """Function number `index` of the pool."""
        domain_key, key = jax.random.split(jax.random.fold_in(stream(self.seed, "pool"), index))
        return self.base.sample_function(key, self.base.sample_domain(domain_key), active)

    def sample_function(self, key: Key, domain: Domain, active: Float[Array, "D"]) -> Function:
        return self.member(jax.random.randint(key, (), 0, self.size), active)
