"""Names for the classes and functions that configs and stored runs refer to."""

import contextlib
import contextvars
import functools
import importlib
import re
import sys
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from icljax.core.errors import FieldError, InputError, unknown
from icljax.core.fingerprints import fingerprint

Class = TypeVar("Class", bound=type[Any])

_FAMILIES: defaultdict[str, dict[str, type[Any]]] = defaultdict(dict)
_PATH = re.compile(r"(\w[\w.]*):(\w[\w.<>#]*)")
_IMPORTING = contextvars.ContextVar("importing", default=True)
_ARRAY_LIBRARIES = ("jax.numpy", "jax.nn", "jax.lax", "jax.scipy.special")
# A class or function that was made inside a function has no import path, and is found here.
_CLASSES: "weakref.WeakKeyDictionary[type[Any], None]" = weakref.WeakKeyDictionary()
_LOCAL_CLASSES: dict[str, type[Any]] = {}
_FUNCTIONS: dict[str, Callable[..., Any]] = {}


def register(kind: str) -> Callable[[Class], Class]:
    """Class decorator that lets configs name a class as `kind`.

    Registering a name again replaces it, so a notebook cell can be run twice.
    """
    if not isinstance(kind, str) or not re.fullmatch(r"[A-Za-z]\w*", kind):
        raise InputError(f'register needs a name such as @register("my_task"), not {kind!r}.')

    def add(cls: Class) -> Class:
        cls._kind = kind
        # A user's class may have a field of its own called `family`.
        families = (vars(base).get("family") for base in reversed(cls.__mro__))
        _FAMILIES[next(filter(None, families), "")][kind] = cls
        return cls

    return add


def registered(base: Class) -> dict[str, Class]:
    """Every registered subclass of `base`, such as `Task`, by kind."""
    family = _FAMILIES[base.family]
    return {kind: cls for kind, cls in family.items() if issubclass(cls, base)}  # type: ignore[misc]


def kind_of(cls: type[Any]) -> str:
    """The registered name of a class, or else `module:Class`."""
    return vars(cls).get("_kind") or f"{cls.__module__}:{cls.__qualname__}"


def exact_kind(cls: type[Any]) -> str:
    """`kind_of`, with a hash of the code if a function made the class, since it can make many."""
    if "<locals>" not in (kind := kind_of(cls)):
        return kind
    kind = f"{kind}#{fingerprint(cls)}"
    _LOCAL_CLASSES[kind] = cls
    return kind


def short_name(cls: type[Any]) -> str:
    """The letters of a class's kind, without its module, for the name of a folder."""
    return re.sub(r"\W", "", re.split(r"[:.]", kind_of(cls))[-1])[:60]


def note_class(cls: type[Any]) -> None:
    """Lets `resolve` find a class that cannot be imported."""
    _CLASSES[cls] = None


def _noted_class(kind: str) -> type[Any] | None:
    """The class of this name and code, or else the newest of this name."""
    if kind in _LOCAL_CLASSES:
        return _LOCAL_CLASSES[kind]
    named = [cls for cls in _CLASSES if kind_of(cls) == kind.partition("#")[0]][::-1]
    return next((cls for cls in named if exact_kind(cls) == kind), named[0] if named else None)


@contextlib.contextmanager
def no_imports() -> Iterator[None]:
    """For reading a stored file, which must not choose code to run."""
    token = _IMPORTING.set(False)
    try:
        yield
    finally:
        _IMPORTING.reset(token)


def _find(path: str, field: str) -> Any:
    module, _, name = path.rpartition(":")
    if module not in sys.modules and not _IMPORTING.get():
        raise FieldError(field, f"{path!r} is not defined. If you trust it, `import {module}`.")
    try:
        return functools.reduce(getattr, name.split("."), importlib.import_module(module))
    except (ImportError, AttributeError) as error:
        raise FieldError(field, f"cannot import {path!r} ({error}). Check its name.") from None


def resolve(base: Class, kind: object) -> Class:
    """The subclass of `base` that `kind` names."""
    known, kind = registered(base), base._default_kind if kind is None else kind
    if isinstance(kind, str) and kind in known:
        return known[kind]
    noted = _noted_class(kind) if isinstance(kind, str) and ":" in kind else None
    if not isinstance(kind, str) or not (noted or _PATH.fullmatch(kind)):
        raise FieldError("kind", unknown(base.family, kind, known))
    try:
        cls = _find(kind, "kind")
    except FieldError:
        if (cls := noted) is None:
            raise
    if not (isinstance(cls, type) and issubclass(cls, base)):
        raise FieldError("kind", f"{kind!r} must be a subclass of {base.__name__}.")
    return cls  # type: ignore[return-value]


def function_name(function: Callable[..., Any]) -> str:
    """`module:name`. A lambda, a partial or a local function also gets a hash of its code."""
    name = getattr(function, "__name__", type(function).__name__)
    for module in (*_ARRAY_LIBRARIES, getattr(function, "__module__", None)):
        if getattr(sys.modules.get(module or ""), name, None) is function:
            path = f"{module}:{name}"
            break
    else:
        path = f"{name}#{fingerprint(function)}"
    _FUNCTIONS[path] = function
    return path


def resolve_function(path: str, owner: type[Any]) -> Callable[..., Any]:
    """The function that a field of the class `owner` names.

    A stored file may name only an array function, one from the class's own module, or one that
    this process has already given to a task or a model. It could otherwise name `os:system`.
    """
    module, _, name = path.partition(":")
    if path in _FUNCTIONS:  # A notebook may have defined it again since.
        return getattr(sys.modules.get(module), name, _FUNCTIONS[path])
    trusted = _IMPORTING.get() or module in (*_ARRAY_LIBRARIES, owner.__module__)
    function = _find(path, "") if trusted and _PATH.fullmatch(path) else None
    home = getattr(function, "__module__", None) or ""
    native = module in _ARRAY_LIBRARIES and "." not in name or home == module
    touches_files = path in ("jax.numpy:load", "jax.numpy:save", "jax.numpy:savez")
    if not callable(function) or not (_IMPORTING.get() or native and not touches_files):
        raise FieldError(
            "", f"{path!r} is not a known function. First make a {owner.__name__} that has it."
        )
    return function
