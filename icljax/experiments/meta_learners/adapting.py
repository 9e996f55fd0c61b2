"""Adapt, tune, test: how every learner that adapts to an unseen domain is scored."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from icljax.core import FieldError, stream, to_plain
from icljax.evaluation import Adaptation, Domains, FineTuned, Recipe, score
from icljax.evaluation.fine_tuning import steps_taken
from icljax.evaluation.identity import scoring_identity
from icljax.reporting import Table
from icljax.reporting.findings import Row
from icljax.runs import Trained
from icljax.runs.scores import cached_scores
from icljax.runtime.progress import advance_run
from icljax.training import MetaMAML, Train
from icljax.training.forecast import seconds_for, work_of

LEARNERS = ("icl", "m2icl")
VALIDATION = "validation domains"

# `cost` counts matrix products. The rest of MAML's arithmetic adds a few percent.
_COMPUTE_MARGIN = 1.05
_RATE_FACTOR = 3.2  # Rounded to one digit, it continues 1, 3, 10 either way.


def matched(maml: MetaMAML, train: Train, plain: Train) -> Train:
    """`plain` for as long as it takes to use the compute of `train` under `maml`."""
    passes = train.steps * train.batch_size * maml.cost
    steps = math.ceil(_COMPUTE_MARGIN * passes / plain.batch_size)
    if steps > 10**9:
        raise FieldError("train.steps", "ICL would need over 10⁹ steps to match it. Lower it.")
    return plain.replace(steps=steps, patience=0)  # Stopping early would leave it with less.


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
        best = self.best
        alike = [
            r for r in self.grid if (r.optimizer, r.schedule) == (best.optimizer, best.schedule)
        ]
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


def tuning_tables(tuning: list[Tuning]) -> dict[str, Table]:
    """The chosen recipes, and all that were tried."""
    return {
        "recipes": Table(
            [run.row(run.best) | {"at_edge_of_grid": run.edges} for run in tuning],
            "The recipe that each learner chose on the validation domains.",
        ),
        "tuning": Table([run.row(recipe) for run in tuning for recipe in run.grid]),
    }


def tuning_sentence(adaptation: Adaptation) -> str:
    """How every learner was tuned, for a report's method."""
    grows = f", in a grid that could grow {adaptation.growth} times at the edge of its best"
    return f"the best of the same {len(adaptation.grid)} recipes{grows * bool(adaptation.growth)}"


class Tested(NamedTuple):
    """A learner's test scores without adapting, and after its best recipe."""

    before: Float[np.ndarray, "seeds domains S"]
    after: Float[np.ndarray, "seeds domains S"]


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
    code = scoring_identity(model.learner, domains)
    scores = cached_scores(
        model,
        [*filter(None, [code]), split, to_plain(domains), to_plain(adaptation), tasks, recipes],
        lambda: score(predictors, domains, [stream(seed, split)]).of(label)[0],
    )
    passes = steps_taken(recipes) * adaptation.batch_size * domains.count
    advance_run(label, seconds_for([work_of(model.learner).times(passes)]))
    return scores


def adapt_tune_test(
    models: Callable[[str, int], Sequence[Trained]],
    adaptation: Adaptation,
    splits: Mapping[str, Domains],
    fixed: Mapping[tuple[str, int], Recipe] | None = None,
) -> tuple[list[Tuning], dict[str, dict[tuple[str, int], Tested]]]:
    """Picks each model's recipe on the first split, and scores that recipe on the others.

    Args:
      models: Each seed's model, given one of `LEARNERS` and a number of adaptation tasks.
      adaptation: The numbers of tasks, and the grid of recipes that every model gets.
      splits: The validation domains and then the tests, by the name of their random stream.
      fixed: Recipes that need no tuning, by learner and number of tasks.

    Returns:
      Every tuning run, and each test's scores by learner and number of tasks.
    """
    validation, *tests = splits
    seeds = range(len(models(LEARNERS[0], adaptation.tasks[0])))
    runs = list(itertools.product(LEARNERS, seeds, adaptation.tasks))

    def scores(run: tuple[str, int, int], split: str, recipes: list[Recipe]) -> np.ndarray:
        name, seed, tasks = run
        label = f"{'tuning' if split == validation else 'adapting'} {name} (seed {seed})"
        model = models(name, tasks)[seed]
        return adapted_scores(model, seed, split, splits[split], adaptation, tasks, recipes, label)

    def tune(run: tuple[str, int, int]) -> Tuning:
        found = Tuning(*run, grid=[], errors=np.zeros(0))  # type: ignore[misc]
        for _ in range(1 + adaptation.growth):
            if more := found.beyond if found.grid else adaptation.grid:
                means = scores(run, validation, more).mean(axis=(1, 2), dtype=float)
                errors = means if splits[validation].task.lower_is_better else 1 - means
                found = Tuning(*run, found.grid + more, np.append(found.errors, errors))
        return found

    given = fixed or {}
    tuning = {run: tune(run) for run in runs if (run[0], run[2]) not in given}
    tested = {}
    for split in tests:
        pairs: dict[tuple[str, int], list[np.ndarray]] = {}
        for name, seed, tasks in runs:
            recipe = given.get((name, tasks)) or tuning[name, seed, tasks].best
            pair = scores((name, seed, tasks), split, [recipe._replace(steps=0), recipe])
            pairs.setdefault((name, tasks), []).append(pair)
        tested[split] = {key: Tested(*np.stack(pair, axis=1)) for key, pair in pairs.items()}
    return list(tuning.values()), tested
