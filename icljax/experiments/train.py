"""Trains any learner on any task, and scores it beside the task's reference learners."""

import functools
import logging
from collections.abc import Iterator

from icljax.core import FieldError, Learner, Task, build, kind_of, lower_is_better, register
from icljax.core.limits import SampleSize
from icljax.evaluation import Prompts, Scores, positive, seed_keys
from icljax.evaluation.intervals import SHARED_UNITS
from icljax.evaluation.metrics import default_metric
from icljax.experiments.study import Claims, Evaluation, Figures, FromModels, Headline, Study
from icljax.learners import Adapter, Full, InContext
from icljax.reporting import Models, Plot, Table, interval_note, lines, mean_row, result_rows
from icljax.reporting.models import log_table, logs
from icljax.reporting.names import readable
from icljax.reporting.rows import seed_lines
from icljax.runs import ModelSpec
from icljax.runs.memory import require_scoring
from icljax.tasks import Shift
from icljax.training import Objective, Plain, Train
from icljax.training.costs import training_operations

_GUESS = "blind guess"


@register("train")
class Training(Study):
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

    @property
    def title(self) -> str:  # type: ignore[override]
        """The learner and the task."""
        return f"{self._name} on {kind_of(type(self.task))}"

    @functools.cached_property
    def _conditions(self) -> dict[str, Task]:
        """The tasks to score on, by label, starting with the one that is trained on."""
        shifted = {shift.label: shift.apply(self.task) for shift in self.shifts or ()}
        return {kind_of(type(self.task)): self.task, **shifted}

    def models(self) -> dict[str, ModelSpec]:
        if not self.model.trainable:
            return {}
        parts = {name: getattr(self, name) for name in ("model", "adapter", "objective", "train")}
        return {self._name: ModelSpec(task=self.task, **parts)}

    def preflight(self) -> None:
        model, log = self.model, logging.getLogger("icljax")
        has_curriculum = getattr(self.objective, "curriculum", None)
        if has_curriculum and not self.objective.curriculum_steps(self.task):
            log.warning("The curriculum starts at the task's size. Lower its first_dims.")
        if isinstance(model, InContext) and len(model.mixers) > model.layers:
            raise FieldError("model.layers", f"must be at least the {len(model.mixers)} mixers.")
        super().preflight()
        if not model.trainable:
            require_scoring(model, self.test_prompts)

    def evaluations(self) -> Iterator[Evaluation]:
        task, model, keys = self.task, self.model, seed_keys(self.seed_numbers, "init")
        untrained = FromModels(lambda _: [(model, model.init(key)) for key in keys])
        entry = self._name if model.trainable else untrained
        for label, asked in self._conditions.items():
            prompts = Prompts(task=asked, count=self.test_prompts)
            yield Evaluation(label, prompts, {self._name: entry}, [default_metric(task)], asked)
        if task.most_scored:  # Its scored rows all have some context, so n = 0 is no yardstick.
            guess = build(Learner, task.target.blind_guess, task=task)
            yield Evaluation(_GUESS, Prompts(task=task, count=self.test_prompts), {_GUESS: guess})

    def observe(self, models: Models, scores: Scores) -> None:
        scores.tables["log"] = log_table(models, scores.seeds)
        for seeds in models.values() if self.count_operations else ():
            spec, steps = seeds[0].spec, max(model.step for model in seeds)
            count = training_operations(spec.learner, spec.objective, spec.train, steps)
            scores.notes.append(
                f"Training one model took {count / 1e15:.3g} PFLOP in matrix products, those of "
                "sampling and the optimizer included, and those inside a fused kernel left out."
            )

    def claims_from(self, scores: Scores) -> Claims:
        task, name = self.task, self._name
        if task.most_scored:
            id, before = "beats_guessing", scores.last(_GUESS)
            statement = f"{name} does better at the scored rows than a blind guess."
        else:
            id, before = "learns_in_context", scores.of(name)[..., 0]
            statement = f"{name} does better with {task.points - 1} examples than with none."
        gain = (before - scores.last(name)) * (1 if lower_is_better(task) else -1)
        yield positive(id, statement, gain, scores.unit)

    def tables(self, scores: Scores) -> dict[str, Table]:
        scores, last = scores.select(condition=list(self._conditions)), self.task.points - 1
        summary = [
            ({"condition": label} if self.shifts else {})
            | mean_row(values[..., column], unit, learner=learner, n=n, metric=metric)
            for (learner, label, metric), (values, sizes, unit) in scores.series.items()
            for column, n in enumerate(sizes)
            if n in (0, last // 2, last) or self.task.most_scored
        ]
        losses = [
            {"learner": f"seed {seed}", "condition": self._name, "step": step, "mean": loss}
            for seed, log in zip(scores.seeds, logs(scores, self._name, "loss"), strict=True)
            for step, loss in log.items()
        ]
        return {
            "results": Table(result_rows(scores)),
            "summary": Table(summary, interval_note(scores)),
            "training": Table(losses),
        }

    def figures(self, scores: Scores) -> Figures:
        metric = default_metric(self.task)
        caption = f"{readable(metric)} by context length. Bands are {interval_note(scores)}"
        drawn = lines([self._name], self.task.references)
        yield Plot("curves", caption, drawn, metric, log_y=lower_is_better(self.task))
        if scores.tables["log"].rows:
            caption = "Training loss, averaged over the steps since the point before."
            yield Plot("loss", caption, seed_lines(scores), "Loss", "training", "step", "Step")

    def method(self, scores: Scores) -> Iterator[str]:
        recorded = scores.unit in SHARED_UNITS
        against = "the recorded labels of held-out data" if recorded else "the noiseless targets"
        yield f"Every learner is scored on the same prompts, against {against}."
        yield "The row for n is the prediction from the first n examples of a prompt."

    def headline(self, scores: Scores) -> Headline:
        """The labels hold no kind, so that a sweep over kinds finds its pairs."""
        return {("model", "mean over context lengths"): scores.mean(self._name)}

    def model_behind(self, learner: str, condition: str) -> str:
        return super().model_behind(self._name, condition)
