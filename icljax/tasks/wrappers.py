"""Tasks made from other tasks.

A shift or a pool replaces some of the steps by which a task draws a prompt, in a copy of that
task, and then calls the copy's own `sample`. So whatever a subclass does in `sample` still happens.
"""

import abc
import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import jax
import numpy as np

from icljax.core import FieldError, InputError, TableTask, Task, kind_of
from icljax.core.nodes import contents
from icljax.core.shapes import Function
from icljax.core.task import Part

AnyTask = TypeVar("AnyTask", bound=Task)
Steps = Mapping[str, Callable[..., Any]]

# These know the prior of one task, so they are not the best learners on another.
KNOW_THE_PRIOR = ("bayes", "bayes_classifier", "gaussian_process")


def _forwarding(cls: type[AnyTask]) -> type[AnyTask]:
    """Sends every public member of `Task` that the class does not define to its `inner` task."""

    def method(name: str) -> Callable[..., Any]:
        def forward(self: Any, *args: Any, **options: Any) -> Any:
            return getattr(self.inner, name)(*args, **options)

        return functools.update_wrapper(forward, getattr(Task, name), updated=())

    for name, member in vars(Task).items():
        if name.startswith("_") or name in vars(cls):
            continue
        if isinstance(member, property):
            setattr(cls, name, property(lambda self, name=name: getattr(self.inner, name)))  # type: ignore[misc]
        elif inspect.isfunction(member):
            setattr(cls, name, method(name))
    return abc.update_abstractmethods(cls)


@_forwarding
class Composite(Task):
    """The same task as `inner`, in all that a subclass does not override."""

    @property
    @abc.abstractmethod
    def inner(self) -> Task:
        """The task that does the work."""

    @abc.abstractmethod
    def with_parts(self, change: Callable[[Task], Task]) -> Task:
        """A new task like this one, made from `change` of each task that this one is made from."""

    @abc.abstractmethod
    def _redrawn(self, change: Callable[[Task], Task]) -> Task:
        """Like `with_parts`, for a `change` that gives `overridden` copies. It checks nothing."""

    if TYPE_CHECKING:  # A type checker cannot see that `_forwarding` defines these.

        def sample_function(self, key: Any, domain: Any, active: Any) -> Function: ...
        def truth(self, function: Function, x: Any) -> Any: ...

    def data_part(self, part: Part | None = None) -> Task:
        inside = (t for t in contents(self) if isinstance(t, Task) and not isinstance(t, Composite))
        unchanged = all(task.data_part(part) is task for task in inside)
        return self if unchanged else self.with_parts(lambda task: task.data_part(part))

    def _given(self, function: Function) -> Task:
        """A copy whose every prompt has this function."""
        return self._redrawn(lambda task: given_function(task, function))


class Wrapper(Composite):
    """A task around one other, `base`."""

    base: Task
    dim: int = dataclasses.field(init=False)
    points: int = dataclasses.field(init=False)
    noise: float = dataclasses.field(init=False)

    def check(self) -> None:
        for name in ("dim", "points", "noise"):
            object.__setattr__(self, name, getattr(self.inner, name))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "inner"}

    @functools.cached_property
    def inner(self) -> Task:
        return self.base

    def _redrawn(self, change: Callable[[Task], Task]) -> Task:
        return overridden(self, {"inner": change(self.inner)})

    def with_parts(self, change: Callable[[Task], Task]) -> Task:
        return self.replace(base=change(self.base))

    @property
    def metric_name(self) -> str:
        """The metric keeps the scale of `base`, so it is no longer relative to predicting zero."""
        name = self.inner.metric_name
        return "normalised_error" if name == "relative_error" else name

    @property
    def references(self) -> tuple[str, ...]:
        return tuple(kind for kind in self.inner.references if kind not in KNOW_THE_PRIOR)


@functools.lru_cache(maxsize=256)
def _unshared(cls: type[Task]) -> type[Task]:
    """A subclass whose instances equal only themselves, so that no cache mixes them up."""
    members = {"__module__": cls.__module__, "__qualname__": f"{cls.__qualname__}.Copy"}
    subclass = type(cls.__name__, (cls,), members | {"_kind": kind_of(cls) + " copy"})
    subclass.__eq__, subclass.__hash__ = object.__eq__, object.__hash__  # type: ignore[method-assign, assignment]
    return subclass


