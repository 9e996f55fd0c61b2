"""Does a curriculum help? Wu et al. 2025, Figure 8; "Probing In-Context Learning", 6.4."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Float

from icljax.core import Learner, Node, Task, kind_of, lower_is_better, register
from icljax.core.errors import FieldError, InputError, unknown
from icljax.core.limits import Fraction, Positive, SampleSize
from icljax.evaluation import Claim, Prompts, Scores, Thresholds, positive, within
from icljax.evaluation.errors import RELATIVE, TRIVIAL, errors
from icljax.experiments.experiment import require_distinct
from icljax.experiments.study import Claims, Evaluation, Figures, Headline, Study, squared_errors
from icljax.reporting import Models, Plot, Table, interval_note, lines, mean_row, result_rows
from icljax.reporting.models import Log, log_rows, log_table, logs
from icljax.runs import ModelSpec
from icljax.runs.scalars import read_scalars
from icljax.training import Curriculum, Plain, Train

_NONE = "no_curriculum"
_CONVERGED = 0.9  # Of the way from predicting zero to the final loss.
_STARTED = 0.1  # Of the loss of predicting zero.
_EARLY = 0.1  # Of the steps.
_TRACES = {
    "validation_loss": ("Held-out loss", "The loss on fixed, unseen prompts of the full task."),
    "loss": ("Training loss", "Training loss. A curriculum's prompts grow harder as it goes."),
    "grad_norm": ("Gradient norm", "The gradient's norm, before clipping."),
    "dims": ("Dimensions", "The dimensions in use."),
}


class Arm(Node):
    """A curriculum to compare with having none."""

    name: str
    curriculum: Curriculum = Curriculum()


@register("curriculum")
class Curricula(Study):
    """One learner, trained with each curriculum and with none, for the same number of steps.

    Attributes:
      margin: Two relative errors this near count as the same.
      limited: The share of the steps after which Figure 8c compares the arms.
      better: An arm that is claimed to end with less error than the arm `worse`.
    """

    title = "Training with and without a curriculum"
    main_patterns = ("*_converges_sooner",)
    claim_fields = ("margin", "limited", "better", "worse")

    task: Task
    model: Learner
    arms: tuple[Arm, ...]
    train: Train = Train()
    test_prompts: SampleSize = 1024
    margin: Positive = 0.02
    limited: Fraction = 0.5
    better: str = ""
    worse: str = ""

    def check(self) -> None:
        references = {*TRIVIAL, *self.task.references}
        require_distinct("arms", [_NONE, *(arm.name for arm in self.arms), *references])
        for i, arm in enumerate(self.arms):
            if not arm.curriculum.steps(self.task):
                problem = "starts at the task's size. Lower its first_dims."
                raise FieldError(f"arms[{i}].curriculum", problem)
        for field in ("better", "worse") if self.better or self.worse else ():
            if (name := getattr(self, field)) not in self._curricula:
                raise FieldError(field, unknown("arm", name, self._curricula))
        if self.train.patience:
            raise FieldError("train.patience", "every arm must train equally long. Set it to 0.")
        if not lower_is_better(self.task):
            raise FieldError("task", "this experiment compares squared errors. Use a regression.")

    @property
    def _curricula(self) -> dict[str, Curriculum | None]:
        return {_NONE: None, **{arm.name: arm.curriculum for arm in self.arms}}

    def models(self) -> dict[str, ModelSpec]:
        # The claims rest on the validation log, which a model shared with others might lack.
        train = self.train.replace(monitor=True)
        tag = f"validated every {train.validate_every} steps on {train.validation_size} prompts"
        base = ModelSpec(task=self.task, model=self.model, train=train, tag=tag)
        return {n: base.replace(objective=Plain(curriculum=c)) for n, c in self._curricula.items()}

    @property
    def _condition(self) -> str:
        return f"{kind_of(type(self.task))}, d = {self.task.dim}"

    def evaluations(self) -> Iterator[Evaluation]:
        prompts = Prompts(task=self.task, count=self.test_prompts)
        yield squared_errors(self._condition, prompts, {n: n for n in self._curricula}, self.task)

    def observe(self, models: Models, scores: Scores) -> None:
        for folder in (model.folder for seeds in models.values() for model in seeds):
            if not any("validation_loss" in line for line in read_scalars(folder)):
                raise InputError(f"{folder} has lost its metrics.jsonl. Delete it, and run again.")
        scores.tables["log"] = log_table(models, scores.seeds)
        for row in scores.tables["log"].rows:
            curriculum, step = self._curricula[row["model"]], int(row["step"]) - 1
            row["dims"] = int(curriculum.size(self.task, step)[0]) if curriculum else self.task.dim

    def claims_from(self, scores: Scores) -> Claims:
        test, case, steps = errors(scores), self._condition, self.train.steps
        thresholds = Thresholds(test, {case: self.task})
        held_out = {name: logs(scores, name, "validation_loss") for name in self._curricula}
        untrained, limit = scores.of("zero").mean() + self.task.noise**2, self.limited * steps

        def if_either_learned(claim: Claim, name: str, rival: str) -> Claim:
            """If just one of the two has learned, that is the strongest evidence there can be."""
            return thresholds.gate(claim, [] if thresholds.passed(rival, case) else [name], [case])

        def limited_loss(name: str) -> Float[np.ndarray, "seeds"]:
            return np.array([np.interp(limit, [*log], [*log.values()]) for log in held_out[name]])

        started = (1 - _STARTED) * untrained
        stalled = [_steps_to_reach(log, started, untrained) for log in held_out[_NONE]]
        statement = (
            f"With no curriculum, the held-out loss stays within {_STARTED:.0%} of that of "
            f"predicting zero for over {_EARLY:.0%} of the steps."
        )
        yield positive("plain_training_stalls", statement, np.array(stalled) - _EARLY * steps)
        for name in (arm.name for arm in self.arms):
            opening = f"With the curriculum {name!r},"
            pairs = zip(held_out[_NONE], held_out[name], strict=True)
            saved = np.array([_steps_saved(pair, untrained) for pair in pairs])
            statement = f"{opening} training converges in fewer steps."
            claim = positive(f"{name}_converges_sooner", statement, saved)
            yield if_either_learned(claim, name, _NONE)
            lead = (limited_loss(_NONE) - limited_loss(name)) / untrained
            statement = f"{opening} the held-out loss is lower after {limit:,.0f} steps."
            claim = positive(f"{name}_leads_when_limited", statement, lead)
            yield if_either_learned(claim, name, _NONE)
            statement = f"{opening} training ends at the same error."
            gap = test.mean(name) - test.mean(_NONE)
            match = within(f"{name}_ends_the_same", statement, gap, self.margin)
            yield thresholds.gate(match, [_NONE, name], [case])
            statement = (
                f"In the first {_EARLY:.0%} of the steps, the gradient is larger with the "
                f"curriculum {name!r} than with none, as a multiple of the root of the loss."
            )
            larger = self._early_gradient(scores, name) - self._early_gradient(scores, _NONE)
            yield positive(f"{name}_feeds_the_gradient", statement, larger)
        if (better := self.better) and (worse := self.worse):
            statement = f"The curriculum {better!r} ends with less error than {worse!r}."
            lead = test.mean(worse) - test.mean(better)
            claim = positive(f"{better}_beats_{worse}", statement, lead)
            yield if_either_learned(claim, better, worse)
            if (few := 2 * self.task.dim) < self.task.points - 1:
                statement = (
                    f"With the curriculum {better!r}, the longest context lowers the error by "
                    f"over {self.margin:g} from that with 2d examples."
                )
                gain = test.of(better)[..., few] - test.last(better) - self.margin
                claim = positive("longer_prompts_help", statement, gain)
                yield thresholds.gate(claim, [better], [case])

    def _early_gradient(self, scores: Scores, name: str) -> Float[np.ndarray, "seeds"]:
        """Gradient starvation. Dividing by the root of the loss takes out the labels' scale."""
        means = []
        by_seed = zip(logs(scores, name, "grad_norm"), logs(scores, name, "loss"), strict=True)
        for norms, losses in by_seed:
            steps = [step for step in norms if step <= _EARLY * self.train.steps] or [min(norms)]
            means.append(np.mean([norms[step] / losses[step] ** 0.5 for step in steps]))
        return np.array(means)

    def tables(self, scores: Scores) -> dict[str, Table]:
        test, case = errors(scores), self._condition
        training: list[dict[str, Any]] = []
        for scalar, name in itertools.product(_TRACES, self._curricula):
            training += log_rows(scores, name, scalar, learner=name, condition=case, metric=scalar)
        summary = [
            mean_row(test.mean(name), learner=name) | {"last": float(test.last(name).mean())}
            for name in test.predictors
        ]
        caption = f"Relative error over all contexts, and with the longest. {interval_note(test)}"
        return {
            "results": Table(result_rows(test)),
            "training": Table(training),
            "summary": Table(summary, caption),
            "learning": Thresholds(test, {case: self.task}).table(list(self._curricula)),
        }

    def figures(self, scores: Scores) -> Figures:
        for scalar, (y_label, caption) in _TRACES.items():
            axes = ("training", "step", "Step", scalar != "dims", {"metric": scalar})
            yield Plot(scalar, caption, lines(self._curricula), y_label, *axes)
        caption = f"Test error after training. Bands are {interval_note(scores)}"
        drawn = lines(self._curricula, self.task.references)
        yield Plot("curves", caption, drawn, RELATIVE, where={"metric": RELATIVE})

    def headline(self, scores: Scores) -> Headline:
        return {(name, "all contexts"): errors(scores).mean(name) for name in self._curricula}

    def method(self, scores: Scores) -> Iterator[str]:
        yield from (
            "Seed for seed, all arms start from the same weights and meet the same test prompts.",
            f"A run has converged when its held-out loss has come {_CONVERGED:.0%} of the way from "
            "that of predicting zero to the lower of the pair's final losses. A run that never "
            "does counts all its steps. The effect is in steps, and needs two seeds or more.",
            "Relative error is the squared error against the noiseless target, over that of "
            "predicting zero on the same prompts.",
        )


def _steps_to_reach(log: Log, target: float, untrained: float) -> float:
    """When the loss first falls to `target`, between validations; or else the last step."""
    for (start, before), (end, after) in itertools.pairwise([(0, untrained), *log.items()]):
        if after <= target:
            return start + (end - start) * max(before - target, 0) / max(before - after, 1e-30)
    return max(log)


def _steps_saved(pair: tuple[Log, Log], untrained: float) -> float:
    """How much sooner the second of two runs converges."""
    final = min(log[max(log)] for log in pair)
    target = final + (1 - _CONVERGED) * max(untrained - final, 0)
    first, second = (_steps_to_reach(log, target, untrained) for log in pair)
    return first - second
