"""The model store: finds, resumes or trains each model, by a hash of what decides its weights."""

import contextlib
import functools
import logging
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import filelock
import jax

from icljax.core import InputError, Learner, StorageError, stream
from icljax.core.conformance import sees_ahead
from icljax.core.keys import checked_seed
from icljax.core.shapes import Params
from icljax.learners.sizing import weight_shapes
from icljax.runs.checkpoints import Checkpoint, Checkpoints
from icljax.runs.files import digest, local_folder, writing
from icljax.runs.memory import check_memory
from icljax.runs.provenance import record_start
from icljax.runs.scalars import has_validation, scalar_log
from icljax.runs.signals import Interrupted, deferred_signals
from icljax.runs.spec import ModelSpec, layout, read_record, read_spec, write_spec
from icljax.runs.trained import Trained, from_checkpoint
from icljax.runs.user_code import CodeRecord, user_classes
from icljax.runtime.hosts import from_leader, is_leader, max_over_hosts, progress_bar
from icljax.runtime.programs import Program
from icljax.training import DivergenceError, Objective, Train
from icljax.training.loop import Progress, Snapshot, run
from icljax.training.trainer import Trainer

_log = logging.getLogger("icljax")


@functools.lru_cache(maxsize=8)
def _trainer(learner: Learner, objective: Objective, train: Train, code: str | None) -> Trainer:
    """Seeds share compiled programs, for as long as the hash of the user's `code` is the same."""
    return Trainer(learner, objective, train)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Makes `folder` and holds its lock, which the system frees if the process dies."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / ".lock")
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            _log.warning("Waiting for another command that is writing %s", folder)
            lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _require_own(folder: Path, spec: ModelSpec, seed: int) -> None:
    if not (folder / "spec.json").exists():
        return
    record = read_record(folder)
    # A user's model was found by its `code.json`, and its classes may since have gained fields.
    same = not spec.built_in or read_spec(folder).identity() in (
        spec.identity(),
        spec.replace(tag="").identity(),  # Format 1 had no tags.
    )
    if not same or record.get("seed") != seed:
        raise InputError(f"{folder} holds another model or seed. Move it away and run again.")


def _open(folder: Path, spec: ModelSpec, seed: int) -> None:
    """Makes sure that a locked folder is this model's."""
    _require_own(folder, spec, seed)
    if not spec.built_in:
        spec.code.write(folder.parent)
    if not (folder / "spec.json").exists():
        write_spec(folder, spec, seed)


