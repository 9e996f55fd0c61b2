"""The model store: finds, resumes or trains each model, by a hash of what decides its weights."""

import contextlib
import functools
import logging
import os
import tempfile
from collections.abc import Hashable, Iterator, Mapping, Sequence
from pathlib import Path

import filelock

from icljax.core import Dataset, InputError, StorageError, stream
from icljax.core.keys import checked_seed
from icljax.core.shapes import Params
from icljax.learners.sizing import weight_shapes
from icljax.runs.checkpoints import Checkpoint, Checkpoints
from icljax.runs.files import digest, local_folder, writing
from icljax.runs.history import History
from icljax.runs.memory import check_memory, models_that_fit
from icljax.runs.replay import replay
from icljax.runs.scalars import read_scalars
from icljax.runs.spec import ModelSpec, layout, read_record, read_spec, write_spec
from icljax.runs.stored_training import Claimed, Job, train_to_the_end
from icljax.runs.trained import Trained, from_checkpoint
from icljax.runs.user_code import CodeRecord
from icljax.runtime.edits import cached_until_edited, current_code, user_classes
from icljax.runtime.hosts import from_leader, is_leader
from icljax.training import DivergenceError
from icljax.training.loop import Progress
from icljax.training.model_batch import shared_settings, trainer_for
from icljax.training.trainer import Trainer

_log = logging.getLogger("icljax")


@cached_until_edited
def _trainer(spec: ModelSpec, models: int) -> Trainer:
    """Like models share a trainer, so that its program is traced only once."""
    check_memory(spec)
    trainer = trainer_for(spec.learner, spec.objective, spec.train, models, models_that_fit(spec))
    # A trainer that takes its `Rates` as arguments also serves models that differ only in those.
    shared = spec.replace(train=trainer.train, start=None, initial="", earlier=None)
    return trainer if shared == spec else _trainer(shared, models)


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


def _require_folder_of(folder: Path, spec: ModelSpec, seed: int) -> None:
    if not (folder / "spec.json").exists():
        return
    record = read_record(folder)
    # A user's model was found by its `code.json`, and its classes may since have gained fields.
    same = user_classes(spec) or read_spec(folder).identity() in (
        spec.identity(),
        spec.replace(tag="").identity(),  # Format 1 had no tags.
    )
    if not same or record.get("seed") != seed:
        raise InputError(f"{folder} holds another model or seed. Move it away and run again.")


def _open(folder: Path, spec: ModelSpec, seed: int) -> None:
    """Makes sure that a locked folder is this model's."""
    _require_folder_of(folder, spec, seed)
    if code := spec.code:
        code.write(folder.parent)
    if not (folder / "spec.json").exists():
        write_spec(folder, spec, seed)


def require_finished(outcomes: Sequence[Trained | DivergenceError]) -> list[Trained]:
    """The models, if none diverged. Otherwise raises the first error, and logs the others."""
    errors = list(dict.fromkeys(end for end in outcomes if isinstance(end, DivergenceError)))
    for error in errors[1:]:
        _log.warning("%s", error)
    if errors:
        raise errors[0]
    return [end for end in outcomes if isinstance(end, Trained)]


