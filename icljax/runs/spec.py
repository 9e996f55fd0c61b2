"""All that decides a model's weights, apart from the seed."""

import functools
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from icljax.core import (
    FieldError,
    InputError,
    Learner,
    Node,
    Task,
    build,
    kind_of,
    to_plain,
)
from icljax.learners import Adapter, Full
from icljax.learners.sizing import count_parameters, weight_shapes
from icljax.runs.files import digest, read_json, write_json
from icljax.runs.origins import advice, foreign_classes, write_origins
from icljax.training import Objective, Plain, Train

FORMAT_VERSION = 1


class ModelSpec(Node):
    """A model to train.

    Attributes:
      start: A model whose trained weights, for the same seed, this one starts from.
    """

    task: Task
    model: Learner
    adapter: Adapter = Full()
    objective: Objective = Plain()
    train: Train = Train()
    start: "ModelSpec | None" = None

    def check(self) -> None:
        if self.model.task != self.task:
            raise FieldError(
                "model",
                "was built for another task, or an earlier definition of it. Build it again.",
            )
        if not self.model.trainable:
            kind = kind_of(type(self.model))
            raise FieldError("model.kind", f"{kind!r} has nothing to train. Use one such as 'icl'.")
        self.objective.check_training(self.task, self.train.steps)
        try:
            learner = self.learner
        except FieldError as error:
            raise error.under("adapter") from None
        if self.start and layout(self.start.learner) not in map(layout, (self.model, learner)):
            raise FieldError("start", "has weights of other shapes. Give both the same model.")

    @functools.cached_property
    def learner(self) -> Learner:
        """The model with its adapter: what is trained, stored and scored."""
        return self.adapter.attach(self.model)

    @property
    def phase(self) -> int:
        """How many models come before this one through `start`."""
        return self.start.phase + 1 if self.start else 0

    @property
    def parameters(self) -> int:
        """The number of weights."""
        return count_parameters(self.learner)

    @functools.cached_property
    def name(self) -> str:
        """NAME-HASH, the model's folder in the store."""
        kinds = (kind_of(type(part)) for part in (self.model, self.task, self.objective))
        label = "_".join(re.sub(r"\W", "", kind.rpartition(":")[2]) for kind in kinds)
        return f"{label}-{digest([self.identity(), self._foreign_code()])}"

    def identity(self) -> dict[str, Any]:
        """The fields that affect the weights.

        Fields at their defaults are left out, so that a release which adds a field still finds
        the models stored before it.
        """
        plain = to_plain(self.replace(start=None), defaults=False)
        train = plain.pop("train", {})
        plain["train"] = {k: v for k, v in train.items() if k not in Train.bookkeeping}
        return plain | {"start": self.start and self.start.identity()}

    @property
    def built_in(self) -> bool:
        """Whether every class involved is icljax's own."""
        return not foreign_classes(self)

    def _foreign_code(self) -> list[Any]:
        """Hashes of the traced gradient and initialiser, if any class comes from outside icljax.

        An edit to a user's task or mixer, or to anything that it calls, then renames the model.
        """
        if self.built_in:
            return []
        key, learner = jax.random.key(0), self.learner
        loss = jax.jit(jax.value_and_grad(lambda *args: self.objective.loss(learner, *args)[0]))
        programs = (
            loss.trace(weight_shapes(learner), key, 0),
            jax.jit(lambda key: learner.init(key)).trace(key),
        )
        texts = [program.lower(lowering_platforms=("cpu",)).as_text() for program in programs]
        return [digest(texts), self.start and self.start.name]


def layout(learner: Learner) -> tuple[Any, ...]:
    """Equal for two learners if each can use the other's parameters."""
    leaves, structure = jax.tree.flatten(weight_shapes(learner))
    return structure, [leaf.shape for leaf in leaves]


def write_spec(folder: Path, spec: ModelSpec, seed: int) -> None:
    """Writes `spec.json`, with every default spelled out."""
    write_origins(folder, spec)
    data = {"format_version": FORMAT_VERSION, "seed": seed, **to_plain(spec)}
    write_json(folder / "spec.json", data)


def read_spec(folder: Path, *, any_backend: bool = False) -> ModelSpec:
    """Reads `spec.json`. It imports nothing, so a stored file cannot choose code to run.

    `any_backend` reads the backend "pallas" as "auto", for a machine that may lack that GPU.
    """
    path = folder / "spec.json"
    fix = "Restore it, or delete it and run the training command again."
    data = read_json(path, fix, object_hook=_any_backend if any_backend else None)
    version = data.get("format_version") if isinstance(data, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path} has no format_version. {fix}")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade icljax."
        )
    for kind in _kinds(data):
        module, colon, _ = kind.partition(":")
        if colon and module not in sys.modules:
            fix = advice(folder) or f"If you trust it, `import {module}` first."
            raise InputError(f"{path} uses {kind!r}. {fix}")
    try:
        fields = {k: v for k, v in data.items() if k not in ("format_version", "seed")}
        return build(ModelSpec, fields)
    except FieldError as error:
        if error.path.endswith("kind") and (step := advice(folder)):
            raise InputError(f"{path} uses classes that are not defined here. {step}") from None
        hint = " If it is your own, import its module first." if error.path.endswith("kind") else ""
        raise InputError(f"{path}: {error}{hint}") from None


def stored_seed(folder: Path) -> Any:
    """The seed that `spec.json` records."""
    return read_json(folder / "spec.json", "Restore it.").get("seed")


def _any_backend(fields: dict[str, Any]) -> dict[str, Any]:
    return fields | {"backend": "auto"} if fields.get("backend") == "pallas" else fields


def _kinds(data: Any) -> Iterator[str]:
    """Every string that could be read as `module:Class`: a node may be written as its bare kind."""
    if isinstance(data, str) and re.fullmatch(r"\w[\w.]*:\w+", data):
        yield data
    for item in data.values() if isinstance(data, dict) else data if isinstance(data, list) else ():
        yield from _kinds(item)
