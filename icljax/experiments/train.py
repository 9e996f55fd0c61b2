"""Trains any learner on any task, and scores it beside the task's reference learners."""

import functools
import logging
from typing import Any

import numpy as np

from icljax.core import FieldError, Learner, Task, build, kind_of, register
from icljax.core.limits import SampleSize
from icljax.core.tokens import has_tokens
from icljax.evaluation import Claim, Prompts, estimate, references, score, seed_keys
from icljax.evaluation.conditions import context_sizes
from icljax.evaluation.metrics import default_metric
from icljax.experiments.experiment import Experiment, Models, interval_note, models_table
from icljax.experiments.rows import lines, task_rows
from icljax.learners import Adapter, Full, InContext, Uniform, Zero
from icljax.reporting import Findings, Line, Plot, Table
from icljax.reporting.findings import interval_columns
from icljax.reporting.names import readable
from icljax.runs import ModelSpec
from icljax.runs.memory import require_scoring
from icljax.runs.scalars import read_scalars
from icljax.runtime.limits import require_memory
from icljax.tasks import Shift
from icljax.training import Objective, Plain, Train
from icljax.training.operations import training_operations


@register("train")
class Training(Experiment):
    """One learner on one task. A learner with nothing to train is only scored.

    Attributes:
      test_prompts: Fresh prompts to score, for each seed.
      shifts: The model is also scored under each of these, in a panel of its own.
      count_operations: Reports the arithmetic of training, counted from the traced program.
    """

    task: Task
    model: Learner
    adapter: Adapter = Full()
    objective: Objective = Plain()
    train: Train = Train()
    test_prompts: SampleSize = 2048
    shifts: tuple[Shift, ...] | None = None
    count_operations: bool = False

    def check(self) -> None:
        try:
            _ = self._conditions
        except FieldError as error:
            raise FieldError("shifts", error.problem) from None
        if not self.model.trainable and (self.adapter, self.objective) != (Full(), Plain()):
            raise FieldError(
                "model.kind",
                f"{self._name!r} has nothing to train or adapt. Keep the 'plain' objective and the "
                "'full' adapter, or use a learner such as 'icl'.",
            )

    @property
    def _name(self) -> str:
        return kind_of(type(self.model))

    @functools.cached_property
    def _conditions(self) -> dict[str, Task]:
        """The tasks to score on, by label, starting with the one that is trained on."""
        shifted = {shift.label: shift.apply(self.task) for shift in self.shifts or ()}
        return {kind_of(type(self.task)): self.task, **shifted}

    @functools.cached_property
    def _learners(self) -> dict[str, Learner]:
        others = [kind for kind in self.task.references if kind != self._name]
        return {self._name: self.model} | {k: build(Learner, k, task=self.task) for k in others}

    def models(self) -> dict[str, ModelSpec]:
        if not self.model.trainable:
            return {}
        spec = ModelSpec(
            task=self.task,
            model=self.model,
            adapter=self.adapter,
            objective=self.objective,
            train=self.train,
        )
        return {self._name: spec}

    def preflight(self) -> None:
        task, model, log = self.task, self.model, logging.getLogger("icljax")
        if getattr(self.objective, "curriculum", None) and not self.objective.settled(task):
            log.warning("The curriculum starts at the task's size. Lower its first_dims.")
        if isinstance(model, InContext) and len(model.mixers) > model.layers:
            raise FieldError("model.layers", f"must be at least the {len(model.mixers)} mixers.")
        kept = 4 * self.seeds * self.test_prompts * task.points * len(self._learners)
        require_memory(
            kept * len(self._conditions), "keeping the scores", "test_prompts, task.points or seeds"
        )
        for learner in self._learners.values():
            require_scoring(learner, self.test_prompts)

    def findings(self, models: Models) -> Findings:
        task, name = self.task, self._name
        condition, metric, last = kind_of(type(task)), default_metric(task), task.points - 1
        own: list[Any] = list(models.get(name, ())) or [
            (self.model, self.model.init(key)) for key in seed_keys(self.seeds, "init")
        ]
        by_condition = {}
        for label, asked in self._conditions.items():
            rules = {kind: rule for kind, rule in references(asked).items() if kind != name}
            test, keys = Prompts(task=asked, count=self.test_prompts), seed_keys(self.seeds)
            by_condition[label] = score({name: own} | rules, test, keys, [metric]).by_predictor()
        scores = by_condition[condition]
        curves = [(label, *curve) for label, each in by_condition.items() for curve in each.items()]
        results = [
            row
            for label, learner, values in curves
            for row in task_rows(learner, label, metric, values, self._conditions[label])
        ]
        summary = [
            ({"condition": label} if self.shifts else {})
            | {"learner": learner, "n": n, "metric": metric}
            | interval_columns(estimate(values[..., column], "prompts"))
            for label, learner, values in curves
            for column, n in enumerate(context_sizes(self._conditions[label]))
            if n in (0, last // 2, last) or task.most_scored
        ]

        note = interval_note(self.seeds, self.test_prompts, "prompts")
        drawn = [Line(name, name, 0), *lines([], list(scores)[1:])]
        caption = f"{readable(metric)} by context length. Bands are {note}"
        plots = [Plot("curves", caption, drawn, metric, log_y=task.lower_is_better)]
        tables = {"results": Table(results), "summary": Table(summary, note)}
        if models:
            tables["models"] = models_table(models)
        if (losses := _losses(models)).rows:
            tables["training"] = losses
            seeds = [Line(f"seed {seed}", f"seed {seed}", seed) for seed in range(self.seeds)]
            caption = "Training loss, averaged over the steps since the point before."
            plots.append(Plot("loss", caption, seeds[:6], "Loss", "training", "step", "Step"))
        method = [
            "Every learner is scored on the same fresh prompts, against the noiseless targets.",
            "The row for n is the prediction from the first n examples of a prompt.",
        ]
        if self.count_operations and models:
            spec, steps = own[0].spec, max(model.step for model in own)
            count = training_operations(spec.learner, spec.objective, spec.train, steps)
            method.append(
                f"Training one model took {count / 1e15:.3g} PFLOP in matrix products, those of "
                "sampling and the optimizer included, and those inside a fused kernel left out."
            )
        # The labels hold no kind, so that a sweep over kinds finds its pairs.
        headline = {("model", "mean over context lengths"): scores[name].mean(axis=-1)}
        return Findings(
            f"{name} on {condition}", method, [self._claim(scores)], tables, plots, headline
        )

    def _claim(self, scores: dict[str, np.ndarray]) -> Claim:
        task, name, own = self.task, self._name, scores[self._name]
        if task.most_scored:  # Its scored rows all have some context.
            guess = Uniform(task=task) if has_tokens(task) else Zero(task=task)
            test = Prompts(task=task, count=self.test_prompts)
            before = score({"": guess}, test, seed_keys(self.seeds)).of("")[..., 0]
            statement = f"{name} does better at the scored rows than a blind guess."
        else:
            before = own[..., 0]
            statement = f"{name} does better with {task.points - 1} examples than with none."
        gain = (before - own[..., -1]) * (1 if task.lower_is_better else -1)
        return Claim(
            "learns_in_context" if not task.most_scored else "beats_guessing",
            statement,
            estimate(gain, "prompts"),
        )


def _losses(models: Models) -> Table:
    return Table(
        [
            {"learner": f"seed {seed}", "condition": label, "step": record["step"]}
            | {"mean": record["loss"]}
            for label, by_seed in models.items()
            for seed, model in enumerate(by_seed)
            for record in read_scalars(model.folder)
        ]
    )
