"""Keeping up with a user's code, which can change while the process runs.

A notebook redefines a function, a loop changes a global, or a data file is written again. JAX
notices none of this, since it traces each function only once. So a public call that involves a
user's code opens `current_code`, which discards all earlier traces. Compiled programs are kept by
their `identity`, so whatever did not change is not compiled again.
"""

import contextlib
import contextvars
import dataclasses
import functools
import os
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from pathlib import PurePath
from types import MethodType
from typing import Any, TypeVar

import jax

from icljax.core import Learner, Node, Task
from icljax.core.fingerprints import fingerprint, is_built_in
from icljax.core.nodes import contents, field_types
from icljax.core.registry import resolve

Result = TypeVar("Result")

# Members of a class that training does not use, so that editing one trains nothing again.
_SCORING = ("metric", "metrics", "metric_name", "lower_is_better", "references", "solved_by")
_NOT_TRAINING = (*_SCORING, "check", "decode", "encode", "label", "label_shape")
_MAX_REMEMBERED = 1024

_edition = 0
_is_open = contextvars.ContextVar("current_code", default=False)
# By a part's id or path: the part itself, which keeps the id in use, and its last fingerprint.
_last_seen: OrderedDict[Any, tuple[Any, str]] = OrderedDict()


def user_classes(value: Node | tuple[Any, ...]) -> list[type[Node]]:
    """The user's own classes among some nodes and all that they hold."""
    classes = dict.fromkeys(type(part) for part in contents(value) if isinstance(part, Node))
    return [cls for cls in classes if not is_built_in(cls)]


def reference_classes(value: Node | tuple[Any, ...]) -> list[type[Learner]]:
    """The user's own classes among the references that the tasks in some nodes name."""
    tasks = [part for part in contents(value) if isinstance(part, Task)]
    kinds = dict.fromkeys(kind for task in tasks for kind in task.references)
    return [cls for kind in kinds if not is_built_in(cls := resolve(Learner, kind))]


def _held(value: Any) -> list[Any]:
    """The functions and the files that the fields of some nodes hold."""
    parts = list(contents(value))
    held = [v for v in parts if isinstance(v, PurePath) or callable(v)]
    held = [v for v in held if not isinstance(v, Node)]
    nodes = [v for v in parts if isinstance(v, Node) and not is_built_in(type(v))]
    fields = tuple(getattr(node, name) for node in nodes for name in field_types(type(node)))
    texts = [v for v in contents(fields) if isinstance(v, str)]
    return held + [PurePath(text) for text in texts if os.path.isfile(os.path.expanduser(text))]


def source_hash(value: Any, *, training_only: bool = False, outside: bool = True) -> str:
    """Of the user's classes in some nodes, and of the functions and files that fields hold.

    Without `outside`, it leaves out the content of files and of environment variables.
    """
    held = [part for part in _held(value) if outside or not isinstance(part, PurePath)]
    without = _NOT_TRAINING * training_only
    return fingerprint(*user_classes(value), *held, without=without, outside=outside)


def _unwrapped(value: Any) -> Iterator[Any]:
    """The nodes and functions in a value, such as the patches among a model's weights."""
    if isinstance(value, functools.partial):
        value = (value.func, *value.args, *value.keywords.values())
    elif dataclasses.is_dataclass(value) and callable(value) and not isinstance(value, Node | type):
        value = (value.__call__.__func__, *vars(value).values())
    elif isinstance(value, MethodType):
        value = (
            value.__self__ if isinstance(value.__self__, Node) else (value.__func__, value.__self__)
        )
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _unwrapped(item)
    elif isinstance(value, Node) or callable(value):
        yield value


def _editable_parts(values: Any) -> list[Any]:
    """The classes, functions and files in some values that do not belong to icljax."""
    found = tuple(_unwrapped(values))

    def is_ours(part: Any) -> bool:
        function = getattr(part, "func", part)
        return str(getattr(function, "__module__", "")).startswith("icljax.")

    held = [part for part in _held(found) if not is_ours(part)]
    return [*user_classes(found), *reference_classes(found), *held]


def is_editable(*values: Any) -> bool:
    """Whether any of some nodes, functions or weights holds code of the user's."""
    return bool(_editable_parts(values))


def _has_changed(part: Any) -> bool:
    key, now = part if isinstance(part, PurePath) else id(part), fingerprint(part)
    _, before = _last_seen.pop(key, (part, now))
    _last_seen[key] = part, now
    if len(_last_seen) <= _MAX_REMEMBERED:
        return before != now
    _last_seen.clear()  # What is forgotten could change unseen, so all is traced afresh.
    return True


@contextlib.contextmanager
def current_code(*values: Any, quick: bool = False) -> Iterator[None]:
    """Within it, the user's code in `values` is traced as it is now.

    Tracing again takes about a second. So a `quick` call, such as one prediction, does that only
    if the source, or the data that it names, has changed. So does a call within another.
    """
    global _edition
    if not (parts := _editable_parts(values)):
        yield
        return
    changes = [_has_changed(part) for part in parts]
    if any(changes) or not (quick or _is_open.get()):
        _edition += 1
        jax.clear_caches()
    token = _is_open.set(True)
    try:
        yield
    finally:
        _is_open.reset(token)


def edition() -> int:
    """A number that changes whenever earlier traces may no longer be true."""
    return _edition


def cached_until_edited(function: Callable[..., Result]) -> Callable[..., Result]:
    """A cache for what is derived from its arguments' code, which lasts no longer than a trace."""

    @functools.lru_cache(maxsize=1024)
    def cached(edition: int | None, *args: Any, **named: Any) -> Result:
        return function(*args, **named)

    @functools.wraps(function)
    def current(*args: Any, **named: Any) -> Result:
        if not is_editable(args, named):
            return cached(None, *args, **named)
        return cached(_edition, *args, **named) if _is_open.get() else function(*args, **named)

    return current
