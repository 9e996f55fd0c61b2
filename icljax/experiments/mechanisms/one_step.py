"""Is one layer a step of gradient descent? von Oswald et al. 2023."""

from collections.abc import Mapping

from icljax.core import Task, register
from icljax.core.limits import Fraction, Size
from icljax.core.targets import squared_error
from icljax.evaluation import Match, Measure, Prompts, estimate, score, seed_keys
from icljax.experiments.mechanisms.algorithms import ByName, Question
from icljax.experiments.rows import summary_row
from icljax.learners import GradientDescent
from icljax.reporting import Findings, Table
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

    def findings(self, models: Mapping[str, ByName]) -> Findings:
        task, (rate, best) = self.tasks[_CASE], best_step(self.dim, self.examples)
        own = {name: list(seeds) for name, seeds in models[_CASE].items()}
        keys, condition = (
            seed_keys(len(next(iter(own.values())))),
            Prompts(task=task, count=self.prompts),
        )
        metrics = {"error": Measure(squared_error), "gap": Measure(squared_error, against=_STEP)}
        found = score(
            own | {_STEP: GradientDescent(task=task, rate=rate)}, condition, keys, metrics
        )
        errors = {name: scores[..., -1] / 2 for name, scores in found.by_predictor().items()}
        claims = [
            Match(
                f"one_layer_is_a_gradient_step_{name}",
                f"One layer of {name} has the error of the best gradient step, {best:.4f}, within "
                f"{self.margin:.0%}. The effect is their paired difference, as a share of that.",
                estimate((errors[name] - errors[_STEP]) / best, "prompts"),
                self.margin,
            )
            for name in own
        ]
        gaps = {name: found.of(name, metric="gap")[..., -1] / task.dim for name in own}
        rows = [
            summary_row(scores, learner=name, condition=_CASE, n=self.examples, metric=metric)
            for metric, each in (("half_squared_error", errors), ("prediction_distance", gaps))
            for name, scores in each.items()
        ]
        method = [
            f"One step: d = {self.dim}, with {self.examples} examples uniform on (−0.5, 0.5). The "
            f"best gradient step has the rate {rate:.3g} and half squared error {best:.4f}, in "
            "closed form. Prediction distance is from that step."
        ]
        tables = {"results": Table(rows), "summary": Table(rows)}
        return Findings("", method, claims, tables, [], {(n, _CASE): errors[n] for n in own})
