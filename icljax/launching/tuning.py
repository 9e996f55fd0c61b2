"""Giving each of an experiment's models its own best learning rate."""

import math
import statistics
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from icljax.evaluation import Scores
from icljax.experiments.experiment import Experiment
from icljax.reporting import Table
from icljax.reporting.models import Models
from icljax.runs import ModelSpec, Store
from icljax.runs.rate_search import TRIAL_SEED, Choice, RateSearch
from icljax.runs.scalars import read_scalars
from icljax.runs.store import require_finished
from icljax.runs.stored_training import Job
from icljax.training import DivergenceError
from icljax.tuning.fair_search import Searched


class Tuner:
    """The models of experiments, with any `rate_search` carried out.

    Args:
      wanted: Says which models to train trials for. Others are tuned only if the store has them so.
    """

    def __init__(self, store: Store, wanted: Callable[[ModelSpec], bool] = lambda _: True) -> None:
        self.store, self.wanted = store, wanted

    def _choice(
        self, search: RateSearch, spec: ModelSpec, label: str, train: bool
    ) -> Choice | None:
        if spec.start:
            if not (start := self._choice(search, spec.start, f"the start of {label}", train)):
                return None
            spec = spec.replace(start=start.spec)
        return search.choose(self.store, spec, label) if train else search.stored(self.store, spec)

    def searched(self, experiment: Experiment) -> Searched | None:
        """The experiment after any search of its own, or None if that is still to be done."""
        if not (search := experiment.search()):
            return Searched(experiment, [], {})
        return search.result(self.store, any(map(self.wanted, experiment.models().values())))

    def choices(self, experiment: Experiment, prefix: str = "") -> dict[str, Choice]:
        """By label. A model that is still to be tuned is left out."""
        if not (searched := self.searched(experiment)):
            return {}
        specs = searched.experiment.models()
        if not (search := searched.experiment.rate_search):
            return {label: Choice(spec, {}) for label, spec in specs.items()}
        return {
            label: choice
            for label, spec in specs.items()
            if (choice := self._choice(search, spec, prefix + label, self.wanted(spec)))
        }

    def trained(self, experiment: Experiment, prefix: str = "") -> tuple[dict[str, Choice], Models]:
        """Every seed of every model. If one diverges at a tuned rate, all take the next best."""
        specs, seeds, search = experiment.models(), experiment.seed_numbers, experiment.rate_search
        while True:
            choices, watches = self.choices(experiment, prefix), experiment.watches
            jobs = {
                (label, seed): Job(f"{prefix}{label}, seed {seed}", spec, seed, watches(label))
                for label, (spec, _) in choices.items()
                for seed in seeds
            }
            ends = dict(zip(jobs, self.store.try_all([*jobs.values()]), strict=True))
            failed = [label for (label, _), end in ends.items() if isinstance(end, DivergenceError)]
            if failed and search:
                choice = choices[failed[0]]
                untuned = specs[failed[0]].replace(start=choice.spec.start)
                if search.reject(self.store, untuned, choice, failed[0]):
                    continue
            finished = iter(require_finished([*ends.values()]))
            return choices, {label: [next(finished) for _ in seeds] for label in choices}

    def tuned(self, experiments: Mapping[str, Experiment], some: list[Job]) -> list[Job | None]:
        """Some of their jobs, each at its chosen learning rate or None if that is not known yet."""
        specs = {
            prefix + label: choice.spec
            for prefix, experiment in experiments.items()
            for label, choice in self.choices(experiment, prefix).items()
        }
        return [job._replace(spec=specs[job.label]) if job.label in specs else None for job in some]


def trial_jobs(
    experiments: Mapping[str, Experiment], wanted: Callable[[ModelSpec], bool] = lambda _: True
) -> Iterator[Job]:
    """The trials that the `wanted` models' searches start with. A grid that grows needs more."""
    for prefix, experiment in experiments.items():
        specs = {label: spec for label, spec in experiment.models().items() if wanted(spec)}
        if specs and (search := experiment.search()):
            yield from (job._replace(label=prefix + job.label) for job in search.first_trials())
        elif grid := experiment.rate_search:
            for label, spec in specs.items():
                if spec.start:
                    yield Job(f"{prefix}the start of {label}", spec.start, TRIAL_SEED)
                for rate, trial in grid.trials(spec).items():
                    yield Job(f"{prefix}{label}, trying {rate:g}", trial, TRIAL_SEED)


def _final_loss(folder: Path) -> float:
    """The mean training loss over the last tenth of the steps."""
    records = read_scalars(folder)
    late = [record["loss"] for record in records if record["step"] > 0.9 * records[-1]["step"]]
    return statistics.fmean(late or [math.nan])


def record_rates(
    scores: Scores, search: RateSearch, choices: Mapping[str, Choice], models: Models, store: Store
) -> None:
    """Adds the rates that were tried and chosen to the tables and the notes."""
    chosen = []
    for label, choice in choices.items():
        rate = choice.spec.train.learning_rate
        row = {
            "model": label,
            "learning_rate": rate,
            "lowest_tried": min(choice.losses),
            "highest_tried": max(choice.losses),
            "at_edge_of_grid": "yes" if choice.at_edge else "no",
        }
        if search.share < 1:
            trial = store.folder(search.trials(choice.spec, [0])[rate], TRIAL_SEED)
            final = statistics.fmean(_final_loss(model.folder) for model in models[label])
            row["fall_in_loss"] = 1 - final / _final_loss(trial)
        chosen.append(row)
    tried = [
        {"model": label, "learning_rate": rate, "validation_loss": loss}
        for label, choice in choices.items()
        for rate, loss in choice.losses.items()
    ]
    sentence = (
        f"Each model has the learning rate with the least validation loss, from a grid in steps of "
        f"{search.factor:g} times that grew while its best rate was at an end. Trials had "
        f"{search.share:.0%} of the steps, and a seed that no scored model has."
    )
    caption = "The learning rate that each model chose." + (search.share < 1) * (
        " The fall in loss is the share by which full training ends below the shorter trial. It is "
        "small near a plateau."
    )
    scores.tables |= {"learning_rates": Table(chosen, caption), "rate_trials": Table(tried)}
    scores.notes.append(sentence)
