"""Adapt, tune, test: how every learner that adapts to an unseen domain is scored."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from icljax.core import lower_is_better, stream, to_plain
from icljax.evaluation import Adaptation, Domains, FineTuned, Recipe, Scores, Series, score
from icljax.evaluation.fine_tuning import steps_taken
from icljax.evaluation.identity import scoring_identity
from icljax.evaluation.metrics import default_metric
from icljax.reporting import Models, Table
from icljax.reporting.tables import Row
from icljax.runs import Trained
from icljax.runs.scores import cached_scores
from icljax.runtime.progress import advance_run
from icljax.training.forecast import seconds_for, work_of

LEARNERS = ("icl", "m2icl")
VALIDATION = "validation domains"

_RATE_FACTOR = 3.2  # Rounded to one digit, it continues 1, 3, 10 either way.


class Tuning(NamedTuple):
    """One learner's mean validation error under each recipe of the grid."""

    learner: str
    seed: int
    tasks: int
    grid: list[Recipe]
    errors: Float[np.ndarray, "recipes"]

    @property
    def best(self) -> Recipe:
        """The recipe with the least error. One that diverged ranks last."""
        return self.grid[int(np.argmin(np.where(np.isfinite(self.errors), self.errors, np.inf)))]

    @property
    def _axes(self) -> tuple[list[float], list[int]]:
        """The rates and the steps that were tried with the best optimizer and schedule."""
        optimizer, _, _, schedule = self.best
        alike = [r for r in self.grid if (r.optimizer, r.schedule) == (optimizer, schedule)]
        return sorted({recipe.rate for recipe in alike}), sorted({recipe.steps for recipe in alike})

    @property
    def edges(self) -> str:
        """Where `best` touches the edge of the grid, so that a wider one might do better."""
        best, (rates, steps) = self.best, self._axes
        touches = {
            "lowest rate": best.rate == rates[0],
            "highest rate": best.rate == rates[-1],
            "most steps": best.steps == steps[-1],
        }
        return ", ".join(edge for edge, touched in touches.items() if touched) or "no"

    @property
    def beyond(self) -> list[Recipe]:
        """The recipes that would move each edge that `best` touches."""
        best, (rates, steps) = self.best, self._axes
        lower = [float(f"{best.rate / _RATE_FACTOR:.1g}")] * (best.rate == rates[0])
        higher = [float(f"{best.rate * _RATE_FACTOR:.1g}")] * (best.rate == rates[-1])
        longer = [2 * best.steps] * (best.steps == steps[-1])
        pairs = itertools.product(lower + rates + higher, steps + longer)
        wider = (best._replace(rate=rate, steps=count) for rate, count in pairs)
        return [recipe for recipe in wider if recipe not in self.grid]

    def row(self, recipe: Recipe) -> Row:
        """A recipe and its error, for a table."""
        labels = {"learner": self.learner, "seed": self.seed, "tasks": self.tasks}
        error = float(self.errors[self.grid.index(recipe)])
        return labels | recipe._asdict() | {"validation_error": error}


def tuning_sentence(adaptation: Adaptation) -> str:
    """How every learner was tuned, for a report's method."""
    grows = f", in a grid that could grow {adaptation.growth} times at the edge of its best"
    return f"the best of the same {len(adaptation.grid)} recipes{grows * bool(adaptation.growth)}"


def given(tasks: int) -> str:
    """The name of the condition in which a learner has seen this many tasks of each domain."""
    return f"{tasks} tasks"


def adapted_scores(
    model: Trained,
    seed: int,
    split: str,
    domains: Domains,
    adaptation: Adaptation,
    tasks: int,
    recipes: list[Recipe],
    label: str,
) -> Float[np.ndarray, "recipes domains S"]:
    """A model's scores after each recipe, on the seed's domains from the random stream `split`.

    `label` is what the progress bar calls this work.
    """
    predictors = {label: FineTuned(model.learner, model.params, adaptation, tasks, recipes)}
    advance_run(label, 0)
    domains = domains.on_split(split)
    code = scoring_identity(model.learner, domains)
    scores = cached_scores(
        model,
        [*filter(None, [code]), split, to_plain(domains), to_plain(adaptation), tasks, recipes],
        lambda: score(predictors, domains, [stream(seed, split)]).of(label)[0],
    )
    passes = steps_taken(recipes) * adaptation.batch_size * domains.count
    advance_run(label, seconds_for([work_of(model.learner).times(passes)]))
    return scores


def tune(
    learner: str,
    seed: int,
    tasks: int,
    adaptation: Adaptation,
    errors_of: Callable[[list[Recipe]], Float[np.ndarray, "recipes"]],
) -> Tuning:
    """Tries the grid of recipes, and as much beyond its edges as `adaptation.growth` allows."""
    found = Tuning(learner, seed, tasks, adaptation.grid, errors_of(adaptation.grid))
    for _ in range(adaptation.growth):
        if more := found.beyond:
            errors = np.append(found.errors, errors_of(more))
            found = found._replace(grid=found.grid + more, errors=errors)
    return found


def adapt_and_score(
    models: Models,
    seeds: Sequence[int],
    adaptation: Adaptation,
    splits: Mapping[str, Domains],
    fixed: Mapping[tuple[str, int], Recipe],
) -> Scores:
    """Picks each model's recipe on validation domains, and scores that recipe on test domains.

    Args:
      models: Each of `LEARNERS`, or as "LEARNER TASKS" its own for each number of tasks.
      seeds: Those of the models.
      adaptation: The numbers of tasks, and the grid of recipes that every model gets.
      splits: The validation and then the test domains, by the name of their random stream.
      fixed: Recipes that need no tuning, by learner and number of tasks.

    Returns:
      LEARNER_adapted `given` each number of tasks, and LEARNER given none. The tables have the
      recipes that were tried and chosen.
    """
    (validation, tuned_on), (test, scored_on) = splits.items()
    metric, unit = default_metric(scored_on.task), scored_on.units[0]
    scores, tunings = Scores(), []

    def errors(name: str, model: Trained, seed: int, tasks: int, grid: list[Recipe]) -> np.ndarray:
        run = (validation, tuned_on, adaptation, tasks, grid, f"tuning {name} (seed {seed})")
        means = adapted_scores(model, seed, *run).mean((1, 2), dtype=float)
        return means if lower_is_better(tuned_on.task) else 1 - means

    for name, tasks in itertools.product(LEARNERS, adaptation.tasks):
        pairs = []
        for seed, model in zip(seeds, models.get(f"{name} {tasks}") or models[name], strict=True):
            if not (recipe := fixed.get((name, tasks))):
                errors_of = functools.partial(errors, name, model, seed, tasks)
                tunings.append(tune(name, seed, tasks, adaptation, errors_of))
                recipe = tunings[-1].best
            recipes, label = [recipe._replace(steps=0), recipe], f"adapting {name} (seed {seed})"
            run = (test, scored_on, adaptation, tasks, recipes, label)
            pairs.append(adapted_scores(model, seed, *run))
        before, after = (Series(v, scored_on.context_sizes, unit) for v in np.stack(pairs, axis=1))
        scores.series.setdefault((name, given(0), metric), before)
        scores.series[f"{name}_adapted", given(tasks), metric] = after
    chosen = [run.row(run.best) | {"at_edge_of_grid": run.edges} for run in tunings]
    scores.tables = {
        "recipes": Table(chosen, "The recipe that each learner chose on the validation domains."),
        "tuning": Table([run.row(recipe) for run in tunings for recipe in run.grid]),
    }
    return scores
