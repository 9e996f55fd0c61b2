"""Classes from outside icljax: where they were defined, and keeping up with edits to them."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from icljax.core import InputError, Node, kind_of
from icljax.core.nodes import field_types
from icljax.evaluation import references
from icljax.learners.sizing import weight_shapes
from icljax.runs.files import read_json, write_json

CONFIG_MODULES = "_config_"


def _parts(value: Any) -> Iterator[Node]:
    if isinstance(value, Node):
        yield value
        value = tuple(getattr(value, name) for name in field_types(type(value)))
    for item in value if isinstance(value, tuple) else ():
        yield from _parts(item)


def foreign_classes(value: Node | tuple[Node, ...]) -> list[type[Node]]:
    """The user's own classes among some nodes and all that they hold."""
    classes = dict.fromkeys(type(part) for part in _parts(value))
    return [cls for cls in classes if not cls.__module__.startswith("icljax.")]


def forget_compiled(value: Node | tuple[Node, ...]) -> None:
    """Drops compiled code if any class is a user's, since a function it calls may have changed."""
    if foreign_classes(value):
        jax.clear_caches()
        weight_shapes.cache_clear()
        references.cache_clear()


def write_origins(folder: Path, spec: Node) -> None:
    """Writes `origins.json`, if the model has classes of the user's."""
    origins = {
        kind_of(cls): {
            "class": cls.__qualname__,
            "module": cls.__module__,
            "file": getattr(sys.modules.get(cls.__module__), "__file__", None),
        }
        for cls in foreign_classes(spec)
    }
    if origins:
        write_json(folder / "origins.json", origins)


def _step(origin: dict[str, Any]) -> str:
    name, module, file = origin["class"], origin["module"], origin["file"]
    if module.startswith(CONFIG_MODULES):
        return f"call `icljax.experiments.read_config({file!r})`"
    if module == "__main__":
        return f"define the class {name}, as {file or 'its notebook'} does"
    return f"`import {module}` for {name}"


def advice(folder: Path) -> str | None:
    """What to run before a stored model's own classes are known, if that was recorded."""
    with contextlib.suppress(InputError, AttributeError, KeyError, TypeError):
        steps = map(_step, read_json(folder / "origins.json", "").values())
        return f"If you trust the code, first {', and '.join(dict.fromkeys(steps))}."
    return None
