"""A trial of one learner's rates: train it, find its best recipes, and score it after adapting.

Trials train seeds that are never reported, and adapt to validation domains. A trial's score is the
geometric mean of its errors over the numbers of adaptation tasks.
"""

import functools
import math
import statistics
from collections.abc import Iterator
from typing import NamedTuple

from icljax.evaluation import Domains, Recipe
from icljax.reporting.tables import Row
from icljax.runs import RateSearch, Store, Trained
from icljax.runs.rate_search import TRIAL_SEED
from icljax.runs.stored_training import Job
from icljax.training import DivergenceError
from icljax.tuning.adapting import VALIDATION, adapted_scores
from icljax.tuning.arms import RATES_OF, Arms
from icljax.tuning.grids import Values
from icljax.tuning.recipe_search import BestRecipe

WARM_START = "the trials' warm start"


def trial_jobs(arms: Arms, settings: RateSearch, learner: str, rates: Values) -> list[Job]:
    """What a trial trains: any warm start for each seed, and then the learner for each seed."""
    arms = arms.at_rates(**dict(zip(RATES_OF[learner], rates, strict=True)))
    steps = math.ceil(settings.share * arms.train.steps)
    spec = arms.replace(train=arms.train.replace(steps=steps)).models()[learner]
    label = f"{learner}, trying {' and '.join(f'{rate:g}' for rate in rates)}"
    seeds = range(TRIAL_SEED, TRIAL_SEED + arms.trial_seeds)
    starts = [Job(WARM_START, spec.start, seed) for seed in seeds] if spec.start else []
    return starts + [Job(label, spec, seed) for seed in seeds]


class _Trial(NamedTuple):
    """A learner's models at some rates, and its best recipe for each number of tasks."""

    models: list[Trained]
    recipes: dict[int, BestRecipe]

    @property
    def error(self) -> float:
        """Infinite if training diverged, which leaves it with no recipes."""
        errors = [max(best.error, 1e-30) for best in self.recipes.values()]
        finite = errors and all(map(math.isfinite, errors))
        return statistics.geometric_mean(errors) if finite else math.inf


class Trials:
    """All the trials of one learner.

    Attributes:
      recipe_rows: Every recipe that was scored, for a table.
    """

    def __init__(self, arms: Arms, settings: RateSearch, store: Store, learner: str) -> None:
        self.arms, self.settings, self.store, self.learner = arms, settings, store, learner
        prompts = math.ceil(settings.validation_prompts / arms.validation_domains)
        self._domains = Domains(task=arms.task, count=arms.validation_domains, prompts=prompts)
        self._trials: dict[Values, _Trial] = {}
        self._recipe_error = functools.cache(self._score_recipe)
        self.recipe_rows: list[Row] = []

    def error_at(self, rates: Values) -> float:
        """Runs a trial. It starts from the recipes of the best trial so far, or of the config."""
        leader = min(self._trials.values(), key=lambda trial: trial.error, default=_Trial([], {}))
        jobs = trial_jobs(self.arms, self.settings, self.learner, rates)
        outcomes = self.store.try_all(jobs)[-self.arms.trial_seeds :]
        models = [model for model in outcomes if isinstance(model, Trained)]
        trial = self._trials[rates] = _Trial(models, {})
        for tasks in self.arms.adaptation.tasks if len(models) == len(outcomes) else ():
            known = leader.recipes.get(tasks)
            near = known.recipe if known else self.arms.nearest_recipe(self.learner, tasks)
            trial.recipes[tasks] = self._best_recipe(rates, tasks, near, wide=not known)
        return trial.error

    def final_recipes(self, rates: Values) -> dict[int, BestRecipe]:
        """The winning trial's recipes, once the other optimizers and schedules have had a turn."""
        trial = self._trials[rates]
        if trial.error == math.inf:
            raise DivergenceError(
                f"{self.learner} diverged in every trial. Lower its rates, or clip the gradient."
            )
        return {
            tasks: self._best_recipe(rates, tasks, best.recipe, wide=True)
            for tasks, best in trial.recipes.items()
        }

    def trial_rows(self) -> Iterator[Row]:
        """Each trial's score, and its error with each number of tasks."""
        for rates, trial in self._trials.items():
            errors = {f"{n} tasks": _or_none(best.error) for n, best in trial.recipes.items()}
            yield self._labels(rates) | {"validation_error": _or_none(trial.error)} | errors

    def _best_recipe(
        self, rates: Values, tasks: int, near: Recipe | None, wide: bool
    ) -> BestRecipe:
        """Only a `wide` search tries other optimizers and schedules than those of `near`."""
        error_of = functools.partial(self._recipe_error, rates, tasks)
        space, fixed = self.arms.recipe_space, self.arms.fixed_recipes.get((self.learner, tasks))
        if fixed and self.arms.is_held("recipes"):
            return BestRecipe(fixed, error_of(fixed), ())
        return space.descend(error_of, near) if near and not wide else space.search(error_of, near)

    def _score_recipe(self, rates: Values, tasks: int, recipe: Recipe) -> float:
        label = f"tuning {self.learner} (trial {len(self._trials)}, {tasks:,} tasks)"
        adapting = (self.arms.adaptation, tasks, [recipe], label)
        error = statistics.fmean(
            adapted_scores(model, seed, VALIDATION, self._domains, *adapting).mean(dtype=float)
            for seed, model in enumerate(self._trials[rates].models, start=TRIAL_SEED)
        )
        row = {"tasks": tasks, **recipe._asdict(), "validation_error": _or_none(error)}
        self.recipe_rows.append(self._labels(rates) | row)
        return error

    def _labels(self, rates: Values) -> Row:
        inner_rate = rates[1] if len(rates) > 1 else None
        return {"learner": self.learner, "learning_rate": rates[0], "inner_rate": inner_rate}


def _or_none(error: float) -> float | None:
    """JSON has no infinity or NaN."""
    return error if math.isfinite(error) else None
