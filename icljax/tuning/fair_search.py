"""Tuning ICL and M²-ICL with equal budgets, by the error that the experiment reports.

The learners take trials in turn, so both get the same number. A learner whose best rates already
have neighbours on every side spends its further trials on a finer grid.

Trials train seeds that are never reported, and adapt to validation domains. A trial's score is the
geometric mean of its errors over the numbers of adaptation tasks.
"""

import contextlib
import functools
import json
import logging
import math
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from icljax.core import InputError, build, to_plain
from icljax.core.version import __version__
from icljax.evaluation import Domains, Recipe
from icljax.evaluation.identity import scoring_identity
from icljax.reporting import Table
from icljax.reporting.tables import Row
from icljax.runs import RateSearch, Store, Trained
from icljax.runs.files import digest, write_json
from icljax.runs.rate_search import TRIAL_SEED
from icljax.runs.store import locked
from icljax.runs.stored_training import Job
from icljax.runtime.hosts import from_leader, is_leader
from icljax.training import DivergenceError
from icljax.tuning.adapting import VALIDATION, adapted_scores
from icljax.tuning.arms import RATE_FIELDS, RATES_OF, Arms, Tuned, by_arm
from icljax.tuning.grids import Axis, Grid, Values
from icljax.tuning.recipe_search import GAIN_PER_DOUBLING, BestRecipe

_log = logging.getLogger("icljax")

# For forecasts: a trial's recipes take about this many times the steps of its best one.
_RECIPES_PER_TRIAL = 12
_WARM_START = "the trials' warm start"


class Searched(NamedTuple):
    """An experiment with the winners of its search in its fields, and what to report of that."""

    experiment: Any
    notes: list[str]
    tables: dict[str, Table]


