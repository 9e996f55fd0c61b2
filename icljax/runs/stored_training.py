"""Training models in their folders: resuming, logs, checkpoints and signals."""

import contextlib
import functools
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import jax

from icljax.core import stream
from icljax.core.conformance import validate_prompts
from icljax.core.shapes import Params
from icljax.evaluation import Prompts, Watch
from icljax.evaluation.identity import require_pure
from icljax.evaluation.predictors import Model
from icljax.learners.sizing import weight_shapes
from icljax.runs.checkpoints import Checkpoint, Checkpoints
from icljax.runs.history import History
from icljax.runs.provenance import record_start
from icljax.runs.saving import Saver
from icljax.runs.scalars import Log
from icljax.runs.signals import Interrupted, deferred_signals
from icljax.runs.spec import ModelSpec, write_spec
from icljax.runtime.edits import user_classes
from icljax.runtime.hosts import from_leader, is_leader, max_over_hosts
from icljax.runtime.progress import Report, stage
from icljax.training import DivergenceError
from icljax.training.forecast import seconds_for, step_work
from icljax.training.given_optimizers import delivered
from icljax.training.loop import Progress, Run, Snapshot, advance
from icljax.training.trainer import Trainer

_PROMPTS_TO_CHECK = 16
_log = logging.getLogger("icljax")


class Job(NamedTuple):
    """One model to train, and what messages call it."""

    label: str
    spec: ModelSpec
    seed: int
    watches: tuple[Watch, ...] = ()


class Claimed(NamedTuple):
    """A job whose folder is locked.

    Attributes:
      last: Its newest checkpoint, if it has one.
      inherited: Gives its first weights if it starts from another model, and otherwise None.
    """

    job: Job
    folder: Path
    last: Checkpoint | None
    history: History
    inherited: Callable[[], Params]

    @property
    def finished(self) -> Checkpoint | None:
        """Its last checkpoint, if training has ended."""
        return self.last if self.last and self.last.progress.finished else None

    @property
    def skipped(self) -> list[int]:
        """The steps to keep or to score that it had trained past before they were asked for."""
        return self.history.missing(self.last.progress.step) if self.last else []


def start_run(trainer: Trainer, model: Claimed) -> Run:
    """A model at its last checkpoint, or else at its first weights."""
    (_, spec, seed, _), folder, last, history, inherited = model
    if last:
        snapshot = last.snapshot(jax.eval_shape(trainer.init, weight_shapes(spec.learner)))
        _log.info("Resuming %s from step %d", folder, last.progress.step)
    else:
        if user_classes(spec.task):
            require_pure(spec.task)
            validate_prompts(spec.task)
        if spec.task.most_scored and (curriculum := getattr(spec.objective, "curriculum", None)):
            curriculum.require_scored_rows(spec.task)
        state = trainer.first_state(stream(seed, "init"), inherited())
        if {*user_classes(spec.model)} - {*user_classes(spec.task)}:
            questions = Prompts(task=spec.task, count=_PROMPTS_TO_CHECK).batches(stream(0, "check"))
            Model(spec.learner, state.params).require_no_leak(next(questions))
        snapshot = Snapshot(jax.device_get(state), Progress())
    return Run(spec.train, lambda: snapshot, seed, spec.phase, history.missing())


def _record(run: Run, history: History) -> None:
    if not run.failure and run.progress.step in run.pauses:
        try:
            history.record(run.progress.step, delivered(*run.latest().state), run.progress.seconds)
        except DivergenceError as error:  # Its weights are not finite.
            run.failure = error


def training_stage(
    trainer: Trainer, label: str, total: int, initial: int = 0
) -> contextlib.AbstractContextManager[Report]:
    """A stage of `total` steps."""

    def seconds() -> float:
        step = step_work(trainer.learner, trainer.objective, trainer.train)
        return seconds_for([step.times(total)])

    return stage(label, seconds, total=total, initial=initial, unit="step")


def train_to_the_end(trainer: Trainer, models: Sequence[Claimed]) -> dict[Path, DivergenceError]:
    """Trains and saves some models. Gives the errors of those that diverged, by folder.

    A signal saves every model, and then raises `Interrupted`.
    """
    runs = {start_run(trainer, model): model for model in models}
    saved = {run: run.progress.step for run in runs}
    label = models[0].job.label + (f" and {len(models) - 1} more" if len(models) > 1 else "")
    logs = {run: Log.of_training(model.folder) for run, model in runs.items() if is_leader()}
    total, initial, note = sum(run.train.steps for run in runs), sum(saved.values()), ""
    progress = training_stage(trainer, label, total, initial)
    with deferred_signals() as signals, progress as report, Saver() as saver:
        for run, ((_, spec, seed, _), folder, _, history, _) in runs.items():
            # Every process meets here, so none starts before all can catch a signal.
            from_leader(functools.partial(record_start, folder, saved[run]))
            # The checkpoints will be in today's format, which an older release must refuse.
            from_leader(functools.partial(write_spec, folder, spec, seed))
            _record(run, history)
        for run, log in logs.items():  # The steps after the checkpoint will run again.
            log.rewrite([record for record in log.read() if record["step"] <= saved[run]])
        for records in advance(trainer, list(runs)):
            stopping = max_over_hosts(max(signals, default=0))
            if any(run.progress.step in run.pauses for run in records):
                saver.wait()  # Orbax is used by one thread at a time.
            for run, record in records.items():
                _record(run, runs[run].history)  # Before a checkpoint, from which a rerun resumes.
                if record and logs:
                    logs[run].append(record)
                    note = f"loss {record['loss']:.3g}"
            report(sum(run.progress.step for run in runs), note)
            if due := [run for run in runs if _is_due(run, saved[run], stopping)]:
                saver.wait()
            for run in due:
                try:
                    saver.start(runs[run].folder, run.latest())
                    saved[run] = run.progress.step
                except DivergenceError as error:  # Its weights are not finite.
                    run.failure = error
            if stopping:
                break
    if number := max_over_hosts(max(signals, default=0)):
        more = f", and {len(runs) - 1} more models" if len(runs) > 1 else ""
        first = next(iter(runs))
        raise Interrupted(number, f"Saved step {saved[first]} of {runs[first].folder}{more}.")
    return {runs[run].folder: _explained(run.failure, runs[run]) for run in runs if run.failure}


def _is_due(run: Run, saved: int, stopping: int) -> bool:
    step = run.progress.step
    wanted = stopping or run.progress.finished or step % run.train.checkpoint_every == 0
    return bool(wanted) and step > saved and not run.failure


def _explained(error: DivergenceError, model: Claimed) -> DivergenceError:
    kept = from_leader(Checkpoints(model.folder).paths)
    fate = f"The last good checkpoint is {kept[0]}" if kept else "Nothing was saved yet"
    return DivergenceError(
        f"{model.job.label}: {error}. {fate}. Lower the learning rate, or clip the gradient."
    )
