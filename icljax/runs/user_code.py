"""Classes from outside icljax: where they were defined, and whether they have been edited.

Two hashes describe them. That of the *source* covers the Python code and the data that it names,
and survives upgrades. That of the *trace* covers whatever reaches the training program, by any
route, and survives refactoring, but holds only for one release of each library.
"""

import contextlib
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal

from icljax.core import InputError, Learner, Node, Task, kind_of
from icljax.core.fingerprints import fingerprint, is_built_in
from icljax.core.nodes import contents, field_types
from icljax.core.registry import resolve
from icljax.evaluation import references
from icljax.learners.sizing import weight_shapes
from icljax.runs.files import digest, read_json, write_json
from icljax.runs.provenance import library_versions
from icljax.runtime.programs import Program
from icljax.training import Objective

CONFIG_MODULES = "_config_"

# Members of a class that training does not use, so that editing one trains nothing again.
_SCORING = ("metric", "metrics", "metric_name", "lower_is_better", "references", "solved_by")
_NOT_TRAINING = (*_SCORING, "check", "decode", "encode", "label", "label_shape")


def user_classes(value: Node | tuple[Node, ...]) -> list[type[Node]]:
    """The user's own classes among some nodes and all that they hold."""
    classes = dict.fromkeys(type(part) for part in contents(value) if isinstance(part, Node))
    return [cls for cls in classes if not is_built_in(cls)]


def reference_classes(value: Node | tuple[Node, ...]) -> list[type[Learner]]:
    """The user's own classes among the references that the tasks in some nodes name."""
    tasks = [part for part in contents(value) if isinstance(part, Task)]
    kinds = dict.fromkeys(kind for task in tasks for kind in task.references)
    return [cls for kind in kinds if not is_built_in(cls := resolve(Learner, kind))]


def source_hash(value: Any, *, training_only: bool = False) -> str:
    """Of the user's classes in some nodes, and of the functions and files that fields hold."""
    held = [v for v in contents(value) if isinstance(v, PurePath) or callable(v)]
    held = [v for v in held if not isinstance(v, Node)]
    own = [v for v in contents(value) if isinstance(v, Node) and not is_built_in(type(v))]
    fields = tuple(getattr(node, name) for node in own for name in field_types(type(node)))
    texts = [v for v in contents(fields) if isinstance(v, str)]
    held += [PurePath(text) for text in texts if os.path.isfile(os.path.expanduser(text))]
    return fingerprint(*user_classes(value), *held, without=_NOT_TRAINING * training_only)


def trace_hash(learner: Learner, objective: Objective) -> tuple[str, bool]:
    """Of the gradient's and the initialiser's programs; and whether they call back to Python."""
    key = jax.random.key(0)
    gradient = jax.value_and_grad(lambda *args: objective.loss(learner, *args)[0])
    programs = [
        Program(gradient, learner).trace(weight_shapes(learner), key, 0),
        Program(lambda key: learner.init(key), learner).trace(key),
    ]
    texts = [program.lower().as_text() for program in programs]
    arrays = fingerprint(*(array for program in programs for array in _constants(program.jaxpr)))
    return digest([texts, arrays]), any("_callback" in text for text in texts)


def _constants(jaxpr: Any) -> Iterator[np.ndarray | jax.Array]:
    """The arrays that a program closes over. Its text leaves out large ones in recent JAX."""
    held = [*getattr(jaxpr, "consts", ())]
    for equation in jaxpr.eqns:
        held += [var.val for var in equation.invars if isinstance(var, Literal)]
        for inner in jax.tree.leaves(list(equation.params.values())):
            if hasattr(inner, "eqns"):
                yield from _constants(inner)
    yield from (array if isinstance(array, jax.Array) else np.asarray(array) for array in held)


class CodeRecord(NamedTuple):
    """`code.json`: the hashes of a model's fields and source, and of its trace in each setup."""

    fields: str
    source: str
    traces: dict[str, str]

    @classmethod
    def today(cls, fields: str, source: str, trace: str) -> "CodeRecord":
        """The record for this process's libraries and device."""
        setup = digest([library_versions(), jax.local_devices()[0].device_kind])
        return cls(fields, source, {setup: trace})

    @classmethod
    def read(cls, folder: Path) -> "CodeRecord | None":
        """The record in a model's folder, unless it is missing or damaged."""
        with contextlib.suppress(InputError, TypeError, ValueError):
            record = cls(**read_json(folder / "code.json", ""))
            return record._replace(traces=dict(record.traces))
        return None

    def write(self, folder: Path) -> None:
        """Adds today's trace to those that the folder has seen."""
        stored = self.read(folder)
        merged = self._replace(traces=(stored.traces if stored else {}) | self.traces)
        if merged != stored:
            write_json(folder / "code.json", merged._asdict())

    def matching(self, stored: Mapping[str, "CodeRecord | None"]) -> list[str]:
        """The names of the stored models that this code trained.

        The trace decides. For a model that this setup has not seen, the source does, unless it
        has trained several, which shows that it reads something else.
        """
        ((setup, trace),) = self.traces.items()
        records = {name: r for name, r in stored.items() if r and r.fields == self.fields}
        if same := [name for name, record in records.items() if record.traces.get(setup) == trace]:
            return same
        same = [name for name, record in records.items() if record.source == self.source]
        return same if len(same) == 1 and setup not in records[same[0]].traces else []


def forget_compiled(value: Node | tuple[Node, ...]) -> None:
    """Drops compiled code if any class is a user's, since a function it calls may have changed."""
    if user_classes(value) or reference_classes(value):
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
        for cls in user_classes(spec)
    }
    if origins:
        write_json(folder / "origins.json", origins)


def _step(origin: dict[str, Any]) -> str:
    name, module, file = origin["class"], origin["module"], origin["file"]
    if module.startswith(CONFIG_MODULES):
        return f"call `icljax.experiments.read_config({file!r})`"
    if "<locals>" in name:
        return f"call {name.partition('.<locals>')[0]} of {file or 'its notebook'}"
    if module == "__main__":
        return f"define the class {name}, as {file or 'its notebook'} does"
    return f"`import {module}` for {name}"


def advice(folder: Path) -> str | None:
    """What to run before a stored model's own classes are known, if that was recorded."""
    with contextlib.suppress(InputError, AttributeError, KeyError, TypeError):
        steps = map(_step, read_json(folder / "origins.json", "").values())
        return f"If you trust the code, first {', and '.join(dict.fromkeys(steps))}."
    return None
