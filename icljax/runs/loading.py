"""Opening a stored model."""

import dataclasses
import logging
import os
from pathlib import Path

import jax

from icljax.core import InputError
from icljax.runs import hub
from icljax.runs.checkpoints import Checkpoint, Checkpoints
from icljax.runs.files import local_folder
from icljax.runs.garg import checkpoint_of, read_run
from icljax.runs.history import kept_checkpoints
from icljax.runs.model_file import SUFFIX, read_model
from icljax.runs.spec import ModelSpec, read_spec
from icljax.runs.trained import Trained, from_checkpoint
from icljax.runs.user_code import CodeRecord
from icljax.runtime.edits import current_code, user_classes

_log = logging.getLogger("icljax")


def load(
    folder: str | os.PathLike[str], step: int | None = None, *, edited: bool = False
) -> Trained:
    """Opens any model but a pretrained language model. See `icljax.load`."""
    on_hub = isinstance(folder, str) and folder.startswith(hub.PREFIX)
    path = hub.download(str(folder)) if on_hub else local_folder(folder, "the folder")
    if not (path / "spec.json").exists() and (weights := checkpoint_of(path)):
        spec, params, found, checksum = read_run(weights, step)
        return Trained(spec, jax.device_put(params), weights.parent, found, 0.0, checksum)
    if (path := _model_path(path)).is_dir():
        spec, checkpoint, code = read_spec(path), _newest(path, step), CodeRecord.of_model(path)
    else:
        spec, checkpoint, code = read_model(path)
    if step is None and not checkpoint.progress.finished:
        _log.warning("%s is at step %d of %d.", path, checkpoint.progress.step, spec.train.steps)
    if user_classes(spec) and not edited:
        _require_same_code(spec, code, path)
    model = dataclasses.replace(from_checkpoint(spec, path, checkpoint), code=code)
    return model if step is None else model.at(step)


def _newest(folder: Path, step: int | None) -> Checkpoint:
    checkpoint = Checkpoints(folder).newest()
    if step is not None:
        checkpoint = checkpoint or kept_checkpoints(folder).newest()
    if checkpoint is None:
        raise InputError(f"{folder} has no sound checkpoint. Run its training command again.")
    return checkpoint


def _require_same_code(spec: ModelSpec, record: CodeRecord | None, path: Path) -> None:
    if record is None:  # Format 1 kept none.
        _log.warning("%s has no record of the code that trained it.", path)
        return
    with current_code(spec):
        if not spec.has_code_of(record):
            raise InputError(
                f"{path} was trained with other code or data than your classes have now. Restore "
                "them or train again, or pass edited=True to run the old weights on them."
            )


def _model_path(folder: Path) -> Path:
    if folder.suffix.lower() == SUFFIX:
        return folder
    patterns = ("spec.json", "seed*/spec.json", "*/seed*/spec.json", "models/*/seed*/spec.json")
    found = sorted(path.parent for pattern in patterns for path in folder.glob(pattern))
    if not (found := found or sorted(folder.glob(f"*{SUFFIX}"))):
        problem = "has no spec.json" if folder.is_dir() else "is not a folder"
        raise InputError(
            f"{folder} {problem}. Pass a folder like WORKDIR/models/NAME-HASH/seed0, or a "
            f"{SUFFIX} file."
        )
    if len(found) > 1:
        raise InputError(f"{folder} holds {len(found)} models. Pass one, such as {found[0]}.")
    return found[0]
