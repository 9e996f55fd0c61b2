"""Orbax checkpoints with a checksum, in `checkpoints/STEP`."""

import dataclasses
import functools
import hashlib
import json
import logging
import shutil
import uuid
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from orbax.checkpoint import v1 as ocp

from icljax.core import InputError
from icljax.core.shapes import Params
from icljax.runtime.hosts import from_leader
from icljax.training.loop import DivergenceError, Progress, Snapshot
from icljax.training.trainer import State

_KEEP = 2
_log = logging.getLogger("icljax")


class Checkpoint(NamedTuple):
    """A checkpoint as read. Weights are flat, by dotted name; the optimizer's arrays, in order."""

    path: Path
    arrays: dict[str, Any]
    progress: Progress
    checksum: str

    def params(self, like: Params) -> Params:
        """The weights to use: the best validated ones if there are any, else the last."""
        return self._weights("best" if "best" in self.arrays else "params", like)

    def snapshot(self, like: State) -> Snapshot:
        """The whole training state, in the structure of `like`."""
        optimizer = self._shaped(self.arrays["optimizer"], like.optimizer)
        best = self.params(like.params) if "best" in self.arrays else None
        return Snapshot(State(self._weights("params", like.params), optimizer), self.progress, best)

    def _weights(self, group: str, like: Params) -> Params:
        return self._shaped([self.arrays[group].get(name) for name in _named(like)], like)

    def _shaped(self, arrays: list[Any], like: Any) -> Any:
        leaves, structure = jax.tree.flatten(like)
        if [getattr(a, "shape", None) for a in arrays] != [leaf.shape for leaf in leaves]:
            raise InputError(
                f"{self.path} holds arrays of other shapes than its spec.json describes. "
                "Restore the spec and the code that it was trained with."
            )
        return jax.tree.unflatten(structure, arrays)


def _named(params: Params) -> dict[str, Any]:
    pairs = jax.tree.leaves_with_path(params)
    return {jax.tree_util.keystr(p, simple=True, separator=".") or "_": a for p, a in pairs}


def _checksum(arrays: dict[str, Any], progress: dict[str, Any]) -> str:
    total = hashlib.sha256(json.dumps(progress, sort_keys=True).encode())
    for name, array in _named(arrays).items():
        total.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    return total.hexdigest()


def _alone() -> ocp.Context:
    """Lets one process read a checkpoint without waiting for the others."""
    context = ocp.Context()
    context.multiprocessing.primary_host = jax.process_index()
    context.multiprocessing.active_processes = {jax.process_index()}
    return context


class Checkpoints:
    """The newest two checkpoints of one model. Only the holder of its lock may change them."""

    def __init__(self, model_folder: Path) -> None:
        self.folder = model_folder.absolute() / "checkpoints"

    def paths(self) -> list[Path]:
        """Completed checkpoints, newest first. Orbax gives a save its final name last."""
        found = [path for path in self.folder.glob("*") if path.name.isdecimal()]
        return sorted(found, key=lambda path: -int(path.name))

    def save(self, snapshot: Snapshot) -> None:
        """Saves finite weights, then drops older checkpoints. Every process must call it."""
        state, progress, best = snapshot
        arrays = {"params": _named(state.params), "optimizer": jax.tree.leaves(state.optimizer)}
        if best is not None:
            arrays["best"] = _named(best)
        arrays = jax.tree.map(np.array, arrays)
        if not all(np.isfinite(array).all() for array in jax.tree.leaves(arrays)):
            raise DivergenceError(f"the weights are not finite after step {progress.step}")
        facts = dataclasses.asdict(progress)
        metadata: Any = {"progress": facts, "sha256": _checksum(arrays, facts)}
        ocp.save(
            from_leader(lambda: self.folder / str(progress.step)), arrays, custom_metadata=metadata
        )
        from_leader(self._drop_old)

    def _drop_old(self) -> None:
        for old in self.paths()[_KEEP:]:
            shutil.rmtree(old.rename(old.with_name(f"{old.name}.tmp")))

    def newest(self, *, tidy: bool = False) -> Checkpoint | None:
        """The newest sound checkpoint. Damaged ones are named in a warning.

        `tidy` also renames them to `STEP.damaged-ID`, and removes what a killed save left behind.
        """
        if tidy:
            from_leader(self._drop_leftovers)
        # Orbax numbers its operations, so every process must read just what the others read.
        for path in from_leader(self.paths):
            try:
                return _read(path)
            except MemoryError:
                raise
            except Exception as error:  # Damage surfaces as almost any error of Orbax's readers.
                reason = " ".join(str(error).split())[:80]
                _log.warning("Checkpoint %s is damaged, so it is passed over (%s).", path, reason)
                if tidy:
                    aside = path.with_name(f"{path.name}.damaged-{uuid.uuid4().hex[:6]}")
                    from_leader(functools.partial(path.rename, aside))
        return None

    def _drop_leftovers(self) -> None:
        for leftover in self.folder.glob("*tmp*"):
            shutil.rmtree(leftover, ignore_errors=True)


def _read(path: Path) -> Checkpoint:
    with _alone():
        metadata: Any = ocp.metadata(path).custom_metadata
        arrays = ocp.load(path)
    if _checksum(arrays, metadata["progress"]) != metadata["sha256"]:
        raise ValueError("its checksum does not match")
    if metadata["progress"]["step"] != int(path.name):
        raise ValueError("it holds another step than its name says")
    return Checkpoint(path, arrays, Progress(**metadata["progress"]), metadata["sha256"])
