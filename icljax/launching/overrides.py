"""Setting a config's dotted fields from text, as `--config.a.b=v` does.

ml-collections' own config flags fix the set of fields when the file loads. Here, overriding a
`kind` brings in that kind's fields, which later flags can then set.
"""

import ast
import copy
import itertools
import re
import typing
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

from ml_collections import ConfigDict, FrozenConfigDict

from icljax.core import FieldError, InputError, Node, node, to_plain
from icljax.core.errors import unknown
from icljax.core.nodes import field_types, plain_values
from icljax.core.registry import exact_kind, resolve
from icljax.experiments.experiment import Experiment
from icljax.training.given_optimizers import is_transformation, optimizer_name

SWEEP = "sweep"
# Attributes of a config: each flag with the value that it gave, and each field's value before it.
_FLAGS, _BEFORE = "_icljax_flags", "_icljax_before_flags"


def as_text(value: Any) -> str:
    """A Python or NumPy value, a range, a node or a config, as a flag would write it."""

    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(plain, value))
        return exact_kind(value) if isinstance(value, type) else to_plain(value)

    return optimizer_name(value) if is_transformation(value) else str(plain(plain_values(value)))


def as_flags(overrides: Mapping[str, Any] | ConfigDict | None) -> dict[str, str]:
    """Values by dotted field, as text. A `ConfigDict` of overrides may nest its fields."""
    if not isinstance(overrides, Mapping | ConfigDict | None):
        raise InputError('overrides must be a dict of values by field, as in {"task.dim": 5}.')
    flags: dict[str, str] = {}
    for path, value in (overrides or {}).items():
        if isinstance(overrides, ConfigDict) and isinstance(value, ConfigDict):
            flags |= {f"{path}.{rest}": text for rest, text in as_flags(value).items()}
        else:
            flags[str(path)] = as_text(value)
    return flags


def explicit_flags(config: Any) -> dict[str, str]:
    """The overrides that a config has been given, which win over anything that a sweep brings.

    If code has since assigned to such a field, its new value takes the flag's place.
    """
    flags = {}
    for path, (text, result) in getattr(config, "__dict__", {}).get(_FLAGS, {}).items():
        if (now := _value_at(config, path)) == result:
            flags[path] = text
        elif now is not None:
            flags[path] = now
    return flags


def values_before_flags(config: Any) -> dict[str, str]:
    """As text, the earlier value of each field to which a flag has given another."""
    before = getattr(config, "__dict__", {}).get(_BEFORE, {})
    return {p: text for p, text in before.items() if text not in (None, _value_at(config, p))}


def editable_copy(config: ConfigDict) -> ConfigDict:
    """An unlocked copy that knows the same flags, which `copy.deepcopy` alone would drop."""
    duplicate = ConfigDict(config) if isinstance(config, FrozenConfigDict) else config
    duplicate = copy.deepcopy(duplicate).unlock()
    vars(duplicate).update({name: vars(config).get(name, {}) for name in (_FLAGS, _BEFORE)})
    return duplicate


def _value_at(config: Any, path: str) -> str | None:
    """A dotted field's value as text, if the config has that field."""
    try:
        for step in steps_of(path):
            config = config[int(step) if step.isdecimal() else step]
    except (LookupError, TypeError):
        return None
    return as_text(config)


def _has_sweep_field(config: Any) -> bool:
    """Whether the experiment has an ordinary field named "sweep", which then lists no settings."""
    return SWEEP in field_types(resolve(Experiment, config.get("kind")))


def swept_fields(config: Any) -> dict[str, tuple[str, ...]]:
    """The values that a config lists for each swept field, as text."""
    is_config = isinstance(config, ConfigDict | Mapping)
    if not (is_config and SWEEP in config) or _has_sweep_field(config):
        return {}
    try:
        return {path: tuple(map(str, values)) for path, values in config[SWEEP]}
    except (TypeError, ValueError):
        raise FieldError(SWEEP, 'must come from icljax.sweep(config, {"a.b": [1, 2]}).') from None


def apply_overrides(config: ConfigDict, overrides: Mapping[str, str]) -> None:
    """`sweep.FIELD` lists values for a field. Setting a swept field itself ends its sweep."""
    config.unlock()
    swept, can_sweep = swept_fields(config), not (overrides and _has_sweep_field(config))
    lists = {p: text for p, text in overrides.items() if p.startswith(f"{SWEEP}.") and can_sweep}
    flags = {path: text for path, text in overrides.items() if path not in lists}
    for path, text in lists.items():
        path, values = path.removeprefix(f"{SWEEP}."), _literal(text)
        if path in flags:
            raise FieldError(path, "is both set and swept. Leave out one of the two flags.")
        swept[path] = tuple(map(str, values if isinstance(values, tuple | list) else _items(text)))
    swept = {path: values for path, values in swept.items() if path not in flags}
    # Earlier flags outlast a change of kind, if the new kind has their fields.
    kinds = [path for path in flags if steps_of(path)[-1:] == ["kind"]]
    earlier = {p: text for p, text in explicit_flags(config).items() if p not in flags | swept}
    again = {path: text for path, text in earlier.items() if depends_on(path, kinds)}
    before = {path: _value_at(config, path) for path in flags} | vars(config).get(_BEFORE, {})
    vars(config)[_BEFORE] = before
    # A field of a swept node may exist only for some of its kinds, so it need not apply yet.
    set_fields(config, again | flags, lambda path: path in again or depends_on(path, swept))
    given = (earlier | flags).items()
    vars(config)[_FLAGS] = {path: (text, _value_at(config, path)) for path, text in given}
    if swept:
        with config.ignore_type():
            config[SWEEP] = tuple(swept.items())
    elif SWEEP in config and not _has_sweep_field(config):
        del config[SWEEP]