def overridden(task: AnyTask, members: Mapping[str, Any]) -> AnyTask:
    """A copy of `task` with other values for some of its methods or attributes."""
    copy = object.__new__(type(task) if "_copy" in vars(task) else _unshared(type(task)))
    vars(copy).update(vars(task), _copy=True, **members)
    return copy  # type: ignore[return-value]


def with_steps(task: Task, steps: Callable[[Task], Steps]) -> Task:
    """`task`, with each innermost task in it drawing by `steps` of that task."""
    if isinstance(task, Composite):
        return task._redrawn(lambda part: with_steps(part, steps))
    return overridden(task, steps(task))


def given_function(task: Task, function: Function) -> Task:
    """A copy of `task` whose every prompt has this function."""
    if isinstance(task, Composite):
        return task._given(function)
    return overridden(task, {"sample_function": lambda *_: function})


def _with_custom_sample(task: Task) -> list[Task]:
    """The innermost tasks in `task` that override `sample`."""
    parts = (part for part in contents(task) if isinstance(part, Task))
    return [p for p in parts if not isinstance(p, Composite) and type(p).sample is not Task.sample]


def require_steps(base: Task, names: Collection[str]) -> None:
    """Raises `FieldError` unless `sample` calls each of the steps that are to be replaced."""
    for task in _with_custom_sample(base):
        if isinstance(task, TableTask):
            raise FieldError("base", "a table has no function to pool or shift. Change its fields.")
        if names and (skipped := _skipped_steps(task, names)):
            raise FieldError(
                "base",
                f"{kind_of(type(task))!r} has a `sample` that never calls {skipped[0]}, so this "
                "would change nothing. Call that method, or super().sample.",
            )


def require_plain_truth(task: Task) -> None:
    """Raises `FieldError` if an overridden `sample` has targets that `truth` does not give.

    Queries that are drawn apart from a prompt are labelled by `truth` alone.
    """
    for part in _with_custom_sample(task):
        noiseless = overridden(part, {"noise": 0.0})  # A task may be scored on its noisy labels.
        prompt, truth, function = noiseless.sample(jax.random.key(0))
        if not np.allclose(truth, noiseless.truth(function, prompt.x), 1e-2, 1e-4, equal_nan=True):
            raise FieldError(
                "task",
                f"{kind_of(type(part))!r} has a `sample` whose targets are not `truth` of its "
                "inputs, so separate queries would be mislabelled. Move it into `truth`.",
            )


def _skipped_steps(task: Task, names: Collection[str]) -> list[str]:
    taken = set()

    def watched(name: str, *args: Any, **options: Any) -> Any:
        taken.add(name)
        return getattr(task, name)(*args, **options)

    spy = overridden(task, {name: functools.partial(watched, name) for name in names})
    try:
        jax.eval_shape(spy.sample, jax.random.key(0))
    except InputError:  # A stored task may not have its data set yet.
        return []
    return [name for name in names if name not in taken]


def nested(task: Task) -> list[Task]:
    """A task and each one inside it, down to the innermost, which wraps none."""
    return [task, *nested(task.base)] if isinstance(task, Wrapper) else [task]


def change_root(task: Task, change: Callable[[Task], Task]) -> Task:
    """The same wrappers and mixtures, around `change` of each innermost task."""
    if isinstance(task, Composite):
        return task.with_parts(lambda part: change_root(part, change))
    return change(task)


def resized(task: Task, **sizes: int) -> Task:
    """`task` with another `dim`, `points` or `classes`. A size of 0 changes nothing."""
    if sizes.get("classes") and not task.target.categorical:
        raise FieldError("classes", f"{kind_of(type(task))!r} has none. Set it to 0.")
    if task.target.vocabulary and (sizes.get("classes") or sizes.get("dim", 0) > 1):
        raise FieldError("dim or classes", "a token task has neither. Set its vocabulary.")
    current = {"dim": task.dim, "points": task.points, "classes": task.target.outputs}
    changes = {name: size for name, size in sizes.items() if size not in (0, current[name])}
    return change_root(task, lambda root: root.replace(**changes)) if changes else task
