"""An experiment as a declaration, and the one runner that carries it out.

A study declares its models and its evaluations, from which `measure` makes `Scores`. Its claims,
tables and figures are functions of those scores alone, so `report` needs no model.
"""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np

from icljax.core import FieldError, InputError, Learner, Range, Task, build, lower_is_better
from icljax.core.errors import unknown
from icljax.core.limits import Size
from icljax.core.targets import squared_error
from icljax.evaluation import ByUnit, Claim, Match, Prompts, Scores, references, score, seed_keys
from icljax.evaluation.conditions import Condition
from icljax.evaluation.errors import SQUARED, TRIVIAL
from icljax.evaluation.evaluator import Metrics, bytes_to_keep
from icljax.experiments.experiment import Experiment
from icljax.reporting import (
    Boundaries,
    Findings,
    Matrix,
    Models,
    Plot,
    Table,
    interval_note,
    mean_row,
    result_rows,
)
from icljax.reporting.models import COSTS, models_table, rows_of
from icljax.reporting.tables import Row
from icljax.runs.memory import require_scoring
from icljax.runs.rate_search import TRIAL_SEED
from icljax.runtime.limits import require_memory
from icljax.runtime.progress import tracked

Claims = Iterator[Claim | Match]
Figures = Iterator[Plot | Matrix | Boundaries]
Headline = dict[tuple[str, str], ByUnit]

VALIDATION_ERROR = "validation_squared_error"


class FromModels(functools.partial):  # type: ignore[type-arg]
    """A function that makes a predictor from the trained models, which are its last argument."""


def _labelled(models: Mapping[str, Any], label: str) -> Any:
    if label not in models:
        raise InputError(f"evaluations: {unknown('model', label, models)}")
    return models[label]


class Evaluation(NamedTuple):
    """Some predictors to score on the same questions.

    Attributes:
      label: The name of the condition in the scores.
      predictors: By name, the label of one of the study's models, a `FromModels`, or any other
        predictor that `score` takes.
      metrics: As `score` takes them.
      references: Adds this task's reference learners, with tuned penalties.
      split: The random stream of the questions.
    """

    label: str
    condition: Condition
    predictors: Mapping[str, Any]
    metrics: Metrics | None = None
    references: Task | None = None
    split: str = "test"

    def entries(self, models: Models) -> dict[str, Any]:
        """The predictors and the references, as `score` takes them."""
        entries = dict(self.predictors)
        for name, entry in self.predictors.items():
            if isinstance(entry, str | FromModels):
                entries[name] = entry(models) if callable(entry) else [*_labelled(models, entry)]
        rules = references(self.references) if self.references else {}
        return entries | {kind: rule for kind, rule in rules.items() if kind not in entries}

    def run(self, models: Models, seeds: Sequence[int]) -> Scores:
        """Each seed's models, on that seed's own questions."""
        keys, condition = seed_keys(seeds, self.split), self.condition.on_split(self.split)
        return score(self.entries(models), {self.label: condition}, keys, self.metrics)


def squared_errors(
    label: str, prompts: Prompts, predictors: Mapping[str, Any], trained_on: Task | None = None
) -> Evaluation:
    """The evaluation that `errors` and `Thresholds` read, which adds the trivial predictors.

    With `trained_on`, it also adds that task's reference learners.
    """
    trivial = {kind: build(Learner, kind, task=trained_on or prompts.task) for kind in TRIVIAL}
    metrics = {SQUARED: squared_error}
    return Evaluation(label, prompts, {**predictors, **trivial}, metrics, trained_on)


def _require_rows(figure: Plot | Matrix | Boundaries, tables: Mapping[str, Table]) -> None:
    """Raises `InputError` if a figure names a table, or a model's line, that is not there."""
    if figure.table not in tables:
        raise InputError(f"figure {figure.name!r}: {unknown('table', figure.table, tables)}")
    learners = {str(row.get("learner")) for row in tables[figure.table].rows}
    for line in figure.lines if isinstance(figure, Plot) else ():
        if line.color is not None and line.learner not in learners:
            problem = unknown("learner", line.learner, learners)
            raise InputError(f"figure {figure.name!r}: {problem}")


