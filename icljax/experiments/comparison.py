"""An experiment of your own: models, the conditions to score them in, and claims about them."""

import functools
from collections import Counter
from typing import Annotated, Any, ClassVar

from icljax.core import FieldError, InputError, Learner, Node, Range, Task, register
from icljax.core.errors import unknown
from icljax.core.limits import SampleSize
from icljax.evaluation import Prompts, references, score, seed_keys
from icljax.evaluation.claims import undecided
from icljax.evaluation.metrics import RELATIVE, default_metric, lower_is_better, measure_named
from icljax.evaluation.predictors import require_suited
from icljax.experiments.contrasts import UNSHIFTED, Contrast
from icljax.experiments.experiment import (
    Experiment,
    Models,
    inequalities,
    interval_note,
    models_table,
)
from icljax.experiments.rows import lines, summary_row, task_rows
from icljax.experiments.thresholds import has_learned
from icljax.learners import Adapter, Full, sized
from icljax.reporting import Findings, Plot, Table
from icljax.runs import ModelSpec
from icljax.runs.memory import require_scoring
from icljax.runtime.limits import require_memory
from icljax.tasks import Shift
from icljax.training import Objective, Plain, Train
from icljax.training.settings import OwnSettings


class Entry(OwnSettings):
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
class Comparison(Experiment):
    """Trains each entry on one task, and scores all of them beside the reference learners.

    Attributes:
      conditions: Where to score them, besides the training task.
      metric: The name of one of the task's metrics; by default, its first.
      test_prompts: Fresh prompts to score in each condition, for each seed.
      parameters: Changes the width of each trained entry to give it this many weights, within 5%.
    """

    task: Task
    entries: tuple[Entry, ...]
    conditions: tuple[Scenario, ...] | None = None
    claims: tuple[Contrast, ...] | None = None
    title: str = "A comparison of in-context learners"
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
        scenarios = [UNSHIFTED, *(scenario.name for scenario in self.conditions or ())]
        for field, names in (("entries", self._names), ("conditions", scenarios)):
            name, count = Counter(names).most_common(1)[0]
            if count > 1:
                raise FieldError(field, f"the name {name!r} is taken. Give each its own.")
        for label, task in self._tasks.items():
            try:
                measure_named(task, self._metric)
                Prompts(task=task, count=self.test_prompts)
                for entry in self.entries:
                    require_suited(entry.name, entry.model, task)
            except InputError as error:
                raise FieldError("", f"under {label}: {error}") from None
        for i, claim in enumerate(self.claims or ()):
            if claim.condition not in self._tasks:
                problem = unknown("condition", claim.condition, self._tasks)
                raise FieldError(f"claims[{i}].condition", problem)
            task = self._tasks[claim.condition]
            known = {*self._names, *task.references}
            for role, name in claim.sides.items():
                if name not in known:
                    raise FieldError(f"claims[{i}].{role}", unknown("learner", name, known))
            if claim.n is not None and task.most_scored:
                raise FieldError(f"claims[{i}].n", "the task has one score a prompt. Leave n out.")
            if (claim.n or 0) >= task.points:
                raise FieldError(
                    f"claims[{i}].n", f"must be below the task's {task.points} points."
                )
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

    def preflight(self) -> None:
        rows = sum(t.points * (len(self.entries) + len(t.references)) for t in self._tasks.values())
        require_memory(
            4 * self.seeds * self.test_prompts * rows, "keeping the scores", "test_prompts"
        )
        for task in self._tasks.values():
            for entry in self.entries:
                require_scoring(entry.model, self.test_prompts, task)

    def findings(self, models: Models) -> Findings:
        own: dict[str, Any] = {
            e.name: list(models.get(e.name, ())) or e.model for e in self.entries
        }
        keys, metric, found = seed_keys(self.seeds), self._metric, {}
        for label, task in self._tasks.items():
            rules = {name: rule for name, rule in references(task).items() if name not in own}
            condition = {label: Prompts(task=task, count=self.test_prompts)}
            # One scale serves all conditions, even where a closed form is known for some.
            measure = RELATIVE if metric == "relative_error" else measure_named(task, metric)
            found[label] = score(own | rules, condition, keys, {metric: measure})
        curves = {
            (name, label): values
            for label, scores in found.items()
            for name, values in scores.by_predictor().items()
        }
        means = {key: values.mean(axis=-1) for key, values in curves.items()}
        note = interval_note(self.seeds, self.test_prompts, "prompts")
        results = [
            row
            for key, v in curves.items()
            for row in task_rows(*key, metric, v, self._tasks[key[1]])
        ]
        summary = [
            summary_row(values, condition=label, learner=name, metric=metric)
            for (name, label), values in means.items()
        ]
        tables = {
            "results": Table(results),
            "summary": Table(summary, f"Scores averaged over context lengths, with {note}"),
        } | ({"models": models_table(models)} if models else {})
        drawn = lines(self._names, dict.fromkeys(name for name, _ in curves if name not in own))
        caption = f"Each learner's score by context length. Bands are {note}"
        plot = Plot("curves", caption, drawn, metric, log_y=lower_is_better(self.task, metric))
        method = [
            "Seed for seed, all entries are scored on the same fresh prompts, against the "
            "noiseless targets.",
            "Each condition has its own reference learners, with penalties tuned on its validation "
            "prompts.",
        ]
        claims = []
        learned = functools.cache(lambda n: has_learned(models[n], self.task, self.test_prompts))
        for contrast in self.claims or ():
            claim = contrast.judged(found[contrast.condition], metric)
            rivals = {n: models[n][0] for n in contrast.sides.values() if n in models}
            statement = " ".join([claim.statement, *inequalities(rivals)])
            claim = claim._replace(statement=statement)
            failed = [name for name in rivals if not learned(name)]
            claims.append(undecided(claim, f"{failed[0]} has not learned") if failed else claim)
        headline = {key: values for key, values in means.items() if key[0] in own}
        return Findings(self.title, method, claims, tables, [plot], headline)
