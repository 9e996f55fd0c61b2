"""Giving each of an experiment's models its own best learning rate."""

import math
import statistics
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from icljax.experiments.experiment import Experiment, Models, Searched
from icljax.launching.collection import Collection
from icljax.reporting import Findings, Table
from icljax.runs import ModelSpec, Store
from icljax.runs.rate_search import TRIAL_SEED, Choice, RateSearch
from icljax.runs.scalars import read_scalars
from icljax.runs.store import require_finished
from icljax.runs.stored_training import Job
from icljax.training import DivergenceError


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
        return experiment.searched(self.store, any(map(self.wanted, experiment.models().values())))

    def choices(self, experiment: Experiment, prefix: str = "") -> dict[str, Choice | None]:
        """By label. A model that is still to be tuned has None."""
        if not (searched := self.searched(experiment)):
            return dict.fromkeys(experiment.models())
        specs = searched.experiment.models()
        if not (search := searched.experiment.rate_search):
            return {label: Choice(spec, {}) for label, spec in specs.items()}
        return {
            label: self._choice(search, spec, prefix + label, self.wanted(spec))
            for label, spec in specs.items()
        }

    def trained(self, experiment: Experiment, prefix: str = "") -> tuple[dict[str, Choice], Models]:
        """Every seed of every model. If one diverges at a tuned rate, all take the next best."""
        specs, seeds, search = experiment.models(), range(experiment.seeds), experiment.rate_search
        while True:
            choices = {k: own for k, own in self.choices(experiment, prefix).items() if own}
            jobs = {
                label: [
                    Job(f"{prefix}{label}, seed {seed}", own.spec, seed, experiment.watches(label))
                    for seed in seeds
                ]
                for label, own in choices.items()
            }
            every = [job for own in jobs.values() for job in own]
            outcomes = dict(zip(every, self.store.try_all(every), strict=True))
            failed = [
                label
                for label, own in jobs.items()
                if any(isinstance(outcomes[job], DivergenceError) for job in own)
            ]
            if failed and search:
                choice = choices[failed[0]]
                untuned = specs[failed[0]].replace(start=choice.spec.start)
                if search.reject(self.store, untuned, choice, failed[0]):
                    continue
            finished = iter(require_finished(list(outcomes.values())))
            return choices, {label: [next(finished) for _ in seeds] for label in jobs}

    def jobs(self, experiment: Experiment, prefix: str = "") -> Iterator[Job | None]:
        """`collection.jobs` at the chosen rates, in the same order."""
        for label, choice in self.choices(experiment, prefix).items():
            for seed in range(experiment.seeds):
                yield choice and Job(prefix + label, choice.spec, seed, experiment.watches(label))
        for name, part in experiment.parts.items() if isinstance(experiment, Collection) else ():
            yield from self.jobs(part, f"{prefix}{name}: ")


def trial_jobs(experiment: Experiment, prefix: str = "") -> Iterator[Job]:
    """The trials that every search starts with. A grid that grows needs more."""
    yield from (job._replace(label=prefix + job.label) for job in experiment.search_jobs())
    for name, part in experiment.parts.items() if isinstance(experiment, Collection) else ():
        yield from trial_jobs(part, f"{prefix}{name}: ")


def _final_loss(folder: Path) -> float:
    """The mean training loss over the last tenth of the steps."""
    records = read_scalars(folder)
    late = [record["loss"] for record in records if record["step"] > 0.9 * records[-1]["step"]]
    return statistics.fmean(late or [math.nan])


def with_rates(
    findings: Findings,
    search: RateSearch,
    choices: Mapping[str, Choice],
    models: Models,
    store: Store,
) -> Findings:
    """The findings, with the rates that were tried and chosen."""

    def fall(label: str) -> dict[str, float]:
        if search.share == 1:
            return {}
        best = choices[label].spec
        trial = store.folder(search.trials(best, [0])[best.train.learning_rate], TRIAL_SEED)
        final = statistics.fmean(_final_loss(model.folder) for model in models[label])
        return {"fall_in_loss": 1 - final / _final_loss(trial)}

    chosen = [
        {
            "model": label,
            "learning_rate": own.spec.train.learning_rate,
            "lowest_tried": min(own.losses),
            "highest_tried": max(own.losses),
            "at_edge_of_grid": "yes" if own.at_edge else "no",
        }
        | fall(label)
        for label, own in choices.items()
    ]
    tried = [
        {"model": label, "learning_rate": rate, "validation_loss": loss}
        for label, own in choices.items()
        for rate, loss in own.losses.items()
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
    tables = {
        "learning_rates": Table(chosen, caption),
        "rate_trials": Table(tried),
    }
    return findings._replace(method=[*findings.method, sentence], tables=findings.tables | tables)
