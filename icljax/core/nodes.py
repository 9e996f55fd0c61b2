"""Config nodes: frozen, checked dataclasses, and their plain `{kind, fields...}` form."""

import collections.abc
import dataclasses
import enum
import functools
import numbers
import types
import typing
from collections.abc import Callable, Hashable, Iterator, Mapping
from pathlib import Path, PurePath
from typing import Annotated, Any, ClassVar, Literal, TypeVar, dataclass_transform

import jax
import numpy as np
import optax
from ml_collections import ConfigDict, FieldReference

from icljax.core.datasets import Dataset, reattached
from icljax.core.errors import FieldError, InputError, unknown
from icljax.core.fingerprints import is_built_in
from icljax.core.limits import Range
from icljax.core.registry import (
    exact_kind,
    function_name,
    kind_of,
    note_class,
    resolve,
    resolve_function,
)

AnyNode = TypeVar("AnyNode", bound="Node")
_FLOAT32_MAX = 3.4e38
_SEQUENCES = (tuple, list, collections.abc.Sequence)
_FROM_ARRAYS = (*_SEQUENCES, int, float, bool)


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Node:
    """Every subclass is a frozen, hashable dataclass whose fields are checked by their types.

    Attributes:
      family: The registry of this class and its subclasses; empty for plain settings.
      given: Fields that the parent node supplies, and that configs therefore leave out.
      _default_kind: The kind of a family's node whose config names none.
      _may_be_empty: The tuple fields of a built-in class that may hold no values.
      _revision: A built-in class raises it when a correction changes the weights that it trains.
        It is part of a model's name, so that no model from before the correction is reused.
    """

    family: ClassVar[str] = ""
    given: ClassVar[tuple[str, ...]] = ()
    _default_kind: ClassVar[str | None] = None
    _may_be_empty: ClassVar[tuple[str, ...]] = ()
    _revision: ClassVar[int] = 0

    def __init_subclass__(cls) -> None:
        # A dataclass would ignore a new default for an inherited field, if it had no annotation.
        for base in filter(dataclasses.is_dataclass, cls.__bases__):
            for name in (field.name for field in dataclasses.fields(base) if field.init):
                if name in vars(cls) and not isinstance(vars(cls)[name], property):
                    cls.__annotations__.setdefault(name, field_types(base)[name])
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)
        # Node keeps instances frozen, so a second, explicit @dataclass does no harm.
        del cls.__setattr__, cls.__delattr__
        cls.__hash__ = _naming_the_field(cls.__hash__)  # type: ignore[assignment, method-assign]
        note_class(cls)

    def __setattr__(self, name: str, value: object) -> None:
        raise dataclasses.FrozenInstanceError(f"{name} is frozen; use .replace({name}=...)")

    def __post_init__(self) -> None:
        for name, hint in field_types(type(self)).items():
            value = getattr(self, name)
            empty = name in self._may_be_empty and isinstance(value, tuple | list) and not value
            try:
                object.__setattr__(self, name, () if empty else _coerce(value, hint, self))
            except FieldError as error:
                raise error.under(name) from None
        self.check()

    def check(self) -> None:
        """Raises `FieldError` for fields that are valid alone but not together."""

    @property
    def _incidental(self) -> tuple[str, ...]:
        """Fields that change only speed, logs or rounding, and so are not in a model's name."""
        return ()

    def replace(self: AnyNode, **changes: Any) -> AnyNode:
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]


def _naming_the_field(plain_hash: Callable[[Any], int]) -> Callable[[Any], int]:
    def __hash__(self: Any) -> int:
        try:
            return plain_hash(self)
        except TypeError:
            for field in dataclasses.fields(self):
                if not isinstance(value := getattr(self, field.name), Hashable):
                    raise _unusable(value).under(field.name) from None
            raise

    return __hash__


def _unusable(value: Any) -> FieldError:
    return FieldError(
        "",
        f"a field cannot hold a {type(value).__name__}. Use numbers, text, tuples, a path or a "
        "function, or for arrays a text field with icljax.Dataset.of(arrays).",
    )


def field_types(cls: type[Any]) -> dict[str, Any]:
    """The annotation of each field of a node class, apart from those that it derives."""
    return _field_types(cls)  # type: ignore[arg-type]


@functools.lru_cache(maxsize=1024)
def _field_types(cls: type[Any]) -> dict[str, Any]:
    try:
        hints = typing.get_type_hints(cls, include_extras=True)
    except NameError as error:
        raise InputError(f"{cls.__name__}'s annotations: {error}. Import it at the top.") from None
    return {field.name: hints[field.name] for field in dataclasses.fields(cls) if field.init}


