"""Checkpoints with a checksum, in `checkpoints/STEP`."""

import dataclasses
import functools
import hashlib
import json
import logging
import shutil
import uuid
from collections.abc import Callable
from pathlib import Path
from time import sleep
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.tree_util import DictKey, SequenceKey, keystr

from icljax.core import InputError, StorageError
from icljax.core.shapes import Params
from icljax.runs import orbax_files
from icljax.runs.files import DISK_FIX
from icljax.runs.orbax_files import Damaged
from icljax.runtime.hosts import from_leader
from icljax.training.given_optimizers import GIVEN
from icljax.training.loop import DivergenceError, Progress, Snapshot
from icljax.training.trainer import State

_SECONDS_BEFORE_REREADING = 0.5
_log = logging.getLogger("icljax")


class Checkpoint(NamedTuple):
    """A checkpoint as read: "params", "optimizer" and perhaps "best", each flat and by name."""

    path: Path
    arrays: dict[str, Any]
    progress: Progress
    checksum: str

    def params(self, like: Params) -> Params:
        """The weights to use: the best validated ones if there are any, else the last."""
        return self._restored("best" if "best" in self.arrays else "params", _names(like), like)

    def last_params(self, like: Params) -> Params:
        """The weights at its own step."""
        return self._restored("params", _names(like), like)

    def snapshot(self, like: State) -> Snapshot:
        """The whole training state, in the structure of `like`."""
        params = self.last_params(like.params)
        optimizer = self._restored("optimizer", _optimizer_names(like), like.optimizer)
        best = self.params(like.params) if "best" in self.arrays else None
        return Snapshot(State(params, optimizer), self.progress, best)

    def _restored(self, group: str, names: list[str], like: Any) -> Any:
        stored, (leaves, structure) = self.arrays.get(group, {}), jax.tree.flatten(like)
        if isinstance(stored, list):  # Format 1 kept the optimizer's arrays in optax's order.
            stored = dict(zip(names, stored, strict=True)) if len(stored) == len(names) else {}
        arrays = [
            stored.get(name) if leaf.size else np.zeros(leaf.shape, leaf.dtype)
            for name, leaf in zip(names, leaves, strict=True)
        ]
        if [getattr(a, "shape", None) for a in arrays] != [leaf.shape for leaf in leaves]:
            raise InputError(
                f"{self.path} holds arrays of other shapes than its spec describes. "
                "Restore the spec and the code that it was trained with."
            )
        return jax.tree.unflatten(structure, arrays)


def _dotted(path: Any) -> str:
    return keystr(tuple(path), simple=True, separator=".")


def _names(tree: Any) -> list[str]:
    return [_dotted(path) or "_" for path, _ in jax.tree.leaves_with_path(tree)]


def _optimizer_names(state: State) -> list[str]:
    """Such as "mu.params.read_in.kernel": optax's name for a statistic, then the weight's.

    Places in optax's chains are left out, so that a release which adds a link still reads these.
    The step counters then share the name "count", and they are all equal. A user's chain may have
    two links of one kind, so it keeps its places.
    """
    weights = {path for path, _ in jax.tree.leaves_with_path(state.params)}
    names = []
    for path, _ in jax.tree.leaves_with_path(state.optimizer):
        end = next((i for i in range(1, len(path)) if path[i:] in weights), len(path))
        statistic = [
            k for k in path[:end] if not (isinstance(k, SequenceKey) or "inner_state" in str(k))
        ]
        names.append(_dotted(path if DictKey(GIVEN) in path else [*statistic, *path[end:]]))
    return names


def _by_name(names: list[str], tree: Any) -> dict[str, np.ndarray]:
    """Without empty arrays, which Orbax refuses."""
    named: dict[str, np.ndarray] = {}
    for name, leaf in zip(names, jax.tree.leaves(tree), strict=True):
        array = np.array(leaf)
        if array.size and not np.array_equal(named.setdefault(name, array), array, equal_nan=True):
            raise InputError(f"two weights have the dotted name {name!r}. Rename one of them.")
    return named


def weights_by_name(params: Params) -> dict[str, np.ndarray]:
    """Weights as they are stored."""
    return _by_name(_names(params), params)


def checksum_of(arrays: dict[str, Any], progress: dict[str, Any]) -> str:
    """Of some arrays and of the facts that are stored beside them."""
    total = hashlib.sha256(json.dumps(progress, sort_keys=True).encode())
    for name, array in zip(_names(arrays), jax.tree.leaves(arrays), strict=True):
        total.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    return total.hexdigest()


