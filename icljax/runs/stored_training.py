"""Training models in their folders: resuming, logs, checkpoints and signals."""

import contextlib
import functools
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import jax

from icljax.core import stream
from icljax.core.conformance import sees_ahead
from icljax.core.shapes import Params
from icljax.learners.sizing import weight_shapes
from icljax.runs.checkpoints import Checkpoint, Checkpoints
from icljax.runs.provenance import record_start
from icljax.runs.scalars import scalar_log
from icljax.runs.signals import Interrupted, deferred_signals
from icljax.runs.spec import ModelSpec, write_spec
from icljax.runs.user_code import user_classes
from icljax.runtime.hosts import from_leader, is_leader, max_over_hosts, progress_bar
from icljax.training import DivergenceError
from icljax.training.loop import Progress, Run, Snapshot, advance
from icljax.training.trainer import Trainer

_log = logging.getLogger("icljax")


class Job(NamedTuple):
    """One model to train, and what messages call it."""

    label: str
    spec: ModelSpec
    seed: int


class Unfinished(NamedTuple):
    """A job whose folder is locked, with its newest checkpoint if it has one."""

    job: Job
    folder: Path
    last: Checkpoint | None


def _run(trainer: Trainer, model: Unfinished, inherited: Callable[[Job], Params]) -> Run:
    (_, spec, seed), folder, last = model
    if last:
        snapshot = last.snapshot(jax.eval_shape(trainer.init, weight_shapes(spec.learner)))
        _log.info("Resuming %s from step %d", folder, last.progress.step)
    else:
        state = trainer.first_state(stream(seed, "init"), spec.start and inherited(model.job))
        if user_classes(spec.model) and sees_ahead(spec.learner, state.params):
            _log.warning(
                "The model's answers depend on their own labels, so its scores will mean "
                "nothing. A mixer may look only at earlier tokens."
            )
        snapshot = Snapshot(jax.device_get(state), Progress())
    return Run(spec.train, lambda: snapshot, seed, spec.phase)


def train_to_the_end(
    trainer: Trainer, models: Sequence[Unfinished], inherited: Callable[[Job], Params]
) -> dict[Path, DivergenceError]:
    """Trains and saves some models. Gives the errors of those that diverged, by folder.

    `inherited` gives the first weights of a model that starts from another. A signal saves every
    model, and then raises `Interrupted`.
    """
    runs = {_run(trainer, model, inherited): model for model in models}
    saved = {run: run.progress.step for run in runs}
    label = models[0].job.label + (f" and {len(models) - 1} more" if len(models) > 1 else "")

    def save(run: Run) -> None:
        Checkpoints(runs[run].folder).save(run.latest())
        saved[run] = run.progress.step

    with deferred_signals() as signals, contextlib.ExitStack() as stack:
        for run, ((_, spec, seed), folder, _) in runs.items():
            # Every process meets here, so none starts before all can catch a signal.
            from_leader(functools.partial(record_start, folder, saved[run]))
            # The checkpoints will be in today's format, which an older release must refuse.
            from_leader(functools.partial(write_spec, folder, spec, seed))
        logs = {run: scalar_log(runs[run].folder, saved[run]) for run in runs if is_leader()}
        total, initial = trainer.train.steps * len(runs), sum(saved.values())
        bar = stack.enter_context(progress_bar(label, "step", total=total, initial=initial))
        for records in advance(trainer, list(runs)):
            stopping = max_over_hosts(max(signals, default=0))
            for run, record in records.items():
                if record and logs:
                    logs[run](record)
                    bar.set_postfix(loss=record["loss"], refresh=False)
            bar.update(sum(run.progress.step for run in runs) - bar.n)
            for run in runs:
                step = run.progress.step
                due = stopping or run.progress.finished or step % run.train.checkpoint_every == 0
                if due and step > saved[run] and not run.failure:
                    try:
                        save(run)
                    except DivergenceError as error:  # Its weights are not finite.
                        run.failure = error
            if stopping:
                break
    if number := max_over_hosts(max(signals, default=0)):
        more = f", and {len(runs) - 1} more models" if len(runs) > 1 else ""
        first = next(iter(runs))
        raise Interrupted(number, f"Saved step {saved[first]} of {runs[first].folder}{more}.")
    return {runs[run].folder: _explained(run.failure, runs[run]) for run in runs if run.failure}


def _explained(error: DivergenceError, model: Unfinished) -> DivergenceError:
    kept = from_leader(Checkpoints(model.folder).paths)
    fate = f"The last good checkpoint is {kept[0]}" if kept else "Nothing was saved yet"
    return DivergenceError(
        f"{model.job.label}: {error}. {fate}. Lower the learning rate, or clip the gradient."
    )
