"""Which algorithm does a model run on linear regression? Three questions, for each architecture."""

import abc
import functools
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

from icljax.core import FieldError, Range, Task, register
from icljax.core.limits import SampleSize
from icljax.evaluation import Scores
from icljax.experiments.architectures.study import Design
from icljax.experiments.experiment import require_distinct
from icljax.experiments.study import Study
from icljax.reporting import Findings, Models, Table
from icljax.runs import ModelSpec
from icljax.training import Plain, Train
from icljax.training.settings import TrainOverrides


class Question(TrainOverrides, abc.ABC):
    """One part of `Algorithms`.

    Attributes:
      parameters: The weights of each architecture, within 5%.
      prompts: Fresh prompts to score, for each seed.
    """

    family: ClassVar[str] = "question"

    architectures: tuple[Design, ...]
    parameters: Annotated[int, Range(1, 10**11)]
    prompts: SampleSize = 1024

    def check(self) -> None:
        require_distinct("architectures", self.names)

    @property
    def _incidental(self) -> tuple[str, ...]:
        return ("margin", "factor")  # They change only claims.

    @property
    def names(self) -> list[str]:
        """Those of its architectures."""
        return [design.name for design in self.architectures]

    def trained_on(self, case: str) -> dict[str, Any]:
        """By architecture, the label of its model for one of the `tasks`."""
        return {name: f"{name} on {case}" for name in self.names}

    @property
    def objective(self) -> Plain:
        """What its models train on."""
        return Plain()

    @property
    @abc.abstractmethod
    def tasks(self) -> dict[str, Task]:
        """What each architecture trains on, by label."""

    @abc.abstractmethod
    def measure(self, models: Models, seeds: Sequence[int]) -> Scores:
        """Its series, with one of its `tasks` as the condition of each."""

    @abc.abstractmethod
    def report(self, scores: Scores) -> Findings:
        """From those series. Its "summary" and "results" join those of the other questions."""


@register("algorithms")
class Algorithms(Study):
    """Compares trained models with gradient descent, ridge regression and Newton's method."""

    title = "Which algorithm does an in-context learner run?"

    questions: tuple[Question, ...]
    train: Train = Train()

    def check(self) -> None:
        if len({type(question) for question in self.questions}) < len(self.questions):
            raise FieldError("questions", "has two of one kind. List each kind once.")

    @functools.cached_property
    def _specs(self) -> dict[str, ModelSpec]:
        return {
            f"{design.name} on {case}": ModelSpec(
                task=task,
                model=design.model(task, question.parameters),
                objective=question.objective,
                train=question.training(self.train),
            )
            for question in self.questions
            for case, task in question.tasks.items()
            for design in question.architectures
        }

    def models(self) -> dict[str, ModelSpec]:
        return dict(self._specs)

    def observe(self, models: Models, scores: Scores) -> None:
        for question in self.questions:
            scores.series |= question.measure(models, scores.seeds).series

    def report(self, scores: Scores) -> Findings:
        parts = [q.report(scores.select(condition=list(q.tasks))) for q in self.questions]
        tables = {name: table for part in parts for name, table in part.tables.items()}
        summary = "Each question's main measurement, with 95% t intervals."
        for name, caption in (("results", ""), ("summary", summary)):
            tables[name] = Table([row for p in parts for row in p.tables[name].rows], caption)
        return Findings(
            self.title,
            [sentence for part in parts for sentence in part.method],
            [claim for part in parts for claim in part.claims],
            tables,
            [plot for part in parts for plot in part.plots],
            {key: value for part in parts for key, value in (part.headline or {}).items()},
            scores=scores,
        )