class Study(Experiment):
    """Define `models`, `evaluations` and `claims_from`, and any other method that does not suit.

    Attributes:
      first_seed: The seeds count up from this, so that another machine can run further ones.
      group_size: Each stored score is the mean of this many test prompts. That leaves every mean
        as it is, and makes the files of scores that much smaller.
      claim_fields: The fields that change no score. Stored scores serve any value of them.
    """

    title: ClassVar[str] = "A study of in-context learning"
    claim_fields: ClassVar[tuple[str, ...]] = ()

    first_seed: Annotated[int, Range(0, TRIAL_SEED - 1)] = 0
    group_size: Size = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.first_seed + self.seeds > TRIAL_SEED:
            raise FieldError("first_seed", f"seeds from {TRIAL_SEED} on are for tuning. Lower it.")

    @property
    def seed_numbers(self) -> range:
        return range(self.first_seed, self.first_seed + self.seeds)

    @property
    def _incidental(self) -> tuple[str, ...]:
        return ("seeds", "first_seed", "main_claims", *self.claim_fields)

    # What is measured.

    def evaluations(self) -> Iterable[Evaluation]:
        """What to score. It is also called before training, so it computes nothing."""
        return ()

    def observe(self, models: Models, scores: Scores) -> None:
        """Adds any other series, tables or notes that only the trained models can give."""

    # What is reported.

    def claims_from(self, scores: Scores) -> Claims:
        """The claims, with their effects."""
        yield from ()

    def tables(self, scores: Scores) -> dict[str, Table]:
        """By name. They include "results", with every curve, and "summary"."""
        summary = [
            mean_row(values.mean(axis=-1), unit, condition=label, learner=name, metric=metric)
            for (name, label, metric), (values, _, unit) in scores.series.items()
        ]
        caption = f"Scores averaged over context lengths, with {interval_note(scores)}"
        return {"results": Table(result_rows(scores)), "summary": Table(summary, caption)}

    def figures(self, scores: Scores) -> Figures:
        """Each is drawn from one of the tables."""
        yield from ()

    def method(self, scores: Scores) -> Iterator[str]:
        """Sentences on how the scores were measured."""
        yield from ()

    def headline(self, scores: Scores) -> Headline:
        """By learner and condition, the scores by which a sweep compares its settings."""
        trained = scores.select(list(self.models()))
        return {(name, label): scores.mean(name, label) for name, label, _ in trained.series}

    def model_behind(self, learner: str, condition: str) -> str:
        """The label of the model that made one of the headline's scores, or "" if none did."""
        labels = list(self.models())
        likely = (f"{learner} on {condition}", learner, learner.removesuffix("_adapted"), condition)
        return next((label for label in likely if label in labels), "")

    def errors_and_costs(self, found: Findings) -> dict[tuple[str, str], tuple[ByUnit, Row]]:
        """The headline's scores as errors, each with its model's task, weights and operations."""
        scores, specs, measured = found.scores or Scores(), self.models(), {}
        for key, values in (found.headline or {}).items():
            if label := self.model_behind(*key):
                task, rows = specs[label].task, rows_of(scores, "models", label)
                known = (m for *_, m in scores.select(key[0]).series if m in task.target.metrics)
                error = values if lower_is_better(task, next(known, None)) else 1 - values
                costs = {name: np.mean([row.get(name, np.nan) for row in rows]) for name in COSTS}
                measured[key] = error, costs | {"task": task}
        return measured

    # The runner.

    def preflight(self) -> None:
        specs, needed = self.models(), 0
        longest: dict[Learner, Condition] = {}  # Each learner is traced once, where it needs most.
        for each in sorted(self.evaluations(), key=lambda each: each.condition.task.points):
            entries, condition, task = each.predictors.values(), each.condition, each.references
            learners = [_labelled(specs, p).learner if isinstance(p, str) else p for p in entries]
            learners += [build(Learner, k, task=task) for k in task.references] if task else []
            longest |= {learner: condition for learner in learners if isinstance(learner, Learner)}
            groups, left = divmod(condition.count, self.group_size)
            if isinstance(condition, Prompts) and self.group_size > 1 and (left or groups < 4):
                problem = f"must divide the {condition.count:,} test prompts into 4 groups or more."
                raise FieldError("group_size", problem)
            needed += bytes_to_keep(condition, len(learners) * len(each.metrics or [0]))
        fields = "seeds, task.points or the number of test prompts"
        require_memory(self.seeds * needed, "keeping the scores", fields, on_host=True)
        for learner, condition in longest.items():
            require_scoring(learner, min(condition.count, condition.at_once), condition.task)

    def measure(self, models: Models) -> Scores:
        """All that the report needs from the models."""
        scores = Scores(seeds=tuple(self.seed_numbers))
        for evaluation in tracked("scoring", "condition", list(self.evaluations())):
            found = evaluation.run(models, scores.seeds)
            scores.series |= found.series
            for name, (rows, caption) in found.tables.items():
                scores.tables.setdefault(name, Table([], caption)).rows.extend(rows)
        scores.tables["models"] = models_table(models, scores.seeds)
        self.observe(models, scores)
        scores.series = {k: series.grouped(self.group_size) for k, series in scores.series.items()}
        return scores

    def report(self, scores: Scores) -> Findings:
        """The findings, from scores that may have been stored or joined."""
        scores.group_size = self.group_size
        method, claims = list(self.method(scores)), list(self.claims_from(scores))
        tables, figures = self.tables(scores), list(self.figures(scores))
        for claim in claims:
            if claim.effect.over == "seeds" and claim.effect.count != len(scores.seeds):
                raise InputError(
                    f"claim {claim.id!r} has an effect for {claim.effect.count} seeds, and there "
                    f"are {len(scores.seeds)}. Give it as [seeds, prompts] or as [seeds]."
                )
        for figure in figures:
            _require_rows(figure, tables | scores.tables)
        headline = self.headline(scores)
        return Findings(self.title, method, claims, tables, figures, headline, scores=scores)

    def findings(self, models: Models) -> Findings:
        return self.report(self.measure(models))
