"""Classes from outside icljax: where they were defined, and whether they have been edited.

Two hashes describe them. That of the *source* covers the Python code and the data that it names,
and survives upgrades. That of the *trace* covers whatever reaches the training program, by any
route, and survives refactoring, but holds only for one release of each library.
"""

import contextlib
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax

from icljax.core import InputError, Learner, Node, kind_of
from icljax.learners.sizing import weight_shapes
from icljax.runs.files import digest, read_json, write_json
from icljax.runs.provenance import library_versions
from icljax.runtime.edits import user_classes
from icljax.runtime.identity import Identity, identify
from icljax.runtime.programs import Program
from icljax.training import Objective

CONFIG_MODULES = "_config_"


def setup_hash() -> str:
    """Of this process's libraries and kind of device, on which a trace depends."""
    return digest([library_versions(), jax.local_devices()[0].device_kind])


def training_identity(learner: Learner, objective: Objective) -> Identity:
    """Of the programs for the gradient and for the initial weights."""
    key = jax.random.key(0)
    gradient = jax.value_and_grad(lambda *args: objective.loss(learner, *args)[0])
    return identify(
        Program(gradient, learner).trace(weight_shapes(learner), key, 0),
        Program(lambda key: learner.init(key), learner).trace(key),
    )


class CodeRecord(NamedTuple):
    """`code.json`: the hashes of a model's fields and source, and of its trace in each setup.

    Attributes:
      code: The hash of the source without the files that it reads, which predicting may not need.
    """

    fields: str
    source: str
    traces: dict[str, str]
    code: str = ""

    @classmethod
    def read(cls, folder: Path) -> "CodeRecord | None":
        """The record in a model's folder, unless it is missing or damaged."""
        with contextlib.suppress(InputError, TypeError, ValueError):
            record = cls(**read_json(folder / "code.json", ""))
            return record._replace(traces=dict(record.traces))
        return None

    @classmethod
    def of_model(cls, folder: Path) -> "CodeRecord | None":
        """A saved model has its own record, and the seeds in a store share one."""
        return cls.read(folder) or cls.read(folder.resolve().parent)

    def write(self, folder: Path) -> None:
        """Adds today's trace to those that the folder has seen."""
        stored = self.read(folder)
        merged = self._replace(traces=(stored.traces if stored else {}) | self.traces)
        if merged != stored:
            write_json(folder / "code.json", merged._asdict())

    def matching(self, stored: Mapping[str, "CodeRecord"]) -> list[str]:
        """The names of the stored models that this code trained.

        The trace decides. For a model that this setup has not seen, the source does, unless it
        has trained several, which shows that it reads something else.
        """
        ((setup, trace),) = self.traces.items()
        if same := [name for name, record in stored.items() if trace in record.traces.values()]:
            return same
        same = [name for name, record in stored.items() if record.source == self.source]
        return same if len(same) == 1 and setup not in stored[same[0]].traces else []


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
        return f"call `icljax.launching.read_config({file!r})`"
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
