"""Which algorithm does a model run on linear regression? Three questions, for each architecture."""

import abc
import functools
from collections.abc import Mapping, Sequence
from typing import Annotated, ClassVar

from icljax.core import FieldError, Range, Task, register
from icljax.core.limits import SampleSize
from icljax.experiments.architectures.study import Design
from icljax.experiments.experiment import Experiment, Models, models_table
from icljax.reporting import Findings, Table
from icljax.runs import ModelSpec, Trained
from icljax.training import Plain, Train
from icljax.training.settings import OwnSettings

ByName = Mapping[str, Sequence[Trained]]


class Question(OwnSettings, abc.ABC):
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
        if len({design.name for design in self.architectures}) < len(self.architectures):
            raise FieldError("architectures", "two share a name. Give each its own.")

    @property
    def objective(self) -> Plain:
        """What its models train on."""
        return Plain()

    @property
    @abc.abstractmethod
    def tasks(self) -> dict[str, Task]:
        """What each architecture trains on, by label."""

    @abc.abstractmethod
    def findings(self, models: Mapping[str, ByName]) -> Findings:
        """From `models[task][architecture][seed]`. Its "summary" and "results" join the others'."""


@register("algorithms")
class Algorithms(Experiment):
    """Compares trained models with gradient descent, ridge regression and Newton's method."""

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

    def findings(self, models: Models) -> Findings:
        parts = [
            question.findings(
                {
                    case: {d.name: models[f"{d.name} on {case}"] for d in question.architectures}
                    for case in question.tasks
                }
            )
            for question in self.questions
        ]
        tables = {name: table for part in parts for name, table in part.tables.items()}
        summary = "Each question's main measurement, with 95% t intervals."
        for name, caption in (("results", ""), ("summary", summary)):
            tables[name] = Table([row for p in parts for row in p.tables[name].rows], caption)
        return Findings(
            "Which algorithm does an in-context learner run?",
            [sentence for part in parts for sentence in part.method],
            [claim for part in parts for claim in part.claims],
            tables | {"models": models_table(models)},
            [plot for part in parts for plot in part.plots],
            {key: value for part in parts for key, value in (part.headline or {}).items()},
        )
