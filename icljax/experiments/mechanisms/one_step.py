"""Is one layer a step of gradient descent? von Oswald et al. 2023."""

from collections.abc import Sequence

from icljax.core import Task, register
from icljax.core.limits import Fraction, Size
from icljax.core.targets import squared_error
from icljax.evaluation import Measure, Prompts, Scores, within
from icljax.experiments.mechanisms.algorithms import Question
from icljax.experiments.study import Evaluation
from icljax.learners import GradientDescent
from icljax.reporting import Findings, Models, Table, mean_row
from icljax.tasks import Linear, ScaleInputs
from icljax.training import Plain

_STEP, _CASE = "gradient_descent", "one step"
_VARIANCE, _KURTOSIS = 1 / 12, 9 / 5  # Of inputs that are uniform on (−0.5, 0.5).


def best_step(dim: int, examples: int) -> tuple[float, float]:
    """The rate of the best single gradient step, and half its squared error, in closed form.

    With S = XᵀX / n, the error is σ² tr E(I − ηS)², and E S² = σ⁴ (n + d + κ − 2) / n · I.

    >>> [round(value, 4) for value in best_step(10, 10)]
    [6.0606, 0.2062]
    """
    kept = examples / (examples + dim + _KURTOSIS - 2)
    return kept / _VARIANCE, dim * _VARIANCE * (1 - kept) / 2


@register("one_step")
class OneStep(Question):
    """Whether a model of one layer ends at the error of the best single gradient step.

    Attributes:
      margin: The share of that error within which the two count as the same.
    """

    dim: Size = 10
    examples: Size = 10
    margin: Fraction = 0.02

    @property
    def objective(self) -> Plain:
        return Plain(scored="last")

    @property
    def tasks(self) -> dict[str, Task]:
        task = Linear(dim=self.dim, points=self.examples + 1, inputs="uniform")
        return {_CASE: ScaleInputs(factor=0.5).apply(task)}

    def measure(self, models: Models, seeds: Sequence[int]) -> Scores:
        task, (rate, _) = self.tasks[_CASE], best_step(self.dim, self.examples)
        entries = self.trained_on(_CASE) | {_STEP: GradientDescent(task=task, rate=rate)}
        metrics = {"squared_error": Measure(squared_error), "gap": Measure(squared_error, _STEP)}
        prompts = Prompts(task=task, count=self.prompts)
        return Evaluation(_CASE, prompts, entries, metrics).run(models, seeds)

    def report(self, scores: Scores) -> Findings:
        rate, best = best_step(self.dim, self.examples)
        errors = {name: scores.last(name) / 2 for name in scores.predictors}
        claims = [
            within(
                f"one_layer_is_a_gradient_step_{name}",
                f"One layer of {name} has the error of the best gradient step, {best:.4f}, within "
                f"{self.margin:.0%}. The effect is their paired difference, as a share of that.",
                (errors[name] - errors[_STEP]) / best,
                self.margin,
            )
            for name in self.names
        ]
        gaps = {name: scores.last(name, metric="gap") / self.dim for name in self.names}
        rows = [
            mean_row(values, learner=name, condition=_CASE, n=self.examples, metric=metric)
            for metric, each in (("half_squared_error", errors), ("prediction_distance", gaps))
            for name, values in each.items()
        ]
        method = [
            f"One step: d = {self.dim}, with {self.examples} examples uniform on (−0.5, 0.5). The "
            f"best gradient step has the rate {rate:.3g} and half squared error {best:.4f}, in "
            "closed form. Prediction distance is from that step."
        ]
        tables = {"results": Table(rows), "summary": Table(rows)}
        return Findings("", method, claims, tables, [], {(n, _CASE): errors[n] for n in self.names})
