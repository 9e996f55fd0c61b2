"""An experiment of your own: models, the conditions to score them in, and claims about them."""

import functools
from collections.abc import Iterator
from typing import Annotated, ClassVar

from icljax.core import (
    FieldError,
    InputError,
    Learner,
    Node,
    Range,
    Task,
    build,
    lower_is_better,
    register,
)
from icljax.core.limits import SampleSize
from icljax.evaluation import Prompts, Scores, Thresholds, estimate, undecided
from icljax.evaluation.errors import errors
from icljax.evaluation.metrics import RELATIVE, default_metric, measure_named
from icljax.evaluation.predictors import require_suited
from icljax.experiments.contrasts import UNSHIFTED, Contrast
from icljax.experiments.experiment import require_distinct
from icljax.experiments.study import Claims, Evaluation, Figures, Headline, Study, squared_errors
from icljax.learners import Adapter, Full, sized
from icljax.reporting import Plot, Table, interval_note, lines
from icljax.reporting.models import inequalities
from icljax.runs import ModelSpec
from icljax.tasks import Shift
from icljax.training import Objective, Plain, Train
from icljax.training.settings import TrainOverrides

_LEARNING, _GUESS = "learning threshold", "blind guess"


class Entry(TrainOverrides):
    """A model in a `Comparison`. One with nothing to train is only scored."""

    given: ClassVar[tuple[str, ...]] = ("task",)

    task: Task
    name: str
    model: Learner
    adapter: Adapter = Full()
    objective: Objective = Plain()


class Scenario(Node):
    """A condition to score in: the training task or another `task`, under any `shift`."""

    name: str
    task: Task | None = None
    shift: Shift | None = None


@register("comparison")
class Comparison(Study):
    """Trains each entry on one task, and scores all of them beside the reference learners.

    Attributes:
      conditions: Where to score them, besides the training task.
      metric: The name of one of the task's metrics; by default, its first.
      test_prompts: Fresh prompts to score in each condition, for each seed.
      parameters: Changes the width of each trained entry to give it this many weights, within 5%.
    """

    claim_fields = ("claims", "title")

    task: Task
    entries: tuple[Entry, ...]
    conditions: tuple[Scenario, ...] | None = None
    claims: tuple[Contrast, ...] | None = None
    title: str = "A comparison of in-context learners"  # type: ignore[misc]
    train: Train = Train()
    metric: str = ""
    test_prompts: SampleSize = 1024
    parameters: Annotated[int, Range(1, 10**11)] | None = None

    def check(self) -> None:
        object.__setattr__(self, "entries", tuple(map(self._on_the_task, self.entries)))
        for i, entry in enumerate(self.entries):
            try:
                entry.training(self.train)
            except FieldError as error:
                raise error.under(f"entries[{i}]") from None
        require_distinct("entries", self._names)
        scenarios = [scenario.name for scenario in self.conditions or ()]
        require_distinct("conditions", [UNSHIFTED, _LEARNING, *scenarios])
        for label, task in self._tasks.items():
            try:
                measure_named(task, self._metric)
                Prompts(task=task, count=self.test_prompts)
                for entry in self.entries:
                    require_suited(entry.name, entry.model, task)
            except InputError as error:
                raise FieldError("", f"under {label}: {error}") from None
        for i, claim in enumerate(self.claims or ()):
            try:
                claim.require_scored(self._tasks, self._names)
            except FieldError as error:
                raise error.under(f"claims[{i}]") from None
        self.require_main_claims([claim.id for claim in self.claims or ()])

    def _on_the_task(self, entry: Entry) -> Entry:
        model = entry.model.replace(task=self.task)
        if self.parameters and model.trainable:
            model = sized(model, self.parameters)
        return entry.replace(task=self.task, model=model)

    @property
    def _names(self) -> list[str]:
        return [entry.name for entry in self.entries]

    @property
    def _metric(self) -> str:
        return self.metric or default_metric(self.task)

    @functools.cached_property
    def _tasks(self) -> dict[str, Task]:
        tasks = {UNSHIFTED: self.task}
        for i, scenario in enumerate(self.conditions or ()):
            task = scenario.task or self.task
            try:
                tasks[scenario.name] = scenario.shift.apply(task) if scenario.shift else task
            except FieldError as error:
                raise error.under(f"conditions[{i}]") from None
        return tasks

    def models(self) -> dict[str, ModelSpec]:
        return {
            entry.name: ModelSpec(
                task=self.task,
                model=entry.model,
                adapter=entry.adapter,
                objective=entry.objective,
                train=entry.training(self.train),
            )
            for entry in self.entries
            if entry.model.trainable
        }

    def evaluations(self) -> Iterator[Evaluation]:
        entries = {e.name: e.name if e.model.trainable else e.model for e in self.entries}
        for label, task in self._tasks.items():
            # One scale serves all conditions, even where a closed form is known for some.
            relative = self._metric == "relative_error"
            metrics = {self._metric: RELATIVE if relative else measure_named(task, self._metric)}
            prompts = Prompts(task=task, count=self.test_prompts)
            yield Evaluation(label, prompts, entries, metrics, references=task)
        task, trained = self.task, {f"trained {name}": name for name in self.models()}
        prompts = Prompts(task=task, count=self.test_prompts)
        if trained and task.target.categorical:
            guess = build(Learner, task.target.blind_guess, task=task)
            yield Evaluation(_LEARNING, prompts, trained | {_GUESS: guess})
        elif trained:
            yield squared_errors(_LEARNING, prompts, trained)

    def _has_learned(self, scores: Scores, name: str) -> bool:
        """A classifier, or a model of tokens, must beat a blind guess by more than chance."""
        scores, task = scores.select(condition=_LEARNING), self.task
        if not task.target.categorical:
            return Thresholds(errors(scores), {_LEARNING: task}).passed(name, _LEARNING)
        lead = (scores.late(name) - scores.late(_GUESS)) * (-1 if lower_is_better(task) else 1)
        return estimate(lead.reshape(1, -1), "prompts").low > 0

    def claims_from(self, scores: Scores) -> Claims:
        for contrast in self.claims or ():
            falls = lower_is_better(self._tasks[contrast.condition], self._metric)
            claim = contrast.measured(scores, falls)
            rivals = {name: name for name in contrast.sides.values() if name in self.models()}
            statement = " ".join([claim.statement, *inequalities(scores, rivals)])
            claim = claim._replace(statement=statement)
            failed = [name for name in rivals if not self._has_learned(scores, f"trained {name}")]
            yield undecided(claim, f"{failed[0]} has not learned") if failed else claim

    def tables(self, scores: Scores) -> dict[str, Table]:
        return super().tables(scores.select(condition=list(self._tasks)))

    def figures(self, scores: Scores) -> Figures:
        caption = f"Each learner's score by context length. Bands are {interval_note(scores)}"
        shown, metric = scores.select(condition=list(self._tasks)), self._metric
        drawn = lines(self._names, shown.predictors)
        yield Plot("curves", caption, drawn, metric, log_y=lower_is_better(self.task, metric))

    def method(self, scores: Scores) -> Iterator[str]:
        yield (
            "Seed for seed, all entries are scored on the same fresh prompts, against the "
            "noiseless targets."
        )
        yield (
            "Each condition has its own reference learners, with penalties tuned on its validation "
            "prompts."
        )

    def headline(self, scores: Scores) -> Headline:
        return {
            (name, label): scores.mean(name, label) for label in self._tasks for name in self._names
        }
