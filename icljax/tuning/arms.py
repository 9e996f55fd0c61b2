"""The two arms of the M²-ICL experiment: how each trains and adapts, and what is tuned."""

import math
from typing import Literal, Self, TypeAlias

from icljax.core import FieldError, Learner, Node, Task
from icljax.core.limits import Positive, Size
from icljax.core.nodes import identity
from icljax.evaluation import Adaptation, Recipe
from icljax.learners import Adapter, Full
from icljax.runs import ModelSpec, RateSearch
from icljax.runs.files import digest
from icljax.training import MetaMAML, Train
from icljax.training.costs import draw_cost
from icljax.tuning.recipe_search import RecipeSpace

# A learner and a number of adaptation tasks, and then the fields of its `Recipe`.
RecipeRow: TypeAlias = tuple[
    Literal["icl", "m2icl"],
    Size,
    Literal["sgd", "adam"],
    Positive,
    Size,
    Literal["constant", "cosine"],
]

# Each tuned rate: its name in `Tuned`, and the field of the experiment that it sets.
RATE_FIELDS = {
    "icl_rate": "pretrain.learning_rate",
    "m2icl_rate": "train.learning_rate",
    "inner_rate": "maml.inner_rate",
}
RATES_OF = {"icl": ("icl_rate",), "m2icl": ("m2icl_rate", "inner_rate")}
GRID_FIELDS = ("sgd_rates", "adam_rates", "steps")
TUNED_FIELDS = (*RATE_FIELDS.values(), "recipes", *(f"adaptation.{name}" for name in GRID_FIELDS))
# `cost` counts matrix products. The rest of MAML's arithmetic adds a few percent.
_COMPUTE_MARGIN = 1.05


def matched(maml: MetaMAML, train: Train, plain: Train) -> Train:
    """`plain` for as long as it takes to use the compute of `train` under `maml`."""
    passes = train.steps * train.batch_size * draw_cost(maml).passes
    steps = math.ceil(_COMPUTE_MARGIN * passes / plain.batch_size)
    if steps > 10**9:
        raise FieldError("train.steps", "ICL would need over 10⁹ steps to match it. Lower it.")
    return plain.replace(steps=steps, patience=0)  # Stopping early would leave it with less.


class Tuned(Node):
    """The winners of one search, which a config keeps so that its runs need not search again.

    Attributes:
      setting: A hash of the task, the model and the budgets that were searched for.
      trials: How many combinations of rates each learner tried.
      start: The three rates from which it started. A config may still hold those.
      at_edge: The winners that lay at an end of their grids.
    """

    setting: str
    trials: Size
    icl_rate: Positive
    m2icl_rate: Positive
    inner_rate: Positive
    recipes: tuple[RecipeRow, ...]
    start: tuple[Positive, Positive, Positive] | None = None
    at_edge: tuple[str, ...] | None = None


