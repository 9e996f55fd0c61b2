"""Names for tasks, learners, mixers, adapters, objectives and experiments."""

import importlib
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

from icljax.core.errors import FieldError, InputError, unknown

Class = TypeVar("Class", bound=type[Any])

_FAMILIES: defaultdict[str, dict[str, type[Any]]] = defaultdict(dict)


def register(kind: str) -> Callable[[Class], Class]:
    """Class decorator that lets configs name a class as `kind`.

    Registering a name again replaces it, so a notebook cell can be run twice.
    """
    if not isinstance(kind, str) or not re.fullmatch(r"[A-Za-z]\w*", kind):
        raise InputError(f'register needs a name such as @register("my_task"), not {kind!r}.')

    def add(cls: Class) -> Class:
        cls._kind = kind
        _FAMILIES[cls.family][kind] = cls
        return cls

    return add


def registered(base: Class) -> dict[str, Class]:
    """Every registered subclass of `base`, such as `Task`, by kind."""
    family = _FAMILIES[base.family]
    return {kind: cls for kind, cls in family.items() if issubclass(cls, base)}  # type: ignore[misc]


def kind_of(cls: type[Any]) -> str:
    """The registered name of a class, or else `module:Class`."""
    return vars(cls).get("_kind") or f"{cls.__module__}:{cls.__qualname__}"


def resolve(base: Class, kind: object) -> Class:
    """The subclass of `base` that `kind` names."""
    known = registered(base)
    if isinstance(kind, str) and kind in known:
        return known[kind]
    if not isinstance(kind, str) or not re.fullmatch(r"\w[\w.]*:\w+", kind):
        raise FieldError("kind", unknown(base.family, kind, known))
    module, name = kind.split(":")
    try:
        cls = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise FieldError("kind", f"cannot import {kind!r} ({error}). Check its name.") from None
    if not (isinstance(cls, type) and issubclass(cls, base)):
        raise FieldError("kind", f"{kind!r} must be a subclass of {base.__name__}.")
    return cls  # type: ignore[return-value]