class Store:
    """The models under `WORKDIR/models`. Any number of processes may share it."""

    def __init__(self, workdir: str | os.PathLike[str]) -> None:
        self.workdir = local_folder(workdir, "the workdir")
        # The losses of searches that ran elsewhere, by the file that would hold one run here.
        self.given_rates: dict[Path, dict[float, float]] = {}

    def folder(self, spec: ModelSpec, seed: int) -> Path:
        """Where a model is, under its name or an older one, or else where it will be."""
        models, leaf = self.workdir / "models", f"seed{checked_seed(seed)}"
        with current_code(spec):
            names = self._names_by_code(spec, code) if (code := spec.code) else spec.names
        folders = [models / name / leaf for name in names]
        return next((folder for folder in folders if Checkpoints(folder).paths()), folders[0])

    def _names_by_code(self, spec: ModelSpec, code: CodeRecord) -> list[str]:
        """The stored models that the user's present code would train, or else a free name."""
        folders = sorted(self.workdir.glob(f"models/{spec.label}-*"))
        stored = {folder.name: CodeRecord.read(folder) for folder in folders}
        alike = {name: old for name, old in stored.items() if old and old.fields == code.fields}
        if same := code.matching(alike):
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
            from_leader(lambda: _require_folder_of(folder, spec, seed))
        return checkpoint.progress if checkpoint else Progress()

    def get(self, spec: ModelSpec, seed: int = 0, *, label: str = "training") -> Trained:
        """The finished model, after whatever training it still needs."""
        return self.get_all([Job(label, spec, seed)])[0]

    def get_all(self, jobs: Sequence[Job]) -> list[Trained]:
        """`get` for several models. Those that can share a compiled program train together.

        One that diverges does not stop the others. Its error is raised once they have finished.
        """
        return require_finished(self.try_all(jobs))

    def try_all(self, jobs: Sequence[Job]) -> list[Trained | DivergenceError]:
        """`get_all`, with the error of a model that diverged in that model's place."""
        alike: dict[Hashable, list[Job]] = {}
        for job in sorted(jobs, key=lambda job: job.spec.phase):
            spec = job.spec
            program = (spec.phase, spec.learner, spec.objective, shared_settings(spec.train))
            alike.setdefault(program, []).append(job)
        folders: dict[tuple[ModelSpec | None, int], Path] = {}
        ends: dict[Path | None, Checkpoint | DivergenceError] = {}
        with current_code(jobs):
            for group in alike.values():
                to_train = {}
                for job in group:
                    folder = from_leader(functools.partial(self.folder, job.spec, job.seed))
                    folders[job.spec, job.seed] = folder
                    start = ends.get(folders.get((job.spec.start, job.seed)))
                    if isinstance(start, DivergenceError):
                        ends[folder] = start
                    else:
                        to_train[folder] = job
                ends.update(self._finish(to_train, len({folders[job[1:3]] for job in group})))
            return [
                end
                if isinstance(end := ends[folders[job[1:3]]], DivergenceError)
                else from_checkpoint(job.spec, folders[job[1:3]], end, job.watches)
                for job in jobs
            ]

    def _finish(
        self, jobs: Mapping[Path, Job], models: int
    ) -> Iterator[tuple[Path, Checkpoint | DivergenceError]]:
        """Trains some like models, and gives each one's last checkpoint, or else its error.

        The trainer is chosen for a group of so many `models`, finished or not. So a resumed
        command chooses the same one, and ends with the same bits.
        """
        # Every command takes its locks in this order, so no two can wait for each other.
        waiting = sorted(jobs)
        while waiting:
            with contextlib.ExitStack() as locks:
                wave: list[Claimed] = []
                trainer: Trainer
                while waiting and (not wave or trainer.takes(len(wave), len(waiting))):
                    lock = locks.enter_context(contextlib.ExitStack())
                    model = self._claim(folder := waiting.pop(0), jobs[folder], lock)
                    if model.finished and not model.skipped:
                        lock.close()
                        yield folder, model.finished
                        continue
                    if not wave:
                        trainer = _trainer(model.job.spec, models)
                    wave.append(model)
                if again := [model for model in wave if model.skipped]:
                    replay(trainer, again)
                left = [model for model in wave if not model.finished]
                errors = train_to_the_end(trainer, left) if left else {}
                for _, folder, *_ in wave:
                    if not (end := errors.get(folder) or Checkpoints(folder).newest()):
                        raise StorageError(
                            f"cannot read back the checkpoints of {folder}. Check the disk."
                        )
                    yield folder, end

    def _claim(self, folder: Path, job: Job, lock: contextlib.ExitStack) -> Claimed:
        """Locks a model's folder, and reads how far it has come."""
        if is_leader():
            lock.enter_context(locked(folder))
        from_leader(lambda: _open(folder, job.spec, job.seed))
        last, history = Checkpoints(folder).newest(tidy=True), History(folder, *job[1:])
        history.record_stored()
        model = Claimed(job, folder, last, history, lambda: self._inherited(job.spec, job.seed))
        monitored = model.finished and job.spec.train.monitor and is_leader()
        if monitored and not any("validation_loss" in record for record in read_scalars(folder)):
            _log.warning("%s was trained without monitor, so has no validation loss.", folder)
        return model

    def _inherited(self, spec: ModelSpec, seed: int) -> Params:
        if not (spec.start or spec.initial):
            return None
        if not (spec.start or isinstance(spec.initial, Dataset)):
            raise InputError("the weights that it starts from are gone. Pass start again.")
        params = self.get(spec.start, seed).params if spec.start else spec.initial.arrays  # type: ignore[attr-defined]
        if layout(params) == layout(weight_shapes(spec.learner)):
            return params
        return spec.adapter.extend(stream(seed, "init"), spec.model, params)
