"""All that decides a model's weights, apart from the seed."""

import contextlib
import functools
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
from icljax.core.nodes import identity, is_revised
from icljax.core.registry import no_imports, short_name
from icljax.core.shapes import Params
from icljax.learners import Adapter, Full
from icljax.learners.sizing import count_parameters, weight_shapes
from icljax.runs.files import digest, read_json, write_json
from icljax.runs.user_code import CodeRecord, advice, setup_hash, training_identity, write_origins
from icljax.runtime.edits import cached_until_edited, source_hash, user_classes
from icljax.runtime.numerics import unusual_settings
from icljax.training import Objective, Plain, Train

FORMAT_VERSION = 2
_RESTORE = "Restore it, or delete it and run the training command again."


class ModelSpec(Node):
    """A model to train.

    Attributes:
      start: A model whose trained weights, for the same seed, this one starts from.
      initial: A `Dataset` of the very weights that it starts from, in place of `start`.
      earlier: The recorded tasks that those weights were trained on.
      tag: Any text. It keeps this model apart from one that would otherwise be shared with it,
        for a study of something incidental, such as a kernel's rounding.
    """

    task: Task
    model: Learner
    adapter: Adapter = Full()
    objective: Objective = Plain()
    train: Train = Train()
    start: "ModelSpec | None" = None
    initial: str = ""
    earlier: tuple[Task, ...] | None = None
    tag: str = ""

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
        if self.start and self.initial:
            raise FieldError("initial", "takes the place of start. Give one of the two.")
        given = getattr(self.initial, "on_host", self.start and weight_shapes(self.start.learner))
        if given and self.model.comes_trained and layout(given) != layout(weight_shapes(learner)):
            fix = "Keep its adapter and symbols, or start from the source, with no warm start."
            raise FieldError("start", f"has other trained weights than this language model. {fix}")
        if given and layout(given) not in (layout(weight_shapes(m)) for m in (self.model, learner)):
            raise FieldError("start", "has weights of other shapes. Give both the same model.")

    @functools.cached_property
    def learner(self) -> Learner:
        """The model with its adapter: what is trained, stored and scored."""
        return self.adapter.attach(self.model)

    @property
    def phase(self) -> int:
        """A number above that of its `start`. Each phase trains on other prompts."""
        return self.start.phase + 1 if self.start else int(self.initial[:12] or "0", 16)

    @property
    def parameters(self) -> int:
        """The number of weights."""
        return count_parameters(self.learner)

    @property
    def label(self) -> str:
        """The kinds of the model, the task and the objective."""
        return "_".join(short_name(type(part)) for part in (self.model, self.task, self.objective))

    @property
    def name(self) -> str:
        """LABEL-HASH, the folder in the store that a new model gets."""
        code = [_source_hash(self)] if user_classes(self) else []
        return f"{self.label}-{digest([self.identity(), code, *self._settings()])}"

    @property
    def names(self) -> tuple[str, ...]:
        """`name`, then the older one under which format 1 would have stored these weights."""
        if is_revised(self) or self._settings() or user_classes(self):
            return (self.name,)
        older = f"{self.label}-{digest([self._format_1_identity(), []])}"
        # Format 1 had no tags, so its name may be the very one that a tag keeps clear of.
        taken = (self.replace(tag="") if self.tag else self).name
        return (self.name,) if older == taken else (self.name, older)

    @staticmethod
    def _settings() -> list[Any]:
        return [settings] if (settings := unusual_settings()) else []

    def identity(self) -> dict[str, Any]:
        """The fields that change the weights by more than rounding, and the classes' revisions."""
        plain = {"train": {}} | identity(self)
        return plain | {"start": self.start and self.start.identity()}

    def _format_1_identity(self) -> dict[str, Any]:
        plain = {k: v for k, v in to_plain(self, defaults=False).items() if k != "tag"}
        train = plain.pop("train", {})
        plain["train"] = {k: v for k, v in train.items() if k not in Train.bookkeeping}
        return plain | {"start": self.start and self.start._format_1_identity()}

    @property
    def training_identity(self) -> str:
        """Of its training program, if that has code of the user's. Otherwise its name suffices."""
        return _trace_hash(self) if user_classes(self) else ""

    @property
    def code(self) -> CodeRecord | None:
        """The hashes by which the store knows the model, if it has classes of the user's."""
        if not (trace := self.training_identity):
            return None
        fields = digest([self.identity(), *self._settings()])
        return CodeRecord(fields, _source_hash(self), {setup_hash(): trace}, _code_hash(self))

    def has_code_of(self, stored: CodeRecord) -> bool:
        """Whether the user's classes are as a stored model had them."""
        # Tracing runs the task's sampler, which may need data that predicting does not.
        with contextlib.suppress(Exception):
            return not (code := self.code) or bool(code.matching({"": stored}))
        return bool({_code_hash(self), _source_hash(self)} & {stored.code, stored.source})


