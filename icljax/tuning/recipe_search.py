"""Finding the way to adapt that gives a model its least error on validation domains."""

import itertools
import math
from collections.abc import Callable, Collection
from typing import NamedTuple

from icljax.evaluation import Adaptation, Recipe
from icljax.tuning.grids import Axis, Grid, Values

# Twice the steps must lower the error by this share. Near the best recipe the error is almost
# flat in the steps, so without a price on them a search would spend most of its time there.
GAIN_PER_DOUBLING = 0.01
_MAX_RECIPES = 48  # In one descent.
# Half the rate for twice the steps adapts about as far, so the error has a valley along these.
_DIAGONALS = ((-1, 1), (1, -1))


class BestRecipe(NamedTuple):
    """A recipe, its validation error, and which of "rate" and "steps" is at its grid's edge."""

    recipe: Recipe
    error: float
    edges: tuple[str, ...]


def _priced(error: float, steps: int) -> float:
    """What a search minimises."""
    return error * (1 + GAIN_PER_DOUBLING) ** math.log2(steps) if math.isfinite(error) else math.inf


class RecipeSpace(NamedTuple):
    """The recipes that a search may choose from.

    Attributes:
      listed: The fields of `adaptation` whose values are the only ones allowed. The others only
        say where to start.
      factor: The ratio of neighbouring rates.
    """

    adaptation: Adaptation
    listed: Collection[str]
    factor: float = 2.0

    def _only(self, field: str) -> tuple[float, ...]:
        return getattr(self.adaptation, field) if field in self.listed else ()

    def allows(self, recipe: Recipe) -> bool:
        """Whether a search could have chosen this recipe."""
        optimizer, rate, steps, schedule = recipe
        return (
            optimizer in self.adaptation.optimizers
            and schedule in self.adaptation.schedules
            and rate in (self._only(f"{optimizer}_rates") or [rate])
            and steps in (self._only("steps") or [steps])
        )

    def first_guess(self, optimizer: str, schedule: str, near: Recipe | None) -> Recipe:
        """A recipe with this optimizer and schedule, and what it can take over from `near`."""
        rates, steps = self.adaptation.rates(optimizer), self.adaptation.steps[-1]
        rate = near.rate if near and near.optimizer == optimizer else rates[len(rates) // 2]
        return Recipe(optimizer, rate, near.steps if near else steps, schedule)

    def descend(
        self, error_of: Callable[[Recipe], float], start: Recipe, *, same_steps: bool = False
    ) -> BestRecipe:
        """The best rate and steps for the optimizer and the schedule of `start`."""
        steps = (start.steps,) if same_steps else self._only("steps")
        grid = Grid(
            Axis(start.rate, self.factor, self._only(f"{start.optimizer}_rates")),
            Axis(start.steps, 2, steps, whole=True),
        )

        def recipe(values: Values) -> Recipe:
            return start._replace(rate=values[0], steps=int(values[1]))

        grid.descend(lambda v: _priced(error_of(recipe(v)), int(v[1])), _MAX_RECIPES, _DIAGONALS)
        edges = tuple(("rate", "steps")[axis] for axis in grid.edges)
        return BestRecipe(recipe(grid.best), error_of(recipe(grid.best)), edges)

    def search(self, error_of: Callable[[Recipe], float], near: Recipe | None) -> BestRecipe:
        """The best recipe of any optimizer and schedule.

        Each other pair challenges the leader at the leader's number of steps and its own best rate.
        One that wins becomes the leader, and its steps are searched in turn.
        """
        pairs = list(itertools.product(self.adaptation.optimizers, self.adaptation.schedules))
        first = (near.optimizer, near.schedule) if near else pairs[-1]
        start = self.first_guess(*(first if first in pairs else pairs[-1]), near)
        while True:
            leader = self.descend(error_of, start)
            rivals = [
                self.descend(error_of, self.first_guess(*pair, leader.recipe), same_steps=True)
                for pair in pairs
                if pair != (start.optimizer, start.schedule)
            ]
            best = min([leader, *rivals], key=lambda each: _priced(each.error, each.recipe.steps))
            if best is leader:
                return leader
            start = best.recipe
