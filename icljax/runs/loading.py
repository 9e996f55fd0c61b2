"""Opening a stored model."""

import logging
import os
from pathlib import Path

import jax

from icljax.core import InputError
from icljax.runs.checkpoints import Checkpoints
from icljax.runs.files import local_folder
from icljax.runs.garg import checkpoint_of, read_run
from icljax.runs.history import kept_checkpoints
from icljax.runs.spec import ModelSpec, read_spec
from icljax.runs.trained import Trained, from_checkpoint
from icljax.runs.user_code import CodeRecord
from icljax.runtime.edits import current_code, user_classes

_log = logging.getLogger("icljax")


def load(
    folder: str | os.PathLike[str], step: int | None = None, *, edited: bool = False
) -> Trained:
    """Opens `WORKDIR/models/NAME-HASH/seedK`, or a folder above it that holds just one model.

    It also opens a run folder of Garg et al.'s code, or one `.pt` file in it. It writes nothing and
    runs no stored code. An unfinished run gives its newest weights.

    Args:
      folder: Where the model is.
      step: One that `keep` named in training. By default, the last.
      edited: Runs the weights on your own classes even if you have changed those since training.
    """
    folder = local_folder(folder, "the folder")
    if not (folder / "spec.json").exists() and (weights := checkpoint_of(folder)):
        spec, params, found, checksum = read_run(weights, step)
        return Trained(spec, jax.device_put(params), weights.parent, found, 0.0, checksum)
    folder = _model_folder(folder)
    spec, checkpoint = read_spec(folder), Checkpoints(folder).newest()
    if step is not None:
        checkpoint = checkpoint or kept_checkpoints(folder).newest()
    if checkpoint is None:
        raise InputError(f"{folder} has no sound checkpoint. Run its training command again.")
    if step is None and not checkpoint.progress.finished:
        _log.warning("%s is at step %d of %d.", folder, checkpoint.progress.step, spec.train.steps)
    if user_classes(spec) and not edited:
        _require_same_code(spec, folder)
    model = from_checkpoint(spec, folder, checkpoint)
    return model if step is None else model.at(step)


def _require_same_code(spec: ModelSpec, folder: Path) -> None:
    if (record := CodeRecord.of_model(folder)) is None:  # Format 1 kept none.
        _log.warning("%s has no record of the code that trained it.", folder)
        return
    with current_code(spec):
        if not spec.has_code_of(record):
            raise InputError(
                f"{folder} was trained with other code or data than your classes have now. Restore "
                "them or train again, or pass edited=True to run the old weights on them."
            )


def _model_folder(folder: Path) -> Path:
    patterns = ("spec.json", "seed*/spec.json", "*/seed*/spec.json", "models/*/seed*/spec.json")
    found = sorted(path.parent for pattern in patterns for path in folder.glob(pattern))
    if not found:
        problem = "has no spec.json" if folder.is_dir() else "is not a folder"
        raise InputError(f"{folder} {problem}. Pass a folder like WORKDIR/models/NAME-HASH/seed0.")
    if len(found) > 1:
        raise InputError(f"{folder} holds {len(found)} models. Pass one, such as {found[0]}.")
    return found[0]