class FairSearch:
    """The search of an experiment that has a `rate_search`."""

    def __init__(self, arms: Arms, settings: RateSearch) -> None:
        self.arms, self.settings = arms, settings

    @property
    def _kept(self) -> Tuned | None:
        """The config's winners for this very setting, if it has them."""
        setting = self.arms.setting
        return next((tuned for tuned in self.arms.tuned or () if tuned.setting == setting), None)

    def _grids(self) -> dict[str, Grid]:
        """Each learner's rates, with none tried yet."""
        axes = {
            name: Axis(rate, self.settings.factor, [rate] * self.arms.is_held(name))
            for name, rate in self.arms.rates.items()
        }
        return {learner: Grid(*(axes[n] for n in names)) for learner, names in RATES_OF.items()}

    def _in_turns(self, grids: dict[str, Grid]) -> Iterator[str]:
        """Whose trial is next, until both learners' best rates have neighbours on every side."""
        for done in range(self.settings.most_rates):
            if done >= self.settings.rates and not any(grid.must_grow for grid in grids.values()):
                return
            yield from grids

    def trial_jobs(self, learner: str, rates: Values) -> list[Job]:
        """What a trial trains: any warm start for each seed, and then the learner for each seed."""
        arms = self.arms.at_rates(**dict(zip(RATES_OF[learner], rates, strict=True)))
        steps = math.ceil(self.settings.share * arms.train.steps)
        spec = arms.replace(train=arms.train.replace(steps=steps)).models()[learner]
        label = f"{learner}, trying {' and '.join(f'{rate:g}' for rate in rates)}"
        seeds = range(TRIAL_SEED, TRIAL_SEED + arms.trial_seeds)
        starts = [Job(_WARM_START, spec.start, seed) for seed in seeds] if spec.start else []
        return starts + [Job(label, spec, seed) for seed in seeds]

    def first_trials(self) -> list[Job]:
        """The models that it trains if its first guess is the best. Otherwise it trains more."""
        if self._kept:
            return []
        grids, jobs = self._grids(), []

        def note(learner: str, rates: Values) -> float:
            jobs.extend(self.trial_jobs(learner, rates))
            return len(jobs)

        for learner in self._in_turns(grids):
            grids[learner].try_next(functools.partial(note, learner))
        return list(dict.fromkeys(jobs))

    def passes(self) -> dict[str, int]:
        """By learner, about how many passes over a prompt `first_trials` spend on adapting."""
        arms, passes = self.arms, {}
        trials = [job for job in self.first_trials() if job.label != _WARM_START]
        runs = len(trials) // len(RATES_OF) * arms.validation_domains
        for learner in RATES_OF:
            guesses = [arms.nearest_recipe(learner, tasks) for tasks in arms.adaptation.tasks]
            steps = sum(guess.steps if guess else arms.adaptation.steps[-1] for guess in guesses)
            passes[learner] = runs * _RECIPES_PER_TRIAL * steps * arms.adaptation.batch_size
        return passes

    def result(self, store: Store, run: bool) -> Searched | None:
        """The experiment at the winners: the config's, the store's, or with `run` new ones."""
        if kept := self._kept:
            return self._searched(kept, {})
        folder = from_leader(lambda: self._folder(store))
        found = from_leader(lambda: _read(folder))
        if not found and run:
            # Another command may be at the same search, and both must end with the same winners.
            with locked(folder) if is_leader() else contextlib.nullcontext():
                found = from_leader(lambda: _read(folder)) or self._search(store, folder)
        return found and self._searched(*found)

    def _folder(self, store: Store) -> Path:
        arms = self.arms
        models = [store.folder(spec, TRIAL_SEED).parent.name for spec in arms.models().values()]
        held = [arms.is_held(name) for name in (*RATE_FIELDS, "recipes")]
        specs, domains = arms.models().values(), Domains(task=arms.task, count=1, prompts=1)
        code = "".join(s.training_identity + scoring_identity(s.learner, domains) for s in specs)
        causes = [__version__, arms.setting, models, arms.recipes, held, code]
        return store.workdir / "rates" / f"m2icl-{digest(causes)}"

    def _search(self, store: Store, folder: Path) -> tuple[Tuned, dict[str, list[Row]]]:
        _log.info(
            "The rates and recipes were not tuned for this task, model and budget, so they are "
            "searched for first. --config.rate_search=none would use them as they are."
        )
        learners = {learner: _Trials(self, store, learner) for learner in RATES_OF}
        grids = self._grids()
        for learner in self._in_turns(grids):
            grids[learner].try_next(learners[learner].error_at)
        rates: dict[str, float] = {}
        recipes, at_edge = [], []
        for learner, grid in grids.items():
            rates |= dict(zip(RATES_OF[learner], grid.best, strict=True))
            at_edge += [RATES_OF[learner][axis] for axis in grid.edges]
            for tasks, best in learners[learner].final_recipes(grid.best).items():
                recipes.append((learner, tasks, *best.recipe))
                at_edge += [_edge_name(learner, tasks, name) for name in best.edges]
        if at_edge:
            _log.warning("These winners are at the edge of their grids: %s.", ", ".join(at_edge))
        trials = max(map(len, grids.values()))
        fields: dict[str, Any] = rates | {"recipes": recipes, "at_edge": at_edge or None}
        fields["start"] = tuple(self.arms.rates.values())
        winners = Tuned(setting=self.arms.setting, trials=trials, **fields)
        tables = {
            "rate_trials": [row for search in learners.values() for row in search.trial_rows()],
            "recipe_trials": [row for search in learners.values() for row in search.recipe_rows],
        }
        path = folder / "search.json"
        from_leader(lambda: write_json(path, {"winners": to_plain(winners), "tables": tables}))
        _log.info("The winners are in %s. A config keeps them in its field `tuned`.", path)
        return winners, tables

    def _searched(self, winners: Tuned, tables: dict[str, list[Row]]) -> Searched:
        arms = self.arms
        rates = {name: getattr(winners, name) for name in RATE_FIELDS if not arms.is_held(name)}
        recipes = won = by_arm(winners.recipes)
        if arms.is_held("recipes"):  # If the user gave none, each model is to tune its own.
            recipes = won | arms.fixed_recipes if arms.recipes else {}
        rows = tuple((*arm, *recipe) for arm, recipe in recipes.items())
        ready = arms.at_rates(**rates).replace(rate_search=None, recipes=rows or None)

        def edge(searched: bool, *names: str) -> dict[str, str]:
            touches = "yes" if {*names} & {*(winners.at_edge or ())} else "no"
            return {"at_edge_of_grid": touches if searched else "set by you"}

        chosen, adapting = [], []
        for learner, names in RATES_OF.items():
            for name in names:
                row = {"learner": learner, "field": RATE_FIELDS[name], "value": ready.rates[name]}
                chosen.append(row | edge(name in rates, name))
        for (learner, tasks), recipe in recipes.items():
            row = {"learner": f"{learner}_adapted", "tasks": tasks, **recipe._asdict()}
            axes = (_edge_name(learner, tasks, name) for name in ("rate", "steps"))
            adapting.append(row | edge(recipe == won[learner, tasks], *axes))
        found = {
            "learning_rates": Table(chosen, "The rates that each learner trains at."),
            "recipes": Table(adapting, "How each learner adapts to each number of tasks."),
        } | {name: Table(rows) for name, rows in tables.items()}
        return Searched(ready, self._method(winners, searched=bool(tables)), found)

    def _method(self, winners: Tuned, searched: bool) -> list[str]:
        arms = self.arms
        held = [field for name, field in RATE_FIELDS.items() if arms.is_held(name)]
        held += ["recipes"] * arms.is_held("recipes")
        held += [f"adaptation.{name}" for name in arms.recipe_space.listed]
        source = (
            "This run searched for" if searched else "The config keeps, from an earlier search,"
        )
        return [
            f"{source} the training rates, the inner rate and the recipes. Each learner had "
            f"{winners.trials} trials, unless its rates were set, scored by the error after "
            f"adapting on {arms.validation_domains} validation domains for each of "
            f"{arms.trial_seeds} seeds that are never reported.",
            f"Grids had steps of {self.settings.factor:g} times, and grew until their best values "
            "had neighbours on both sides. A recipe with twice the steps had to lower the error by "
            f"{GAIN_PER_DOUBLING:.0%}.",
        ] + [
            f"You set {', '.join(held)}, which the search did not choose."
            + " The other values were tuned without that change." * (not searched)
        ] * bool(held)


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


