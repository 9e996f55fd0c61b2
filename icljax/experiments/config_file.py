"""From `--config=FILE:PRESET` and `--config.a.b=v` to a config.

ml-collections' own config flags fix the set of fields when the file loads. Here, overriding a
`kind` brings in that kind's fields, which later flags can then set.
"""

import ast
import importlib.resources
import importlib.util
import inspect
import logging
import os
import re
import sys
import traceback
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from ml_collections import ConfigDict

from icljax.core import FieldError, IcljaxError, InputError, Node, node
from icljax.core.errors import unknown
from icljax.core.nodes import field_types
from icljax.core.registry import resolve
from icljax.experiments.experiment import Experiment


def read_config(argument: str, overrides: Mapping[str, str] | None = None) -> ConfigDict:
    """Runs `get_config(PRESET)` of `FILE[:PRESET]`, then sets dotted fields from their text."""
    name, colon, preset = argument.rpartition(":")
    if not colon or preset.lower().endswith(".py"):
        name, preset = argument, ""
    config = _run(_find(Path(os.path.expanduser(name))), preset)
    # Kinds go first, from the outside in, since they decide which fields there are.
    for path, text in sorted((overrides or {}).items(), key=lambda item: _order(item[0])):
        _override(config, Experiment, re.findall(r"[^.\[\]]+", path) or [path], text)
    return config


def _order(path: str) -> tuple[int, bool]:
    return path.count(".") + path.count("["), not path.endswith("kind")


def _find(path: Path) -> Path:
    if path.is_file():
        return path
    folder = Path(str(importlib.resources.files("icljax.configs")))
    shipped = {f"configs/{file.name}": file for file in folder.glob("[!_]*.py")}
    if path.as_posix() not in shipped:
        raise InputError(f"--config: no such file, and {unknown('config', str(path), shipped)}")
    logging.getLogger("icljax").info("There is no %s here, so the installed one is used.", path)
    return shipped[path.as_posix()]


def _run(path: Path, preset: str) -> ConfigDict:
    spec = importlib.util.spec_from_file_location(f"_config_{path.stem}", path)
    if spec is None or spec.loader is None:
        raise InputError(f"{path} is not a config. Pass a .py file that defines get_config().")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
        if not hasattr(module, "get_config"):
            raise InputError("it does not define get_config(). Start from configs/train.py.")
        if preset and not inspect.signature(module.get_config).parameters:
            raise InputError(f"its get_config() takes no preset. Leave out ':{preset}'.")
        config = module.get_config(preset) if preset else module.get_config()
    except IcljaxError as error:
        raise InputError(f"{path}: {error}") from None
    except Exception as error:  # The file is the user's own code, so it may raise anything.
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == spec.origin]
        raise InputError(f"{path}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from None
    if not isinstance(config, ConfigDict | dict):
        raise InputError(f"{path}: get_config() must return a ConfigDict, as icljax.node gives.")
    return config if isinstance(config, ConfigDict) else ConfigDict(config)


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
    base = next(iter(typing.get_args(hint)), hint)
    if not (isinstance(base, type) and issubclass(base, Node)):
        raise FieldError("", "has no fields of its own. Set it as a whole.")

    def overridden(child: Any, path: list[str]) -> ConfigDict:
        if not isinstance(child, ConfigDict | dict | str | None):
            raise FieldError("", f"is a group of fields, not {child!r}. Set one of its fields.")
        if not isinstance(child, ConfigDict):
            child = ConfigDict({"kind": child} if isinstance(child, str) else child)
        _override(child, base, path, text)
        return child

    with config.ignore_type():
        if typing.get_origin(hint) is not tuple:
            config[name] = overridden(config.get(name), path)
            return
        items, index = list(config.get(name, ())), path[0]
        if not (index.isdecimal() and int(index) < len(items) and path[1:]):
            raise FieldError(
                "", f"has {len(items)} items. Name a field of one, as in {name}[0].kind."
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
    whole = typing.get_args(hint)[:1] == (int,) and typing.get_origin(hint) is Annotated
    old = config.get(name)
    value = text if isinstance(old, str) else _literal(text)
    several = isinstance(old, tuple | list) or _is_optional_tuple(hint)
    if hint == tuple[str, ...] | None and value is not None and text[:1] not in "([":
        value = tuple(item.strip() for item in text.split(","))  # A name may look like a number.
    elif several and isinstance(value, str):
        value = tuple(_literal(item.strip()) for item in text.strip("()[]").split(","))
    elif isinstance(old, tuple | list) and not isinstance(value, tuple | list):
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
