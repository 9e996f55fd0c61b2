"""The host's part of training: pacing, logging, early stopping and divergence."""

import dataclasses
import functools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from icljax.core import IcljaxError, stream
from icljax.core.shapes import Params
from icljax.runtime.hosts import max_over_hosts
from icljax.training.given_optimizers import delivered
from icljax.training.optimizers import Rates
from icljax.training.settings import Train
from icljax.training.trainer import MAX_STEPS_PER_CALL, Member, Scalars, State, Trainer

# Control returns to the host about this often, to answer signals and move the progress bar.
_SECONDS_PER_CALL = 1.0
_SECONDS_PER_TURN = 2.0  # Long enough that swapping models costs under a percent.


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


@dataclasses.dataclass(eq=False)
class Run:
    """One model on its way through training.

    Attributes:
      latest: Gives the snapshot to start from, and later the newest one.
      phase: A run that continues another's weights has a higher one, which gives it fresh data.
      pauses: Steps at which `advance` must yield, besides those of logs and checkpoints.
      until: Ends the run at this step, before that of its settings.
      failure: Why it stopped, if it diverged.
    """

    train: Train
    latest: Callable[[], Snapshot]
    seed: int
    phase: int = 0
    pauses: Sequence[int] = ()
    until: int | None = None
    failure: DivergenceError | None = None

    def __post_init__(self) -> None:
        _, self.progress, self._best = self.latest()

    @property
    def member(self) -> Member:
        """What a trainer loads."""
        key = stream(self.seed, f"train {self.phase}")
        return Member(self.latest().state, key, Rates.of(self.train))

    def record_steps(
        self, trainer: Trainer, state: Callable[[], State], scalars: Scalars, seconds: float
    ) -> dict[str, float] | None:
        """Accounts for some steps, and gives a record of scalars if one is due."""
        train, progress, count = self.train, self.progress, len(scalars["loss"])
        self.latest = lambda: Snapshot(state(), progress, self._best)
        curriculum_steps = trainer.objective.curriculum_steps(trainer.learner.task)
        finite = np.isfinite(scalars["loss"]) & np.isfinite(scalars["grad_norm"])
        if not finite.all():
            step = progress.step + int(np.argmin(finite)) + 1
            raise DivergenceError(f"the loss or its gradient is not finite at step {step}")
        if progress.step >= curriculum_steps:
            progress.step_seconds = min(progress.step_seconds or np.inf, seconds / count)
        progress.step += count
        progress.seconds += seconds
        for name, values in scalars.items():
            for value in values.tolist():  # One at a time, so that pacing cannot alter the sum.
                progress.totals[name] = progress.totals.get(name, 0.0) + value

        progress.finished = progress.step in (train.steps, self.until)
        record = {}
        if train.validates and (progress.finished or progress.step % train.validate_every == 0):
            loss = trainer.validate(delivered(*state()), stream(self.seed, "validation"))
            if not np.isfinite(loss):
                raise DivergenceError(f"the validation loss is not finite at step {progress.step}")
            record["validation_loss"] = loss
        if record and train.patience and progress.step > curriculum_steps:
            progress.stale += 1
            if progress.best_loss is None or loss < progress.best_loss:
                self._best = jax.tree.map(np.array, delivered(*state()))
                progress.best_loss, progress.stale = loss, 0
            progress.finished |= progress.stale >= train.patience
        if progress.finished and self._best is None:
            last = state()
            self._best = None if (params := delivered(*last)) is last.params else params
        if record or progress.finished or progress.step % train.log_every == 0:
            steps = progress.step - progress.logged
            means = {name: total / steps for name, total in sorted(progress.totals.items())}
            record = {"step": progress.step, **means, **record}
            progress.logged, progress.totals = progress.step, {}
        return record or None


def advance(trainer: Trainer, runs: Sequence[Run]) -> Iterator[dict[Run, dict[str, float] | None]]:
    """Trains every run to its end, or until it diverges.

    It yields about once a second and at every log or checkpoint step: the runs that moved, each
    with its record if one is due. Runs beyond the trainer's slots take turns, the least advanced
    first, so that no device is idle until the very end.
    """
    task, pace, turn, loaded, since = trainer.learner.task, 1, list[Run](), None, 0.0
    while left := [run for run in runs if not (run.progress.finished or run.failure)]:
        stages = {run: trainer.objective.stage(task, run.progress.step) for run in left}
        can_go_on = len({stages.get(run) for run in turn}) == 1 and turn[0] in stages
        # Turns end at a log step, which keeps all the runs' events in step with each other.
        if not can_go_on or (
            since > _SECONDS_PER_TURN and turn[0].progress.logged == turn[0].progress.step
        ):
            left.sort(key=lambda run: run.progress.step)
            chosen = [run for run in left if stages[run] == stages[left[0]]][: trainer.slots]
            if set(chosen) != set(turn):
                turn, loaded = chosen, trainer.load([run.member for run in chosen])
            since = 0.0
        assert loaded is not None
        starts, end = [run.progress.step for run in turn], stages[turn[0]][1]
        count = min(pace, *(_steps_to_next_event(run, end) for run in turn))
        began = time.perf_counter()
        loaded, scalars = trainer.advance_all(loaded, starts, count)
        elapsed = time.perf_counter() - began
        since += elapsed
        pace = max_over_hosts(
            int(np.clip(count * _SECONDS_PER_CALL / elapsed, 1, MAX_STEPS_PER_CALL))
        )

        # Most calls need no copy of the states on the host.
        states, records = functools.cache(functools.partial(trainer.unload, loaded)), {}
        for i, run in enumerate(turn):
            try:
                state = functools.partial(_nth, states, i)
                records[run] = run.record_steps(trainer, state, scalars[i], elapsed)
            except DivergenceError as error:
                run.failure = error
        yield records


def _nth(states: Callable[[], list[State]], i: int) -> State:
    return states()[i]


def _steps_to_next_event(run: Run, end_of_stage: int | None) -> int:
    train, step = run.train, run.progress.step
    periods = [train.steps, train.log_every, train.checkpoint_every, end_of_stage or train.steps]
    if train.validates:
        periods.append(train.validate_every)
    periods += [pause for pause in run.pauses if pause > step]
    return min(period - step % period for period in periods)
