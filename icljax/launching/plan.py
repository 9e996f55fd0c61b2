"""What a run has left to do: the models, their arithmetic, and the time that it would take."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from icljax.experiments.experiment import Experiment
from icljax.launching.collection import distinct
from icljax.launching.tuning import Tuner, trial_jobs
from icljax.reporting import text
from icljax.runs import ModelSpec, Store
from icljax.runs.checkpoints import Checkpoints
from icljax.runs.stored_training import Job
from icljax.training.forecast import SECONDS_TO_COMPILE, Work, seconds_for, step_work, work_of


def _status(store: Store, job: Job) -> tuple[str, int, Path | str]:
    """In words, then the steps that are left, and the model's folder."""
    progress, folder = store.progress(job.spec, job.seed), store.folder(job.spec, job.seed)
    if progress.finished:
        return "stored", 0, folder
    saved = Checkpoints(folder).paths()
    damaged = "damaged, " * bool(saved and int(saved[0].name) > progress.step)
    words = f"to resume from step {progress.step:,}" if progress.step else "to train"
    return damaged + words, job.spec.train.steps - progress.step, folder


def _work(spec: ModelSpec, steps: int) -> Work:
    return step_work(spec.learner, spec.objective, spec.train).times(steps)


def _duration(seconds: float) -> str:
    units = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}
    unit = next((name for name, size in units.items() if seconds >= 2 * size), "seconds")
    return f"{float(f'{seconds / units[unit]:.2g}'):,g} {unit}"


class Plan:
    """What is left of some experiments, for a run that trains the models in `share`.

    While some of those wait for their learning rates, it also has the trials that settle them.
    """

    def __init__(self, todo: Mapping[str, Experiment], store: Store, share: list[Job]) -> None:
        tuned = Tuner(store, lambda _: False).tuned(todo, share)
        waiting = [job for job, ready in zip(share, tuned, strict=True) if not ready]
        trials = trial_jobs(todo, {job.spec for job in waiting}.__contains__)
        known = [*distinct(trials), *filter(None, tuned)]
        self._jobs = [(job, *_status(store, job)) for job in known]
        self._jobs += [(job, "to tune", job.spec.train.steps, "") for job in waiting]
        self._adapting: list[Work] = []
        for experiment in todo.values():
            passes, search = Counter(experiment.adaptation_passes()), experiment.search()
            passes.update(search.passes() if search and not search.result(store, False) else {})
            for label, count in passes.items():
                self._adapting.append(work_of(experiment.models()[label].learner).times(count))

    def seconds(self) -> float:
        """The forecast for training and adapting, without compiling."""
        training = [_work(job.spec, left) for job, _, left, _ in self._jobs if left]
        return seconds_for([*training, *self._adapting])

    def describe(self) -> str:
        """The table of models, and a forecast."""
        rows, whole, programs = [], [], set()
        for (label, spec, seed, _), status, left, folder in self._jobs:
            steps, size = spec.train.steps, f"{4 * spec.parameters / 1e6:,.2f} MB"
            whole.append(_work(spec, steps))
            programs |= {(spec.learner, spec.objective, steps)} if left else set()
            row = {"model": label, "seed": seed, "parameters": spec.parameters, "steps": steps}
            rows.append(row | {"size": size, "status": status, "folder": folder})
        if not rows:
            return "There is nothing to train."
        seconds = self.seconds() + SECONDS_TO_COMPILE * len(programs)
        operations = sum(work.products + work.others for work in (*whole, *self._adapting))
        what = "Training and adapting take" if self._adapting else "Training takes"
        return (
            f"{text.table(rows)}\n\n{what} {operations / 1e15:.3g} PFLOP of operations in all. The "
            f"estimated time for what is left is {_duration(seconds)} on this machine, apart from "
            "scoring."
        )
