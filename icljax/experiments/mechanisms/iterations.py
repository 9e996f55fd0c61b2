"""Are a model's layers steps of Newton's method, or of gradient descent? Fu et al. 2024."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from icljax.analysis import read_outs
from icljax.core import FieldError, Range, Task, register
from icljax.evaluation import Claim, Prompts, estimate, seed_keys
from icljax.evaluation.agreements import TRUTH, answers_and_queries
from icljax.evaluation.errors import measure
from icljax.evaluation.likeness import residual_cosine
from icljax.experiments.mechanisms.algorithms import ByName, Question
from icljax.experiments.rows import RELATIVE, Y_LABEL, lines, summary_row
from icljax.experiments.thresholds import LearningThresholds
from icljax.learners import GradientDescent, Newton
from icljax.reporting import Findings, Matrix, Plot, Table
from icljax.reporting.findings import Row, curve_rows
from icljax.reporting.names import readable
from icljax.reporting.pictures import matrix_rows
from icljax.runs import Trained
from icljax.tasks import Linear

Cosines = Float[np.ndarray, "layers counts seeds prompts"]

_CASE = "noiseless"
_SOLVERS = {"newton": Newton, "gradient_descent": GradientDescent}


def _best_fits(cosines: Cosines) -> tuple[Float[np.ndarray, "layers seeds prompts"], np.ndarray]:
    """Picks each layer's count on half of the prompts, and gives its cosine on the rest too."""
    picks = cosines[..., ::2].mean(axis=-1).argmax(axis=1)
    return np.take_along_axis(cosines[..., 1::2], picks[:, None, :, None], axis=1)[:, 0], picks


@register("iterations")
class Iterations(Question):
    """Compares a read-out of each layer with each solver, after each number of its steps.

    Attributes:
      newton_steps: The numbers of Newton's steps to try.
      descent_steps: As many numbers of gradient steps, so that neither solver has more to fit with.
    """

    dim: Annotated[int, Range(2, 4096)] = 5
    newton_steps: tuple[Annotated[int, Range(0, 32)], ...] = (0, 1, 2, 3, 4, 6, 8, 10, 12, 14, 16)
    descent_steps: tuple[Annotated[int, Range(1, 10**6)], ...] = tuple(2**i for i in range(11))

    def check(self) -> None:
        super().check()
        if len(self.newton_steps) != len(self.descent_steps):
            raise FieldError("descent_steps", "must list as many numbers as newton_steps does.")

    @property
    def tasks(self) -> dict[str, Task]:
        return {_CASE: Linear(dim=self.dim, points=2 * self.dim + 1)}

    @property
    def _counts(self) -> dict[str, tuple[int, ...]]:
        return dict(zip(_SOLVERS, (self.newton_steps, self.descent_steps), strict=True))

    def _answers(self, predictors: Mapping[Any, Any], seeds: int) -> dict[Any, np.ndarray]:
        """From one example on, since with none every learner's error is the label itself."""
        condition = Prompts(task=self.tasks[_CASE], count=self.prompts)
        found, _ = answers_and_queries(predictors, condition, seed_keys(seeds))
        return {name: answers[:, :, 1:] for name, answers in found.items()}

    def _cosines(
        self, seeds: Sequence[Trained], solvers: Mapping[Any, np.ndarray]
    ) -> dict[str, Cosines]:
        cut = [read_outs(model, prompts=self.prompts, seed=i) for i, model in enumerate(seeds)]
        layers = self._answers({name: [own[name] for own in cut] for name in cut[0]}, len(seeds))
        truth = layers.pop(TRUTH)
        return {
            solver: np.array(
                [
                    [
                        residual_cosine(own, solvers[solver, n], truth, truth)[..., -1]
                        for n in counts
                    ]
                    for own in layers.values()
                ]
            )
            for solver, counts in self._counts.items()
        }

    def claims(self, name: str, cosines: Mapping[str, Cosines]) -> Iterator[Claim]:
        """From one architecture's cosines with each solver."""
        (newton, picks), (descent, _) = (_best_fits(cosines[solver]) for solver in _SOLVERS)
        statement = (
            f"The layers of {name} are nearer to Newton's method than to gradient descent. The "
            "effect is in the cosine of their errors, at each layer's best number of steps."
        )
        effect = estimate((newton - descent).mean(axis=0), "prompts")
        yield Claim(f"newton_fits_better_{name}", statement, effect)
        if len(picks) > 1:
            slopes = np.polyfit(np.arange(len(picks)), np.take(self.newton_steps, picks), 1)[0]
            statement = f"Each layer of {name} is worth more steps of Newton's method, the effect."
            yield Claim(f"layers_are_iterations_{name}", statement, estimate(slopes[None], "seeds"))

    def findings(self, models: Mapping[str, ByName]) -> Findings:
        task, own = self.tasks[_CASE], models[_CASE]
        seeds = len(next(iter(own.values())))
        rules = {
            (solver, n): (_SOLVERS[solver](task=task), {"steps": jnp.asarray(n)})
            for solver, counts in self._counts.items()
            for n in counts
        }
        solvers = self._answers(rules, seeds)
        fitted = [{n: (own[n][i].learner, own[n][i].params) for n in own} for i in range(seeds)]
        errors = measure(fitted, task, self.prompts)
        bars = LearningThresholds({_CASE: errors}, self.tasks, list(own))
        claims: list[Claim] = []
        cells: dict[str, list[Row]] = {solver: [] for solver in _SOLVERS}
        summary: list[Row] = []
        results: list[Row] = []
        for name, trained in own.items():
            cosines = self._cosines(trained, solvers)
            claims += [bars.gate(claim, [name], [_CASE]) for claim in self.claims(name, cosines)]
            results += curve_rows(name, _CASE, "relative_error", errors.relative(name), "prompts")
            for solver, values in cosines.items():
                means, title = values.mean(axis=(2, 3)), f"{readable(name)}: {readable(solver)}"
                cells[solver] += matrix_rows(
                    means, title, range(1, len(means) + 1), self._counts[solver]
                )
                labels = {
                    "learner": name,
                    "condition": solver,
                    "n": "",
                    "metric": "residual_cosine",
                }
                summary.append(summary_row(_best_fits(values)[0].mean(axis=0), **labels))
        caption = "The cosine of each layer's errors with each solver's. A dot marks a row's best."
        axes = {"value_label": "Cosine of errors", "x_label": "Steps", "y_label": "Layer"}
        plots: list[Matrix | Plot] = [
            Matrix("iterations", caption, "iterations", marked="max", **axes),  # type: ignore[arg-type]
            Plot("curves", "The error of those models.", lines(list(own)), Y_LABEL, where=RELATIVE),
        ]
        method = [
            f"Iterations: d = {self.dim}, with no noise. Each layer gets a new linear read-out, "
            "fitted on other prompts. Its best number of steps is picked on half of the test "
            "prompts, and measured on the rest. Gradient descent takes the largest safe rate."
        ]
        tables = {"results": Table(results), "summary": Table(summary), "learning": bars.table()}
        tables["iterations"] = Table([row for rows in cells.values() for row in rows])
        return Findings(
            "", method, claims, tables, plots, {(n, _CASE): errors.late(n) for n in own}
        )
