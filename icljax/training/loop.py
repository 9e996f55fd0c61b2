"""The host's part of training: pacing, logging, early stopping and divergence."""

import dataclasses
import time
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from icljax.core import IcljaxError, stream
from icljax.core.shapes import Params
from icljax.runtime.hosts import max_over_hosts
from icljax.training.settings import Train
from icljax.training.trainer import MOST_STEPS_A_CALL, State, Trainer

# Control returns to the host about this often, to answer signals and move the progress bar.
_SECONDS_A_CALL = 1.0


class DivergenceError(IcljaxError, FloatingPointError):
    """The loss, gradient or weights stopped being finite."""


@dataclasses.dataclass
class Progress:
    """How far a run has come. It is saved with the weights, as JSON.

    Attributes:
      totals: Sums of each scalar over the steps after `logged`.
      stale: Validations since the one with `best_loss`.
      step_seconds: The time a full-size step took in the fastest run of steps.
    """

    step: int = 0
    finished: bool = False
    seconds: float = 0.0
    logged: int = 0
    totals: dict[str, float] = dataclasses.field(default_factory=dict)
    best_loss: float | None = None
    stale: int = 0
    step_seconds: float | None = None


class Snapshot(NamedTuple):
    """Everything needed to carry on. `best` holds the best validated weights, if any."""

    state: State
    progress: Progress
    best: Params = None

    @property
    def params(self) -> Params:
        """The weights that the run would deliver now."""
        return self.state.params if self.best is None else self.best


def run(
    trainer: Trainer, snapshot: Snapshot, seed: int, phase: int = 0
) -> Iterator[tuple[Snapshot, dict[str, float] | None]]:
    """Trains to the end, yielding about once a second and at every log or checkpoint step.

    Each yield is a snapshot, valid until the next, and a record of scalars if one is due. A run
    that continues another's weights passes a higher `phase`, which gives it fresh data.
    """
    train, key = trainer.train, stream(seed, f"train {phase}")
    state, progress, best = trainer.place(snapshot.state), snapshot.progress, snapshot.best
    pace, settled = 1, trainer.objective.settled(trainer.learner.task)
    while not progress.finished:
        count = min(pace, _steps_to_next_event(train, progress.step))
        began = time.perf_counter()
        state, scalars = trainer.advance(state, key, progress.step, count)
        elapsed = time.perf_counter() - began
        pace = max_over_hosts(int(np.clip(count * _SECONDS_A_CALL / elapsed, 1, MOST_STEPS_A_CALL)))

        finite = np.isfinite(scalars["loss"]) & np.isfinite(scalars["grad_norm"])
        if not finite.all():
            step = progress.step + int(np.argmin(finite)) + 1
            raise DivergenceError(f"the loss or its gradient is not finite at step {step}")
        if progress.step >= settled:
            progress.step_seconds = min(progress.step_seconds or np.inf, elapsed / count)
        progress.step += count
        progress.seconds += elapsed
        for name, values in scalars.items():
            for value in values.tolist():  # One at a time, so that pacing cannot alter the sum.
                progress.totals[name] = progress.totals.get(name, 0.0) + value

        progress.finished = progress.step == train.steps
        record = {}
        if train.validates and (progress.finished or progress.step % train.validate_every == 0):
            loss = trainer.validate(state.params, stream(seed, "validation"))
            if not np.isfinite(loss):
                raise DivergenceError(f"the validation loss is not finite at step {progress.step}")
            record["validation_loss"] = loss
        if record and train.patience and progress.step > settled:
            progress.stale += 1
            if progress.best_loss is None or loss < progress.best_loss:
                best = jax.tree.map(np.array, state.params)
                progress.best_loss, progress.stale = loss, 0
            progress.finished |= progress.stale >= train.patience
        if record or progress.finished or progress.step % train.log_every == 0:
            steps = progress.step - progress.logged
            means = {name: total / steps for name, total in sorted(progress.totals.items())}
            record = {"step": progress.step, **means, **record}
            progress.logged, progress.totals = progress.step, {}
        yield Snapshot(state, progress, best), record or None


def _steps_to_next_event(train: Train, step: int) -> int:
    periods = [train.steps, train.log_every, train.checkpoint_every]
    if train.validates:
        periods.append(train.validate_every)
    return min(period - step % period for period in periods)