def _code_hash(spec: ModelSpec) -> str:
    return source_hash(spec, training_only=True, outside=False)


@cached_until_edited
def _source_hash(spec: ModelSpec) -> str:
    return source_hash(spec, training_only=True)


@cached_until_edited
def _trace_hash(spec: ModelSpec) -> str:
    trace, calls_back = training_identity(spec.learner, spec.objective)
    # A program shows nothing of the Python behind a callback, nor an objective's stages and
    # validation, nor how an adapter takes over the weights of `start`.
    hidden = _source_hash(spec) if calls_back else source_hash((spec.objective, spec.adapter))
    return digest([trace, hidden, spec.start and _trace_hash(spec.start)])


def layout(params: Params) -> tuple[Any, ...]:
    """Equal for two sets of weights if either can take the other's place."""
    leaves, structure = jax.tree.flatten(params)
    return structure, [leaf.shape for leaf in leaves]


def spec_record(spec: ModelSpec, seed: int | None) -> dict[str, Any]:
    """The content of `spec.json`, with every default spelled out."""
    about = {"format_version": FORMAT_VERSION, "seed": seed, "jax_settings": unusual_settings()}
    return about | to_plain(spec)


def write_spec(folder: Path, spec: ModelSpec, seed: int | None) -> None:
    """Writes `spec.json`."""
    write_origins(folder, spec)
    write_json(folder / "spec.json", spec_record(spec, seed))


def _readable(record: Any, path: Path) -> dict[str, Any]:
    version = record.get("format_version") if isinstance(record, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path} has no format_version. {_RESTORE}")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade icljax."
        )
    return record


def read_record(folder: Path) -> dict[str, Any]:
    """The data in `spec.json`, in a format that this release reads."""
    return _readable(read_json(path := folder / "spec.json", _RESTORE), path)


def read_spec(folder: Path) -> ModelSpec:
    """Reads `spec.json`."""
    return spec_from(
        read_json(path := folder / "spec.json", _RESTORE, object_hook=any_backend), path
    )


def spec_from(record: Any, path: Path) -> ModelSpec:
    """The spec in a record from `path`. It imports nothing, so a file cannot choose code to run."""
    about = ("format_version", "seed", "jax_settings")
    fields = {k: v for k, v in _readable(record, path).items() if k not in about}
    try:
        with no_imports():
            return build(ModelSpec, fields)
    except FieldError as error:
        if error.path.endswith("kind") and (step := advice(path.parent)):
            raise InputError(f"{path} uses classes that are not defined here. {step}") from None
        hint = " If it is your own, import its module first." if "unknown" in error.problem else ""
        raise InputError(f"{path}: {error}{hint * error.path.endswith('kind')}") from None


def any_backend(fields: dict[str, Any]) -> dict[str, Any]:
    """Reads a GPU kernel's backend as "auto", since this machine may lack that GPU."""
    on_gpu = fields.get("backend") in ("pallas", "triton", "mosaic")
    return fields | {"backend": "auto"} if on_gpu else fields