def depends_on(path: str, swept: Iterable[str]) -> bool:
    """Whether a field lies in a node that one of the swept fields replaces."""
    nodes = (steps_of(field.removesuffix("kind")) for field in swept)
    return any(steps_of(path)[: len(node)] == node and steps_of(path) != node for node in nodes)


def set_fields(
    config: ConfigDict, flags: Mapping[str, str], optional: Callable[[str], bool]
) -> dict[str, FieldError]:
    """Applies flags, and gives the error of each `optional` one that did not apply."""
    skipped = {}
    # Kinds go first, from the outside in, since they decide which fields there are.
    for path in sorted(flags, key=lambda path: (len(steps_of(path)), not path.endswith("kind"))):
        try:
            _override(config, Experiment, steps_of(path) or [path], flags[path])
        except FieldError as error:
            if not optional(path):
                raise
            skipped[path] = error
    return skipped


def steps_of(path: str) -> list[str]:
    """The names and numbers in a dotted field such as `entries[0].model`."""
    return re.findall(r"[^.\[\]]+", path)


def _items(text: str) -> list[str]:
    """Cuts at the commas outside brackets. Brackets around the whole list are optional."""
    depths = list(itertools.accumulate((c in "([{") - (c in ")]}") for c in text))
    if text[:1] in "([" and depths and all(depths[:-1]):
        text, depths = text[1:-1], [depth - 1 for depth in depths[1:-1]]
    cuts = [-1, *(i for i, c in enumerate(text) if c == "," and not depths[i]), len(text)]
    return [item for a, b in itertools.pairwise(cuts) if (item := text[a + 1 : b].strip())]


def _override(config: ConfigDict, base: type[Node], path: list[str], text: str) -> None:
    name, *rest = path
    if base.family and name == "kind":
        _change_kind(config, base, text)
        return
    cls = resolve(base, config.get("kind")) if base.family else base
    hints = {k: hint for k, hint in field_types(cls).items() if k not in cls.given}
    if name not in hints:
        raise FieldError(name, unknown("field", name, [*hints, *["kind"] * bool(base.family)]))
    try:
        if rest:
            _descend(config, name, hints[name], rest, text)
        else:
            _assign(config, name, hints[name], text)
    except FieldError as error:
        raise error.under(name) from None


def _descend(config: ConfigDict, name: str, hint: Any, path: list[str], text: str) -> None:
    """Overrides a field of the node at `name`, or of one item in a tuple of nodes."""
    hint = typing.get_args(hint)[0] if _is_optional_tuple(hint) else hint
    base = next(iter(typing.get_args(hint)), hint)
    if not (isinstance(base, type) and issubclass(base, Node)):
        raise FieldError("", "has no fields of its own. Set it as a whole.")

    def overridden(child: Any, path: list[str]) -> ConfigDict:
        if not isinstance(child, ConfigDict | dict | str | None):
            raise FieldError("", f"is a group of fields, not {child!r}. Set one of its fields.")
        if not isinstance(child, ConfigDict):
            child = ConfigDict({"kind": child} if isinstance(child, str) else child)
        _override(child.unlock(), base, path, text)
        return child

    with config.ignore_type():
        if typing.get_origin(hint) is not tuple:
            config[name] = overridden(config.get(name), path)
            return
        items, index = list(config.get(name) or ()), path[0]
        if not (index.isdecimal() and int(index) < len(items) and path[1:]):
            raise FieldError(
                "", f"has {len(items)} items. Name a field of one, as in {name}[0].FIELD."
            )
        items[int(index)] = overridden(items[int(index)], path[1:]).to_dict()
        config[name] = tuple(items)


def _change_kind(config: ConfigDict, base: type[Node], kind: str) -> None:
    """Takes the new kind's fields and defaults, but keeps shared values that the config chose."""
    old, new = node(resolve(base, config.get("kind", kind))), node(resolve(base, kind))
    for name in list(config):
        untouched = name in old and name in new and config[name] == old[name] != new[name]
        if untouched or name not in field_types(resolve(base, kind)):
            del config[name]
    config.update({name: value for name, value in new.items() if name not in config}, kind=kind)


def _is_optional_tuple(hint: Any) -> bool:
    return any(typing.get_origin(option) is tuple for option in typing.get_args(hint))


def _assign(config: ConfigDict, name: str, hint: Any, text: str) -> None:
    """Sets one field, reading the text as its annotation and its present value suggest."""
    whole = typing.get_args(hint)[:1] == (int,) and typing.get_origin(hint) is Annotated
    old = config.get(name)
    is_text = hint in (str, Path) or isinstance(old, str) and not text.startswith("{")
    if hint in (str | None, Path | None):
        is_text = text.lower() != "none"
    value = text if is_text else _literal(text)
    several = isinstance(old, tuple | list) or _is_optional_tuple(hint)
    if hint == tuple[str, ...] | None and value is not None and text[:1] not in "([":
        value = tuple(_items(text))  # A name may look like a number.
    elif several and isinstance(value, str):
        value = tuple(map(_literal, _items(text)))
    elif isinstance(old, tuple | list) and not isinstance(value, tuple | list | None):
        value = (value,)
    if whole and not isinstance(value, int | float):
        # Other fields may be computed from this one, before the node can check it.
        raise FieldError("", f"must be a whole number, not {text!r}.")
    try:
        with config.ignore_type():
            config[name] = value
    except (ValueError, OverflowError) as error:
        raise FieldError("", f"cannot be {text!r:.40} ({error}).") from None


def _literal(text: str) -> Any:
    words = {"true": True, "false": False, "none": None}
    try:
        return words[text.lower()] if text.lower() in words else ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        return text