class Arms(Node):
    """ICL and M²-ICL at matched compute.

    Attributes:
      pretrain: Plain training. Its `steps` are a warm start that both learners share. ICL then goes
        on with these settings until it has had the compute of M²-ICL's meta-training.
      warm_start: Without it, both learners start from scratch.
      warm_start_rate: The learning rate of the warm start; by default, that of `pretrain`.
      maml: M²-ICL's objective.
      train: M²-ICL's meta-training. Its `batch_size` counts domains.
      adaptation: Test-time adaptation, and the recipes that both learners may choose from.
      recipes: How each learner adapts to each number of tasks. Where there is none that
        `adaptation` allows, each model takes the best of that grid on validation domains.
      trial_seeds: How many seeds a `rate_search` trains for each trial.
      tuned: The winners of earlier searches. A rate or recipe that differs from those of the first
        was chosen by the user.
      held: Dotted fields that a search leaves as they are. A flag adds the field that it sets.
    """

    task: Task
    model: Learner
    adapter: Adapter = Full()
    pretrain: Train = Train()
    warm_start: bool = True
    warm_start_rate: Positive | None = None
    maml: MetaMAML = MetaMAML()
    train: Train = Train(batch_size=1)
    adaptation: Adaptation = Adaptation()
    recipes: tuple[RecipeRow, ...] | None = None
    validation_domains: Size = 8
    rate_search: RateSearch | None = None
    trial_seeds: Size = 2
    tuned: tuple[Tuned, ...] | None = None
    held: tuple[Literal[TUNED_FIELDS], ...] | None = None  # type: ignore[valid-type]

    def models(self) -> dict[str, ModelSpec]:
        """Any warm start, and then the two arms."""
        first = self.pretrain.replace(learning_rate=self.warm_start_rate or self.rates["icl_rate"])
        base = ModelSpec(task=self.task, model=self.model, train=first)
        shared = base.replace(adapter=self.adapter, start=base if self.warm_start else None)
        return ({"warm_start": base} if self.warm_start else {}) | {
            "icl": shared.replace(train=matched(self.maml, self.train, self.pretrain)),
            "m2icl": shared.replace(objective=self.maml, train=self.train),
        }

    @property
    def rates(self) -> dict[str, float]:
        """The rates that a search tunes, by their names in `Tuned`."""
        values = (self.pretrain.learning_rate, self.train.learning_rate, self.maml.inner_rate)
        return dict(zip(RATE_FIELDS, values, strict=True))

    def at_rates(self, **rates: float) -> Self:
        """The experiment with some of its `rates` changed, and the same warm start."""
        rates = self.rates | rates
        return self.replace(
            warm_start_rate=self.warm_start_rate or self.pretrain.learning_rate,
            pretrain=self.pretrain.replace(learning_rate=rates["icl_rate"]),
            train=self.train.replace(learning_rate=rates["m2icl_rate"]),
            maml=self.maml.replace(inner_rate=rates["inner_rate"]),
        )

    def is_held(self, name: str) -> bool:
        """Whether the user chose one of `rates`, or "recipes", by a flag or by an edit."""
        if RATE_FIELDS.get(name, name) in (self.held or ()):
            return True
        if not self.tuned:
            return False
        first, present = self.tuned[0], (self.rates | {"recipes": self.recipes})[name]
        starts = dict(zip(RATE_FIELDS, first.start or (), strict=False))
        return present not in (getattr(first, name), starts.get(name))

    @property
    def recipe_space(self) -> RecipeSpace:
        """A list of rates or steps that the user gave limits the recipes, unless it may grow."""
        listed = [
            name
            for name in (() if self.adaptation.growth else GRID_FIELDS)
            if f"adaptation.{name}" in (self.held or ())
            or getattr(self.adaptation, name) != getattr(Adaptation, name)
        ]
        factor = self.rate_search.factor if self.rate_search else 2
        return RecipeSpace(self.adaptation, listed, factor)

    @property
    def fixed_recipes(self) -> dict[tuple[str, int], Recipe]:
        """The `recipes` that this run can use, by learner and number of tasks."""
        return {
            (learner, tasks): recipe
            for (learner, tasks), recipe in by_arm(self.recipes).items()
            if tasks in self.adaptation.tasks and self.recipe_space.allows(recipe)
        }

    @property
    def setting(self) -> str:
        """A hash of all that the best rates and recipes depend on."""
        unit = self.at_rates(**dict.fromkeys(RATE_FIELDS, 1.0))
        models = [unit.models()[learner].identity() for learner in RATES_OF]
        adapting = [identity(self.adaptation), self.recipe_space.listed]
        budget = [identity(self.rate_search), self.validation_domains, self.trial_seeds]
        return digest([models, adapting, budget])

    def nearest_recipe(self, learner: str, tasks: int) -> Recipe | None:
        """The learner's recipe for the number of tasks that is nearest to `tasks`."""
        known = {n: recipe for (name, n), recipe in by_arm(self.recipes).items() if name == learner}
        return known[min(known, key=lambda n: abs(math.log(n / tasks)))] if known else None


def by_arm(rows: tuple[RecipeRow, ...] | None) -> dict[tuple[str, int], Recipe]:
    """Recipes by learner and number of tasks."""
    return {(row[0], row[1]): Recipe(*row[2:]) for row in rows or ()}