def _read(path: Path, step: int) -> Checkpoint:
    arrays, metadata = orbax_files.read(path)
    try:
        progress, checksum = Progress(**metadata["progress"]), metadata["sha256"]
        sound = checksum_of(arrays, metadata["progress"]) == checksum
    except (AttributeError, KeyError, TypeError):
        raise Damaged("its metadata is incomplete") from None
    if not sound:
        raise Damaged("its checksum does not match")
    if progress.step != step:
        raise Damaged("it holds another step than its name says")
    return Checkpoint(path, arrays, progress, checksum)


class Checkpoints:
    """One model's checkpoints. Only the holder of its lock may change them.

    Every process must make the same calls. The leader alone touches the files.
    """

    def __init__(self, folder: Path, name: str = "checkpoints", keep_last: int | None = 2) -> None:
        self.folder, self._keep_last = folder.absolute() / name, keep_last

    def _entries(self) -> list[Path]:
        try:
            return list(self.folder.iterdir())  # `glob` would take a failing disk for an empty one.
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise StorageError(
                f"cannot read {self.folder} ({error.strerror}). Try again."
            ) from None

    def paths(self) -> list[Path]:
        """Completed checkpoints, newest first. A save gets its final name last."""
        found = [path for path in self._entries() if path.name.isdecimal()]
        return sorted(found, key=lambda path: -int(path.name))

    def steps(self) -> list[int]:
        """Those of `paths`, in rising order."""
        return sorted(int(path.name) for path in self.paths())

    def at(self, step: int) -> Checkpoint:
        """The checkpoint of one of `steps`."""

        def read() -> Checkpoint:
            try:
                return _read(self.folder / str(step), step)
            except Damaged as error:
                raise InputError(
                    f"{self.folder / str(step)} is damaged ({error}). Delete it, and run its "
                    "training command again."
                ) from None

        return from_leader(read)

    def save(self, snapshot: Snapshot) -> None:
        """`write`, by the leader."""
        from_leader(lambda: self.write(snapshot))

    def write(self, snapshot: Snapshot) -> None:
        """Saves finite weights, reads them back, and only then drops older checkpoints."""
        self.writer(snapshot)()

    def writer(self, snapshot: Snapshot) -> Callable[[], None]:
        """`write` in two parts. This one copies and checks the arrays, and gives the other."""
        state, progress, best = snapshot
        arrays = {
            "params": weights_by_name(state.params),
            "optimizer": _by_name(_optimizer_names(state), state.optimizer),
            "best": weights_by_name(best),
        }
        # A user's optimizer may hold infinity on purpose, such as for the best loss so far.
        checked = (a for group in arrays.values() for k, a in group.items() if GIVEN not in k)
        if not all(np.isfinite(array).all() for array in checked):
            raise DivergenceError(f"the weights are not finite after step {progress.step}")
        arrays = {group: named for group, named in arrays.items() if named}
        return functools.partial(self._commit, arrays, dataclasses.asdict(progress))

    def _commit(self, arrays: dict[str, Any], facts: dict[str, Any]) -> None:
        draft = self.folder / f"{facts['step']}.tmp"
        try:
            self.folder.mkdir(exist_ok=True)
            self._drop_leftovers()
            orbax_files.write(
                draft, arrays, {"progress": facts, "sha256": checksum_of(arrays, facts)}
            )
            _read(draft, facts["step"])
            draft.rename(draft.with_suffix(""))
            for old in self.paths()[self._keep_last :] if self._keep_last else ():
                old.rename(old.with_suffix(".tmp"))
        except (Damaged, OSError) as error:
            raise StorageError(f"cannot save to {self.folder} ({error}). {DISK_FIX}") from None
        finally:
            self._drop_leftovers()

    def newest(self, *, tidy: bool = False) -> Checkpoint | None:
        """The newest sound checkpoint. Damaged ones are named in a warning.

        `tidy` also renames them to `STEP.damaged-ID`, and removes what a killed save left behind.
        If the disk fails, this raises `StorageError` and changes nothing.
        """
        return from_leader(lambda: self._newest(tidy))

    def _newest(self, tidy: bool) -> Checkpoint | None:
        if tidy:
            self._drop_leftovers()
        for path in self.paths():
            # A network drive can briefly show a file as missing or short, so damage must repeat.
            for pause in (0, _SECONDS_BEFORE_REREADING):
                sleep(pause)
                try:
                    return _read(path, int(path.name))
                except Damaged as error:
                    reason = str(error)
            _log.warning("Checkpoint %s is damaged, so it is skipped (%s).", path, reason)
            if tidy:
                path.rename(path.with_name(f"{path.name}.damaged-{uuid.uuid4().hex[:6]}"))
        return None

    def _drop_leftovers(self) -> None:
        for leftover in self._entries():
            if leftover.name[0].isdecimal() and "tmp" in leftover.name:
                shutil.rmtree(leftover, ignore_errors=True)
