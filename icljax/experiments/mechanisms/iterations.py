"""Are a model's layers steps of Newton's method, or of gradient descent? Fu et al. 2024."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from icljax.analysis import read_outs
from icljax.core import FieldError, Range, Task, register
from icljax.evaluation import Prompts, Scores, Series, Thresholds, positive, seed_keys
from icljax.evaluation.agreements import TRUTH, answers_and_queries
from icljax.evaluation.errors import RELATIVE, errors
from icljax.evaluation.likeness import residual_cosine
from icljax.experiments.mechanisms.algorithms import Question
from icljax.experiments.study import Claims, squared_errors
from icljax.learners import GradientDescent, Newton
from icljax.reporting import Findings, Matrix, Models, Plot, Table, lines, mean_row, result_rows
from icljax.reporting.names import readable
from icljax.reporting.pictures import matrix_rows
from icljax.tasks import Linear

Cosines = Float[np.ndarray, "layers seeds prompts counts"]

_CASE = "noiseless"
_SOLVERS = {"newton": Newton, "gradient_descent": GradientDescent}


def _best_fits(cosines: Cosines) -> tuple[Float[np.ndarray, "layers seeds prompts"], np.ndarray]:
    """Picks each layer's count on half of the prompts, and gives its cosine on the rest too."""
    picks = cosines[:, :, ::2].mean(axis=2).argmax(axis=-1)
    return np.take_along_axis(cosines[:, :, 1::2], picks[..., None, None], axis=-1)[..., 0], picks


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

    def measure(self, models: Models, seeds: Sequence[int]) -> Scores:
        """The models' errors, and the cosine of each layer's errors with each solver's."""
        prompts = Prompts(task=(task := self.tasks[_CASE]), count=self.prompts)

        def answers(predictors: Mapping[Any, Any]) -> dict[Any, np.ndarray]:
            """From one example on, since with none every learner's error is the label itself."""
            found, _ = answers_and_queries(predictors, prompts, seed_keys(seeds))
            return {name: values[:, :, 1:] for name, values in found.items()}

        rules = {
            (solver, n): (_SOLVERS[solver](task=task), {"steps": jnp.asarray(n)})
            for solver, counts in self._counts.items()
            for n in counts
        }
        solved = answers(rules)
        scores = squared_errors(_CASE, prompts, self.trained_on(_CASE)).run(models, seeds)
        for name, label in self.trained_on(_CASE).items():
            by_seed = zip(seeds, models[label], strict=True)
            cut = [read_outs(model, prompts=self.prompts, seed=seed) for seed, model in by_seed]
            layers = answers({layer: [seed[layer] for seed in cut] for layer in cut[0]})
            truth = layers.pop(TRUTH)
            for layer, solver in itertools.product(layers, _SOLVERS):
                given, counts = layers[layer], self._counts[solver]
                cosines = [residual_cosine(given, solved[solver, n], truth, truth) for n in counts]
                values = np.stack(cosines, axis=-1)[:, :, -1]
                scores.series[f"{name}, {layer}", _CASE, solver] = Series(values, counts)
        return scores

    def claims(self, name: str, cosines: Mapping[str, Cosines]) -> Claims:
        """From one architecture's cosines with each solver."""
        (newton, picks), (descent, _) = (_best_fits(cosines[solver]) for solver in _SOLVERS)
        statement = (
            f"The layers of {name} are nearer to Newton's method than to gradient descent. The "
            "effect is in the cosine of their errors, at each layer's best number of steps."
        )
        yield positive(f"newton_fits_better_{name}", statement, (newton - descent).mean(axis=0))
        if len(picks) > 1:
            slopes = np.polyfit(np.arange(len(picks)), np.take(self.newton_steps, picks), 1)[0]
            statement = f"Each layer of {name} is worth more steps of Newton's method, the effect."
            yield positive(f"layers_are_iterations_{name}", statement, slopes)

    def report(self, scores: Scores) -> Findings:
        test, names, claims, summary = errors(scores), self.names, [], []  # type: ignore[var-annotated]
        thresholds = Thresholds(test, self.tasks)
        cells: dict[str, list[dict[str, Any]]] = {solver: [] for solver in _SOLVERS}
        for name in names:
            layers = [n for n in scores.predictors if n.startswith(f"{name}, layer ")]
            cosines = {s: np.array([scores.of(n, metric=s) for n in layers]) for s in _SOLVERS}
            claims += [thresholds.gate(c, [name], [_CASE]) for c in self.claims(name, cosines)]
            for solver, values in cosines.items():
                title, rows = f"{readable(name)}: {readable(solver)}", range(1, len(layers) + 1)
                means = values.mean(axis=(1, 2))
                cells[solver] += matrix_rows(means, title, rows, self._counts[solver])
                fits, labels = _best_fits(values)[0], {"learner": name, "condition": solver}
                summary.append(mean_row(fits.mean(0), **labels, n="", metric="residual_cosine"))
        caption = "The cosine of each layer's errors with each solver's. A dot marks a row's best."
        axes = {"value_label": "Cosine of errors", "x_label": "Steps", "y_label": "Layer"}
        heat_map = Matrix("iterations", caption, "iterations", marked="max", **axes)  # type: ignore[arg-type]
        caption, where = "The error of those models.", {"metric": RELATIVE}
        curves = Plot("curves", caption, lines(names), RELATIVE, where=where)
        method = [
            f"Iterations: d = {self.dim}, with no noise. Each layer gets a new linear read-out, "
            "fitted on other prompts. Its best number of steps is picked on half of the test "
            "prompts, and measured on the rest. Gradient descent takes the largest safe rate."
        ]
        tables = {
            "results": Table(result_rows(test.select(names, metric=RELATIVE))),
            "summary": Table(summary),
            "learning": thresholds.table(names),
            "iterations": Table([row for rows in cells.values() for row in rows]),
        }
        headline = {(name, _CASE): test.late(name) for name in names}
        return Findings("", method, claims, tables, [heat_map, curves], headline)