class _Trials:
    """All the trials of one learner.

    Attributes:
      recipe_rows: Every recipe that was scored, for a table.
    """

    def __init__(self, search: FairSearch, store: Store, learner: str) -> None:
        arms = search.arms
        self.search, self.arms, self.store, self.learner = search, arms, store, learner
        prompts = math.ceil(search.settings.validation_prompts / arms.validation_domains)
        self._domains = Domains(task=arms.task, count=arms.validation_domains, prompts=prompts)
        self._trials: dict[Values, _Trial] = {}
        self._recipe_error = functools.cache(self._score_recipe)
        self.recipe_rows: list[Row] = []

    def error_at(self, rates: Values) -> float:
        """Runs a trial. It starts from the recipes of the best trial so far, or of the config."""
        leader = min(self._trials.values(), key=lambda trial: trial.error, default=_Trial([], {}))
        jobs = self.search.trial_jobs(self.learner, rates)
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
            fix = "Lower its rates, or clip the gradient."
            raise DivergenceError(f"{self.learner} diverged in every trial. {fix}")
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


def _edge_name(learner: str, tasks: int, name: str) -> str:
    return f"{learner} {name} for {tasks} tasks"


def _read(folder: Path) -> tuple[Tuned, dict[str, list[Row]]] | None:
    """What an earlier search found, if its record is whole."""
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError, AttributeError, InputError):
        saved = json.loads((folder / "search.json").read_bytes())
        tables = {name: list(map(dict, rows)) for name, rows in saved["tables"].items()}
        return build(Tuned, saved["winners"]), tables
    return None
