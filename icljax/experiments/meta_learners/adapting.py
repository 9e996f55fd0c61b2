"""Adapt, tune, test: how every learner that adapts to an unseen domain is scored."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from icljax.core import FieldError, stream, to_plain
from icljax.evaluation import Adaptation, Domains, FineTuned, Recipe, score
from icljax.reporting import Table
from icljax.reporting.findings import Row
from icljax.runs import Trained
from icljax.runs.scores import cached_scores
from icljax.runtime.hosts import progress_bar
from icljax.training import MetaMAML, Train

LEARNERS = ("icl", "m2icl")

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
        """The rates and the steps that were tried with the best optimizer."""
        own = [recipe for recipe in self.grid if recipe.optimizer == self.best.optimizer]
        return sorted({recipe.rate for recipe in own}), sorted({recipe.steps for recipe in own})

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
        wider = itertools.product([best.optimizer], lower + rates + higher, steps + longer)
        return [Recipe(*recipe) for recipe in wider if recipe not in self.grid]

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


def adapt_tune_test(
    models: Callable[[str, int], Sequence[Trained]],
    adaptation: Adaptation,
    splits: Mapping[str, Domains],
) -> tuple[list[Tuning], dict[str, dict[tuple[str, int], Tested]]]:
    """Picks each model's recipe on the first split, and scores that recipe on the others.

    Args:
      models: Each seed's model, given one of `LEARNERS` and a number of adaptation tasks.
      adaptation: The numbers of tasks, and the grid of recipes that every model gets.
      splits: The validation domains and then the tests, by the name of their random stream.

    Returns:
      Every tuning run, and each test's scores by learner and number of tasks.
    """
    validation, *tests = splits

    def scores(run: tuple[str, int, int], split: str, recipes: list[Recipe]) -> np.ndarray:
        name, seed, tasks = run
        model, condition = models(name, tasks)[seed], splits[split]
        predictors = {name: FineTuned(model.learner, model.params, adaptation, tasks, recipes)}
        return cached_scores(
            model,
            [split, to_plain(condition), to_plain(adaptation), tasks, recipes],
            lambda: score(predictors, condition, [stream(seed, split)]).of(name)[0],
        )

    seeds = range(len(models(LEARNERS[0], adaptation.tasks[0])))
    runs = [
        (name, seed, tasks) for seed in seeds for name in LEARNERS for tasks in adaptation.tasks
    ]
    tuning = []
    for run in progress_bar("tuning on validation domains", "run", iterable=runs):
        own = Tuning(*run, grid=[], errors=np.zeros(0))  # type: ignore[misc]
        for _ in range(1 + adaptation.growth):
            if more := own.beyond if own.grid else adaptation.grid:
                means = scores(run, validation, more).mean(axis=(1, 2), dtype=float)
                errors = means if splits[validation].task.lower_is_better else 1 - means
                own = own._replace(grid=own.grid + more, errors=np.append(own.errors, errors))
        tuning.append(own)

    tested = {}
    for split in tests:
        pairs: dict[tuple[str, int], list[np.ndarray]] = {}
        for own in progress_bar("scoring on test domains", "run", iterable=tuning):
            pair = scores(own[:3], split, [own.best._replace(steps=0), own.best])
            pairs.setdefault((own.learner, own.tasks), []).append(pair)
        tested[split] = {key: Tested(*np.stack(own, axis=1)) for key, own in pairs.items()}
    return tuning, tested