def contents(value: Any) -> Iterator[Any]:
    """A node, then all that its fields hold, at any depth."""
    yield value
    if isinstance(value, Node):
        value = tuple(getattr(value, field.name) for field in dataclasses.fields(value))  # type: ignore[arg-type]
    for item in value if isinstance(value, tuple) else ():
        yield from contents(item)


def _config_fields(cls: type[Any]) -> list[dataclasses.Field[Any]]:
    return [f for f in dataclasses.fields(cls) if f.init and f.name not in cls.given]


def build(base: type[AnyNode], config: Any, /, **given: Any) -> AnyNode:
    """Makes a node of `base`'s family from a kind, a mapping or a `ConfigDict`."""
    if isinstance(config, ConfigDict):
        config = config.to_dict()
    if isinstance(config, str) and base.family:
        config = {"kind": config}
    if isinstance(config, type):
        raise FieldError("", f"is a class. Make one, as in {config.__name__}(...).")
    if isinstance(config, Node):
        raise FieldError("", f"must be a {base.__name__}, not a {type(config).__name__}.")
    if not isinstance(config, Mapping):
        if hasattr(config, "shape") or isinstance(config, list | tuple):
            fix = "For your own data, use icljax.tasks.from_arrays(x, y)." * (base.family == "task")
            problem = f"must be a {base.__name__}, not of type {type(config).__name__}. {fix}"
            raise FieldError("", problem.strip())
        raise FieldError("", f"is a group of fields, not {config!r:.60}. Set one of its fields.")
    values = dict(config)
    cls = resolve(base, values.pop("kind", None)) if base.family else base
    if missing := ", ".join(sorted(getattr(cls, "__abstractmethods__", ()))):
        raise FieldError("kind", f"{kind_of(cls)!r} is incomplete. Define {missing}.")
    fields = {field.name: field for field in _config_fields(cls)}
    for name in values:
        if name not in fields:
            raise FieldError(name, unknown("field", name, [*fields, *["kind"] * bool(base.family)]))
    for name, field in fields.items():
        if name not in values and field.default is field.default_factory is dataclasses.MISSING:
            raise FieldError(name, "has no default. Give it a value.")
    return cls(**values, **{name: given[name] for name in cls.given})


def to_plain(value: Any, *, defaults: bool = True) -> Any:
    """A node as JSON-ready data; `defaults=False` leaves out fields at their default."""
    return _plain(value, defaults, essential=False)


def identity(value: Any) -> Any:
    """What decides a node's results, as JSON-ready data: no incidental field, and any revision.

    Fields at their defaults are left out, so that a release which adds a field keeps old names.
    """
    return _plain(value, defaults=False, essential=True)


def _plain(value: Any, defaults: bool, essential: bool) -> Any:
    if isinstance(value, tuple | list):
        return tuple(_plain(item, defaults, essential) for item in value)
    if isinstance(value, enum.Enum) and not isinstance(value, str | int):
        return value.name
    if isinstance(value, PurePath):
        return str(value)
    if not isinstance(value, Node):
        return function_name(value) if callable(value) else value
    kind = kind_of if essential else exact_kind
    plain: dict[str, Any] = {"kind": kind(type(value))} if value.family else {}
    if essential and (revised := revision(type(value))):
        plain["_revision"] = revised
    for field in _config_fields(type(value)):
        held = getattr(value, field.name)
        if field.name == "kind" and value.family:
            raise FieldError("kind", "names the class in a config. Give the field another name.")
        if essential:
            wanted = field.name not in value._incidental and _matters(held, field.default)
        else:
            wanted = defaults or held != field.default
        if wanted:
            try:
                plain[field.name] = _plain(_storable(held), defaults, essential)
            except FieldError as error:
                raise error.under(field.name) from None
    return plain


def _storable(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_storable, value))
    if isinstance(value, Node | str | int | float | enum.Enum | PurePath | None) or callable(value):
        return value
    raise _unusable(value)


def _matters(value: Any, default: Any) -> bool:
    """Whether a field holds a corrected class, or differs from its default in an essential way."""
    if is_revised(value):
        return True
    holds_nodes = any(isinstance(part, Node) for part in contents(default))
    return identity(value) != identity(default) if holds_nodes else bool(value != default)


def is_revised(value: Any) -> bool:
    """Whether a node, or any that it holds, is of a class that has been corrected."""
    return any(revision(type(part)) for part in contents(value) if isinstance(part, Node))


