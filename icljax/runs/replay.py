"""Training stored models again, for steps that they had passed before those were asked for."""

import math
from collections.abc import Sequence

import jax
import numpy as np

from icljax.core import InputError
from icljax.core.shapes import Params
from icljax.runs.scalars import read_scalars
from icljax.runs.stored_training import Claimed, start_run, training_stage
from icljax.runtime.hosts import from_leader
from icljax.training.given_optimizers import delivered
from icljax.training.loop import DivergenceError, advance
from icljax.training.trainer import Trainer


class _Replay:
    """One model's second run. A step is recorded once the next logged loss has come out alike."""

    def __init__(self, trainer: Trainer, model: Claimed) -> None:
        self.model, self.run = model, start_run(trainer, model._replace(last=None))
        records, last = from_leader(lambda: read_scalars(model.folder)), model.skipped[-1]
        steps = [int(record["step"]) for record in records]
        sums = np.cumsum(np.diff([0, *steps]) * [record["loss"] for record in records])
        self._logged = dict(zip([0, *steps], [0.0, *sums], strict=True))
        self._step, self._compared, self._sum = 0, 0, 0.0
        self._waiting: list[tuple[int, Params, float]] = []
        if steps:  # It may have been trained with another `log_every`.
            self.run.train = self.run.train.replace(log_every=steps[0])
        self.run.until = last and next((step for step in steps if step >= last), last)
        self.run.progress.finished = last == 0
        self.moved(None)

    def moved(self, record: dict[str, float] | None) -> None:
        """Accounts for the steps that the run has just taken."""
        run, step = self.run, self.run.progress.step
        if step in run.pauses:
            params = jax.tree.map(np.array, delivered(*run.latest().state))
            self._waiting.append((step, params, run.progress.seconds))
        if record:
            self._step, self._sum = step, self._sum + (step - self._step) * record["loss"]
            self._require_same_loss()
        if self._compared == step or step > max(self._logged):
            while self._waiting:
                self.model.history.record(*self._waiting.pop(0))

    def _require_same_loss(self) -> None:
        """Rounding differs between devices, and between runs on an accelerator, and it can grow."""
        if (step := self._step) not in self._logged:
            return
        count, logged = step - self._compared, self._logged[step] - self._logged[self._compared]
        if not math.isclose(self._sum, logged, rel_tol=0.01):
            raise InputError(
                f"training {self.model.folder} again gave a loss of {self._sum / count:.3g} at "
                f"step {step:,}, where it had {logged / count:.3g}, so its earlier weights cannot "
                "be recovered. Train it in a new workdir, with keep and watch set from the start."
            )
        self._compared, self._sum = step, 0.0


def replay(trainer: Trainer, models: Sequence[Claimed]) -> None:
    """Trains models again from the start, just to record the steps that they `skipped`."""
    replays = {each.run: each for each in (_Replay(trainer, model) for model in models)}
    label = f"{models[0].job.label}, again for earlier steps"
    with training_stage(trainer, label, sum(run.until or 0 for run in replays)) as report:
        for records in advance(trainer, list(replays)):
            for run, record in records.items():
                replays[run].moved(record)
            report(sum(run.progress.step for run in replays))
    if failed := next((run for run in replays if run.failure), None):
        raise DivergenceError(
            f"{replays[failed].model.job.label}, trained again: {failed.failure}."
        )