class Store:
    """The models under `WORKDIR/models`. Any number of processes may share it."""

    def __init__(self, workdir: str | os.PathLike[str]) -> None:
        self.workdir = local_folder(workdir, "the workdir")

    def folder(self, spec: ModelSpec, seed: int) -> Path:
        """Where a model is, under its name or an older one, or else where it will be."""
        models, leaf = self.workdir / "models", f"seed{checked_seed(seed)}"
        names = spec.names if spec.built_in else self._names_by_code(spec)
        folders = [models / name / leaf for name in names]
        return next((folder for folder in folders if Checkpoints(folder).paths()), folders[0])

    def _names_by_code(self, spec: ModelSpec) -> list[str]:
        """The stored models that the user's present code would train, or else a free name."""
        models, code = self.workdir / "models", spec.code
        stored = {f.name: CodeRecord.read(f) for f in sorted(models.glob(f"{spec.label}-*"))}
        if same := code.matching(stored):
            return same
        # The same source can train other weights, if it reads a file that has changed.
        return [f"{spec.label}-{digest(code)}" if stored.get(spec.name) else spec.name]

    def require_writable(self) -> None:
        """Makes the store, or raises `InputError`."""
        try:
            for folder in (self.workdir, self.workdir / "models"):
                folder.mkdir(parents=True, exist_ok=True)
                tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise InputError(
                f"cannot write to the workdir {self.workdir} ({error.strerror}). "
                "Pass another --workdir."
            ) from None

    def progress(self, spec: ModelSpec, seed: int) -> Progress:
        """How far a model has trained. Writes nothing."""
        folder = from_leader(lambda: self.folder(spec, seed))
        if checkpoint := Checkpoints(folder).newest():
            from_leader(lambda: _require_own(folder, spec, seed))
        return checkpoint.progress if checkpoint else Progress()

    def get(self, spec: ModelSpec, seed: int = 0, *, label: str = "training") -> Trained:
        """The finished model, after whatever training it still needs."""
        folder, seed = from_leader(lambda: self.folder(spec, seed)), checked_seed(seed)
        with locked(folder) if is_leader() else contextlib.nullcontext():
            from_leader(lambda: _open(folder, spec, seed))
            checkpoint = Checkpoints(folder).newest(tidy=True)
            if not (checkpoint and checkpoint.progress.finished):
                self._train(spec, seed, folder, checkpoint, label)
                checkpoint = Checkpoints(folder).newest()
            elif spec.train.monitor and is_leader() and not has_validation(folder):
                _log.warning("%s was trained without monitor, so has no validation loss.", folder)
        if checkpoint is None:
            raise StorageError(f"cannot read back the checkpoints of {folder}. Check the disk.")
        return from_checkpoint(spec, folder, checkpoint)

    def _initial_params(self, spec: ModelSpec, seed: int) -> Params:
        key = stream(seed, "init")
        if spec.start is None:
            return Program(spec.learner.init, spec.learner)(key)
        params = self.get(spec.start, seed).params
        if layout(spec.start.learner) == layout(spec.learner):
            return params
        return spec.adapter.extend(key, spec.model, params)

    def _train(
        self, spec: ModelSpec, seed: int, folder: Path, last: Checkpoint | None, label: str
    ) -> None:
        check_memory(spec)
        train, checkpoints = spec.train, Checkpoints(folder)
        code = None if spec.built_in else digest(spec.code)
        trainer = _trainer(spec.learner, spec.objective, train, code)
        if last:
            snapshot = last.snapshot(jax.eval_shape(trainer.init, weight_shapes(spec.learner)))
            _log.info("Resuming %s from step %d", folder, last.progress.step)
        else:
            params = self._initial_params(spec, seed)
            if user_classes(spec.model) and sees_ahead(spec.learner, params):
                _log.warning(
                    "The model's answers depend on their own labels, so its scores will mean "
                    "nothing. A mixer may look only at earlier tokens."
                )
            snapshot = Snapshot(jax.jit(trainer.init)(params), Progress())
        first = snapshot.progress.step
        with deferred_signals() as signals, contextlib.ExitStack() as stack:
            # Every process meets here, so none starts before all can catch a signal.
            from_leader(lambda: record_start(folder, first))
            # The checkpoints will be in today's format, which an older release must refuse.
            from_leader(lambda: write_spec(folder, spec, seed))
            log = scalar_log(folder, first) if is_leader() else None
            bar = stack.enter_context(progress_bar(label, "step", total=train.steps, initial=first))
            try:
                for now, record in run(trainer, snapshot, seed, spec.phase):
                    step, stopping = now.progress.step, max_over_hosts(max(signals, default=0))
                    if record and log:
                        log(record)
                        bar.set_postfix(loss=record["loss"], refresh=False)
                    bar.update(step - bar.n)
                    if stopping or now.progress.finished or step % train.checkpoint_every == 0:
                        checkpoints.save(now)
                    if stopping:
                        break
            except DivergenceError as error:
                kept = from_leader(checkpoints.paths)
                fate = f"The last good checkpoint is {kept[0]}" if kept else "Nothing was saved yet"
                raise DivergenceError(
                    f"{label}: {error}. {fate}. Lower the learning rate, or clip the gradient."
                ) from None
        if number := max_over_hosts(max(signals, default=0)):
            raise Interrupted(number, f"Saved step {step} of {folder}.")