def revision(cls: type[Node]) -> int:
    """The number of corrections to a class and those that it inherits from."""
    return sum(vars(base).get("_revision", 0) for base in cls.__mro__)


def node(cls: type[Node], **values: Any) -> ConfigDict:
    """A config for `cls` with every default written out, so that flags can override each."""
    plain: dict[str, Any] = {"kind": exact_kind(cls)} if cls.family else {}
    for field in _config_fields(cls):
        if field.default is not dataclasses.MISSING:
            plain[field.name] = to_plain(field.default)
    plain |= values
    for name, hint in field_types(cls).items():
        if name in plain and {str, optax.GradientTransformation} <= {*typing.get_args(hint)}:
            plain[name] = FieldReference(plain[name], object)  # Or it would take only text.
    return ConfigDict(plain)


def choose_preset(name: str, **presets: Any) -> Any:
    """The preset called `name`, or an error that suggests the nearest."""
    if name not in presets:
        raise InputError(unknown("preset", name, presets))
    return presets[name]


def _coerce_item(index: int, value: Any, hint: Any, parent: Node) -> Any:
    try:
        return _coerce(value, hint, parent)
    except FieldError as error:
        raise (error.under(f"[{index}]") if error.path else error) from None


def _coerce(value: Any, hint: Any, parent: Node) -> Any:
    """Checks `value` against its annotation, and gives it one canonical type."""
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    if isinstance(value, np.generic | range) or (
        isinstance(value, np.ndarray | jax.Array) and (origin or hint) in _FROM_ARRAYS
    ):
        value = list(value) if isinstance(value, range) else value.tolist()
    if origin is Annotated:
        value = _coerce(value, args[0], parent)
        if isinstance(args[1], Range) and value not in args[1]:
            raise FieldError("", f"must be {args[1]}, not {value:,}.")
    elif origin is Literal:
        if value not in args:
            raise FieldError("", unknown("value", value, map(str, args)))
    elif origin in (types.UnionType, typing.Union) and args[1:] == (type(None),):
        return None if value is None else _coerce(value, args[0], parent)
    elif (origin or hint) in _SEQUENCES:
        items = value if isinstance(value, list | tuple) else [value]
        if not items and is_built_in(type(parent)):
            raise FieldError("", "is empty. Give at least one value.")
        fixed_length = origin is tuple and args and ... not in args
        hints = args if fixed_length else (*args, Any)[:1] * len(items)
        if len(hints) != len(items):
            raise FieldError("", f"must have {len(hints)} values, not {len(items)}.")
        return tuple(map(_coerce_item, range(len(items)), items, hints, [parent] * len(items)))
    elif (origin or hint) is collections.abc.Callable:
        if not callable(value):
            return resolve_function(str(value), type(parent))
        function_name(value)  # From now on, a stored run may name it.
    elif hint in (Path, PurePath) and isinstance(value, str):
        return hint(value)
    elif isinstance(hint, enum.EnumType) and not isinstance(value, hint):
        members = {_plain(member, True, False): member for member in hint}  # type: ignore[var-annotated]
        if value not in members:
            raise FieldError("", unknown("value", value, map(str, members)))
        return members[value]
    elif isinstance(hint, type) and issubclass(hint, Node) and not isinstance(value, hint):
        return build(hint, value, **vars(parent))
    elif hint in (int, float):
        number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if not (number and abs(value) < _FLOAT32_MAX and (hint is float or value == int(value))):
            what = "whole" if hint is int else "finite"
            raise FieldError("", f"must be a {what} number within float32, not {value!r:.40}.")
        return hint(value)
    elif hint in (str, Dataset) and isinstance(value, np.ndarray | jax.Array | dict):
        raise FieldError("", "must be text. For arrays, pass icljax.Dataset.of(arrays).")
    elif hint in (bool, str) and not isinstance(value, hint):
        raise FieldError("", f"must be {'text' if hint is str else 'True or False'}: {value!r}.")
    elif hint in (str, Dataset):
        return reattached(value)
    elif isinstance(value, list):
        return tuple(_coerce(item, Any, parent) for item in value)
    return value


def plain_values(value: Any) -> Any:
    """`value` with Python's numbers and lists in place of arrays, ranges and `ConfigDict`s."""
    if isinstance(value, np.generic | np.ndarray | jax.Array):
        array = np.asarray(value)
        # By way of text, so that float32's 0.1 stays 0.1.
        return (array.astype(str).astype(float) if array.dtype.kind == "f" else array).tolist()
    if isinstance(value, ConfigDict | Mapping):
        return {key: plain_values(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return (tuple if isinstance(value, tuple) else list)(map(plain_values, value))
    return value
