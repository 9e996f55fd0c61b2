"""What a run has left to do: the models, their arithmetic, and the time that it would take."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from icljax.experiments.experiment import Experiment
from icljax.reporting import text
from icljax.runs import ModelSpec, Store
from icljax.runs.checkpoints import Checkpoints
from icljax.runs.stored_training import Job
from icljax.training.forecast import SECONDS_TO_COMPILE, Work, seconds_for, step_work, work_of

SECONDS_TO_REPORT = 8.0  # Typical of scoring one experiment and drawing its figures.


def _status(store: Store, spec: ModelSpec, seed: int) -> tuple[str, int]:
    """In words, and the steps that are left."""
    progress, saved = store.progress(spec, seed), Checkpoints(store.folder(spec, seed)).paths()
    if progress.finished:
        return "stored", 0
    damaged = "damaged, " * bool(saved and int(saved[0].name) > progress.step)
    words = f"to resume from step {progress.step:,}" if progress.step else "to train"
    return damaged + words, spec.train.steps - progress.step


def _adapting(experiments: Mapping[str, Experiment], store: Store) -> Iterator[Work]:
    for experiment in experiments.values():
        passes, search = Counter(experiment.adaptation_passes()), experiment.search()
        passes.update(search.passes() if search and not search.result(store, False) else {})
        for label, count in passes.items():
            yield work_of(experiment.models()[label].learner).times(count)


def seconds_left(
    experiments: Mapping[str, Experiment],
    store: Store,
    known: Sequence[Job],
    untuned: Sequence[Job],
) -> float:
    """The forecast for a progress bar. Its arguments are those of `plan`.

    It leaves out compiling, which the bar's own pace then covers.
    """
    steps = [(job.spec, _status(store, job.spec, job.seed)[1]) for job in known]
    steps += [(job.spec, job.spec.train.steps) for job in untuned]
    work = [step_work(s.learner, s.objective, s.train).times(left) for s, left in steps if left]
    reports = len(experiments) + (len(experiments) != 1)  # A collection has one more.
    return seconds_for([*work, *_adapting(experiments, store)]) + SECONDS_TO_REPORT * reports


def _duration(seconds: float) -> str:
    units = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}
    unit = next((name for name, size in units.items() if seconds >= 2 * size), "seconds")
    return f"{float(f'{seconds / units[unit]:.2g}'):,g} {unit}"


def plan(
    experiments: Mapping[str, Experiment],
    store: Store,
    known: Sequence[Job],
    untuned: Sequence[Job],
) -> str:
    """The table of models, and a forecast.

    Args:
      experiments: What would run.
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
    adapting = list(_adapting(experiments, store))
    seconds = seconds_for([*left, *adapting]) + SECONDS_TO_COMPILE * len(programs)
    operations = sum(work.products + work.others for work in (*whole, *adapting))
    return (
        f"{text.table(rows)}\n\n"
        f"Training{' and adapting take' if adapting else ' takes'} {operations / 1e15:.3g} PFLOP "
        f"of operations in all. The estimated time for what is left is {_duration(seconds)} on "
        "this machine, apart from scoring."
    )
