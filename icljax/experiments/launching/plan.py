"""What a dry run prints: the models, their arithmetic, and how long the rest would take here."""

from collections.abc import Iterator, Sequence

from icljax.experiments.experiment import Experiment
from icljax.experiments.launching.collection import Collection
from icljax.reporting import text
from icljax.runs import ModelSpec, Store
from icljax.runs.checkpoints import Checkpoints
from icljax.runs.stored_training import Job
from icljax.training.forecast import SECONDS_TO_COMPILE, Work, seconds_for, step_work, work_of


def _status(store: Store, spec: ModelSpec, seed: int) -> tuple[str, int]:
    """In words, and the steps that are left."""
    progress, saved = store.progress(spec, seed), Checkpoints(store.folder(spec, seed)).paths()
    if progress.finished:
        return "stored", 0
    damaged = "damaged, " * bool(saved and int(saved[0].name) > progress.step)
    words = f"to resume from step {progress.step:,}" if progress.step else "to train"
    return damaged + words, spec.train.steps - progress.step


def _adapting(experiment: Experiment) -> Iterator[Work]:
    for label, passes in experiment.adaptation_passes().items():
        yield work_of(experiment.models()[label].learner).times(passes)
    for part in experiment.parts.values() if isinstance(experiment, Collection) else ():
        yield from _adapting(part)


def _duration(seconds: float) -> str:
    units = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}
    unit = next((name for name, size in units.items() if seconds >= 2 * size), "seconds")
    return f"{float(f'{seconds / units[unit]:.2g}'):,g} {unit}"


def plan(experiment: Experiment, store: Store, known: Sequence[Job], untuned: Sequence[Job]) -> str:
    """The table of models, and a forecast.

    Args:
      experiment: What would run.
      store: Where its models are looked for.
      known: The jobs whose learning rate is settled, and the trials that will settle the others.
      untuned: The jobs that wait for those trials.
    """
    rows, whole, left, programs = [], [], [], set()
    for number, (label, spec, seed, _) in enumerate((*known, *untuned)):
        waits = number >= len(known)
        status, steps = ("to tune", spec.train.steps) if waits else _status(store, spec, seed)
        step = step_work(spec.learner, spec.objective, spec.train)
        whole.append(step.times(spec.train.steps))
        left.append(step.times(steps))
        programs |= {(spec.learner, spec.objective, spec.train.steps)} if steps else set()
        rows.append(
            {"model": label, "seed": seed, "parameters": spec.parameters, "steps": spec.train.steps}
            | {"size": f"{4 * spec.parameters / 1e6:,.2f} MB", "status": status}
            | {"folder": "" if waits else store.folder(spec, seed)}
        )
    if not rows:
        return "There is nothing to train."
    adapting = list(_adapting(experiment))
    seconds = seconds_for([*left, *adapting]) + SECONDS_TO_COMPILE * len(programs)
    operations = sum(work.products + work.others for work in (*whole, *adapting))
    return (
        f"{text.table(rows)}\n\n"
        f"Training{' and adapting take' if adapting else ' takes'} {operations / 1e15:.3g} PFLOP "
        f"of operations in all. The estimated time for what is left is {_duration(seconds)} on "
        "this machine, apart from scoring."
    )
