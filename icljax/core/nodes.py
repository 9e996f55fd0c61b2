"""Config nodes: frozen, checked dataclasses, and their plain `{kind, fields...}` form."""

import dataclasses
import numbers
import types
import typing
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, TypeVar, dataclass_transform

from ml_collections import ConfigDict

from icljax.core.errors import FieldError, InputError, unknown
from icljax.core.registry import kind_of, resolve

AnyNode = TypeVar("AnyNode", bound="Node")
_FLOAT32_MAX = 3.4e38


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Node:
    """Every subclass is a frozen, hashable dataclass whose fields are checked by their types.

    Attributes:
      family: The registry of this class and its subclasses; empty for plain settings.
      given: Fields that the parent node supplies, and that configs therefore leave out.
    """

    family: ClassVar[str] = ""
    given: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)
        # Node keeps instances frozen, so a second, explicit @dataclass does no harm.
        del cls.__setattr__, cls.__delattr__

    def __setattr__(self, name: str, value: object) -> None:
        raise dataclasses.FrozenInstanceError(f"{name} is frozen; use .replace({name}=...)")

    def __post_init__(self) -> None:
        for name, hint in field_types(type(self)).items():
            try:
                object.__setattr__(self, name, _coerce(getattr(self, name), hint, self))
            except FieldError as error:
                raise error.under(name) from None
        self.check()

    def check(self) -> None:
        """Raises `FieldError` for fields that are valid alone but not together."""

    def replace(self: AnyNode, **changes: Any) -> AnyNode:
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]


def field_types(cls: type[Any]) -> dict[str, Any]:
    """The annotation of each field of a node class, apart from those that it derives."""
    hints = typing.get_type_hints(cls, include_extras=True)
    return {field.name: hints[field.name] for field in dataclasses.fields(cls) if field.init}


def _own_fields(cls: type[Any]) -> list[dataclasses.Field[Any]]:
    return [f for f in dataclasses.fields(cls) if f.init and f.name not in cls.given]


def build(base: type[AnyNode], config: Any, **given: Any) -> AnyNode:
    """Makes a node of `base`'s family from a kind, a mapping or a `ConfigDict`."""
    return _build(base, config, given)


def _build(base: type[AnyNode], config: Any, given: Mapping[str, Any]) -> AnyNode:
    if isinstance(config, ConfigDict):
        config = config.to_dict()
    if isinstance(config, str) and base.family:
        config = {"kind": config}
    if isinstance(config, type):
        raise FieldError("", f"is a class. Make one, as in {config.__name__}(...).")
    if isinstance(config, Node):
        raise FieldError("", f"must be a {base.__name__}, not a {type(config).__name__}.")
    if not isinstance(config, Mapping):
        raise FieldError("", f"is a group of fields, not {config!r}. Set one of its fields.")
    values = dict(config)
    cls = resolve(base, values.pop("kind", None)) if base.family else base
    if missing := ", ".join(sorted(getattr(cls, "__abstractmethods__", ()))):
        raise FieldError("kind", f"{kind_of(cls)!r} is incomplete. Define {missing}.")
    fields = {field.name: field for field in _own_fields(cls)}
    for name in values:
        if name not in fields:
            raise FieldError(name, unknown("field", name, [*fields, *["kind"] * bool(base.family)]))
    for name, field in fields.items():
        if name not in values and field.default is field.default_factory is dataclasses.MISSING:
            raise FieldError(name, "has no default. Give it a value.")
    return cls(**values, **{name: given[name] for name in cls.given})


def to_plain(value: Any, *, defaults: bool = True) -> Any:
    """A node as JSON-ready data; `defaults=False` leaves out fields at their default."""
    if isinstance(value, tuple):
        return tuple(to_plain(item, defaults=defaults) for item in value)
    if not isinstance(value, Node):
        return value
    plain = {"kind": kind_of(type(value))} if value.family else {}
    for field in _own_fields(type(value)):
        if defaults or getattr(value, field.name) != field.default:
            plain[field.name] = to_plain(getattr(value, field.name), defaults=defaults)
    return plain


def node(cls: type[Node], **values: Any) -> ConfigDict:
    """A config for `cls` with every default written out, so that flags can override each."""
    plain = {"kind": kind_of(cls)} if cls.family else {}
    for field in _own_fields(cls):
        if field.default is not dataclasses.MISSING:
            plain[field.name] = to_plain(field.default)
    return ConfigDict(plain | values)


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
    if origin is Annotated:
        value = _coerce(value, args[0], parent)
        if value not in args[1]:
            raise FieldError("", f"must be {args[1]}, not {value:,}.")
    elif origin is Literal:
        if value not in args:
            raise FieldError("", unknown("value", value, map(str, args)))
    elif origin in (types.UnionType, typing.Union) and args[1:] == (type(None),):
        return None if value is None else _coerce(value, args[0], parent)
    elif origin is tuple and args[-1] is ...:
        items = value if isinstance(value, list | tuple) else [value]
        if not items:
            raise FieldError("", "is empty. Give at least one value.")
        return tuple(_coerce_item(i, item, args[0], parent) for i, item in enumerate(items))
    elif isinstance(hint, type) and issubclass(hint, Node) and not isinstance(value, hint):
        return _build(hint, value, vars(parent))
    elif hint in (int, float):
        number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if not (number and abs(value) < _FLOAT32_MAX and (hint is float or value == int(value))):
            what = "whole" if hint is int else "finite"
            raise FieldError("", f"must be a {what} number within float32, not {value!r:.40}.")
        return hint(value)
    elif hint in (bool, str) and not isinstance(value, hint):
        raise FieldError("", f"must be {'text' if hint is str else 'True or False'}: {value!r}.")
    return value
