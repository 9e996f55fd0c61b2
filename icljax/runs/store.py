"""The model store: finds, resumes or trains each model, by a hash of what decides its weights."""

import contextlib
import functools
import logging
import os
import tempfile
from collections.abc import Hashable, Iterator, Mapping, Sequence
from pathlib import Path

import filelock

from icljax.core import InputError, StorageError, stream
from icljax.core.keys import checked_seed
from icljax.core.shapes import Params
from icljax.runs.checkpoints import Checkpoint, Checkpoints
from icljax.runs.files import digest, local_folder, writing
from icljax.runs.history import History
from icljax.runs.memory import check_memory, models_that_fit
from icljax.runs.scalars import has_validation
from icljax.runs.spec import ModelSpec, layout, read_record, read_spec, write_spec
from icljax.runs.stored_training import Job, Unfinished, replay, train_to_the_end
from icljax.runs.trained import Trained, from_checkpoint
from icljax.runs.user_code import CodeRecord
from icljax.runtime.edits import cached_until_edited, current_code
from icljax.runtime.hosts import from_leader, is_leader
from icljax.training import DivergenceError
from icljax.training.loop import Progress
from icljax.training.together import shared_settings, trainer_for
from icljax.training.trainer import Trainer

_log = logging.getLogger("icljax")


@cached_until_edited
def _trainer(spec: ModelSpec, models: int) -> Trainer:
    """Like models share a trainer, so that its program is traced only once."""
    check_memory(spec)
    trainer = trainer_for(spec.learner, spec.objective, spec.train, models, models_that_fit(spec))
    # A trainer that takes its `Rates` as arguments also serves models that differ only in those.
    shared = spec.replace(train=trainer.train, start=None)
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


def require_finished(outcomes: Sequence[Trained | DivergenceError]) -> list[Trained]:
    """The models, if none diverged. Otherwise raises the first error, and logs the others."""
    errors = list(dict.fromkeys(own for own in outcomes if isinstance(own, DivergenceError)))
    for error in errors[1:]:
        _log.warning("%s", error)
    if errors:
        raise errors[0]
    return [own for own in outcomes if isinstance(own, Trained)]


class Store:
    """The models under `WORKDIR/models`. Any number of processes may share it."""

    def __init__(self, workdir: str | os.PathLike[str]) -> None:
        self.workdir = local_folder(workdir, "the workdir")

    def folder(self, spec: ModelSpec, seed: int) -> Path:
        """Where a model is, under its name or an older one, or else where it will be."""
        models, leaf = self.workdir / "models", f"seed{checked_seed(seed)}"
        with current_code(spec):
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
        return self.get_all([Job(label, spec, seed)])[0]

    def get_all(self, jobs: Sequence[Job]) -> list[Trained]:
        """`get` for several models. Those that can share a compiled program train together.

        One that diverges does not stop the others. Its error is raised once they have finished.
        """
        return require_finished(self.try_all(jobs))

    def try_all(self, jobs: Sequence[Job]) -> list[Trained | DivergenceError]:
        """`get_all`, with the error of a model that diverged in that model's place."""
        with current_code(jobs):
            return self._try_all(jobs)

    def _try_all(self, jobs: Sequence[Job]) -> list[Trained | DivergenceError]:
        alike: dict[Hashable, list[Job]] = {}
        for job in sorted(jobs, key=lambda job: job.spec.phase):
            spec = job.spec
            program = (spec.phase, spec.learner, spec.objective, shared_settings(spec.train))
            alike.setdefault(program, []).append(job)
        outcomes: dict[tuple[ModelSpec, int], Checkpoint | DivergenceError] = {}
        folders: dict[Job, Path] = {}
        for group in alike.values():
            own = {job: from_leader(functools.partial(self.folder, *job[1:3])) for job in group}
            failed = {
                folder: error
                for (_, spec, seed, _), folder in own.items()
                if spec.start and isinstance(error := outcomes.get((spec.start, seed)), Exception)
            }
            found = self._finish({folder: job for job, folder in own.items()}, failed)
            outcomes |= {job[1:3]: found[folder] for job, folder in own.items()}
            folders |= own
        return [
            end
            if isinstance(end := outcomes[job[1:3]], DivergenceError)
            else from_checkpoint(job.spec, folders[job], end, job.watches)
            for job in jobs
        ]

    def _finish(
        self, jobs: Mapping[Path, Job], failed: Mapping[Path, DivergenceError]
    ) -> dict[Path, Checkpoint | DivergenceError]:
        """Each like model's last checkpoint, or else its error.

        The trainer is chosen for all the `jobs`, finished or not, so a resumed command chooses the
        same one, and ends with the same bits.
        """
        found: dict[Path, Checkpoint | DivergenceError] = dict(failed)
        # Every command takes its locks in this order, so no two can wait for each other.
        waiting = sorted(jobs.keys() - failed.keys())
        while waiting:
            with contextlib.ExitStack() as locks:
                wave: list[Unfinished] = []
                trainer: Trainer
                while waiting and (not wave or trainer.takes(len(wave), len(waiting))):
                    job = jobs[folder := waiting.pop(0)]
                    lock = locks.enter_context(contextlib.ExitStack())
                    last = self._claim(folder, job, lock)
                    model = Unfinished(job, folder, last, History(folder, *job[1:]))
                    model.history.record_stored()
                    if last and last.progress.finished and not model.passed_over:
                        found[folder] = last
                        lock.close()
                        continue
                    if not wave:
                        trainer = _trainer(job.spec, len(jobs))
                    wave.append(model)
                if again := [model for model in wave if model.passed_over]:
                    replay(trainer, again, self._inherited)
                left = [m for m in wave if not (m.last and m.last.progress.finished)]
                errors = train_to_the_end(trainer, left, self._inherited) if left else {}
                for _, folder, *_ in wave:
                    if not (outcome := errors.get(folder) or Checkpoints(folder).newest()):
                        raise StorageError(
                            f"cannot read back the checkpoints of {folder}. Check the disk."
                        )
                    found[folder] = outcome
        return found

    def _claim(self, folder: Path, job: Job, lock: contextlib.ExitStack) -> Checkpoint | None:
        """Locks a model's folder, and gives its newest checkpoint."""
        if is_leader():
            lock.enter_context(locked(folder))
        from_leader(lambda: _open(folder, job.spec, job.seed))
        last = Checkpoints(folder).newest(tidy=True)
        finished = last and last.progress.finished
        if finished and job.spec.train.monitor and is_leader() and not has_validation(folder):
            _log.warning("%s was trained without monitor, so has no validation loss.", folder)
        return last

    def _inherited(self, job: Job) -> Params:
        _, spec, seed, _ = job
        assert spec.start is not None
        params = self.get(spec.start, seed).params
        if layout(spec.start.learner) == layout(spec.learner):
            return params
        return spec.adapter.extend(stream(seed, "init"), spec.model, params)
