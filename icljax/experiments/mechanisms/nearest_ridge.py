"""Does a model regularise as the Bayes rule does? Akyürek et al. 2023."""

from collections.abc import Sequence
from typing import Annotated

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from icljax.core import FieldError, Range, Task, register
from icljax.core.limits import Positive
from icljax.core.targets import squared_error
from icljax.evaluation import Measure, Prompts, Scores, Series, positive, within
from icljax.experiments.mechanisms.algorithms import Question
from icljax.experiments.study import Claims, Evaluation
from icljax.learners import Ridge
from icljax.reporting import Findings, Line, Models, Plot, Table, lines, mean_row
from icljax.reporting.tables import Row
from icljax.tasks import Linear

_OCTAVES = np.arange(-4, 4.1, 0.5)  # Of the penalties that are tried, about the right one.


def _lowest(distances: Float[np.ndarray, "penalties"]) -> float:
    """The octave of the least distance, from a parabola through the best three."""
    best = int(np.argmin(distances))
    if not 0 < best < len(distances) - 1:
        return float(_OCTAVES[best])
    a, b, _ = np.polyfit(_OCTAVES[best - 1 : best + 2], distances[best - 1 : best + 2], 2)
    return float(-b / (2 * a))


@register("nearest_ridge")
class NearestRidge(Question):
    """Which ridge penalty a model is nearest to. The Bayes rule's is σ²/τ², and here τ is 1.

    Attributes:
      variances: σ² of the label noise. Each architecture trains once at each.
      factor: A penalty within this factor of σ²/τ² counts as that one.
    """

    dim: Annotated[int, Range(2, 4096)] = 4
    variances: tuple[Positive, ...] = (1 / 16, 1 / 4, 1.0)
    factor: Annotated[float, Range(1, strict=True)] = 1.5

    def check(self) -> None:
        super().check()
        if len(set(self.variances)) < max(2, len(self.variances)):
            raise FieldError("variances", "must be two or more different ones, as in (0.1, 1).")

    @property
    def tasks(self) -> dict[str, Task]:
        task = Linear(dim=self.dim, points=2 * self.dim + 1)
        return {f"σ² = {v:.4g}": task.replace(noise=v**0.5) for v in self.variances}

    def measure(self, models: Models, seeds: Sequence[int]) -> Scores:
        """Prediction distance from each penalty, over the contexts from 1 example to d − 1."""
        scores, metrics = Scores(), {name: Measure(squared_error, name) for name in self.names}
        for case, task in self.tasks.items():
            penalties = {str(octave): task.noise**2 * 2**octave for octave in _OCTAVES}
            ridge, prompts = Ridge(task=task), Prompts(task=task, count=self.prompts)
            rules = {k: (ridge, {"penalty": jnp.asarray(p, float)}) for k, p in penalties.items()}
            entries = self.trained_on(case) | rules
            found = Evaluation(case, prompts, entries, metrics).run(models, seeds)
            for name in self.names:
                gaps = [found.of(rule, metric=name)[..., 1 : self.dim].mean(-1) for rule in rules]
                distances = Series(np.stack(gaps, axis=-1) / self.dim, _OCTAVES.tolist())
                scores.series[name, case, "prediction_distance"] = distances
        return scores

    def claims(self, name: str, octaves: Float[np.ndarray, "variances seeds"]) -> Claims:
        """From the nearest penalties, in octaves above σ²/τ²."""
        noise = np.log2(self.variances)
        slopes = np.polyfit(noise, noise[:, None] + octaves, 1)[0]
        statement = (
            f"The ridge penalty that is nearest to {name} rises with σ². The effect is the slope "
            "of one logarithm against the other, which for the Bayes rule is 1."
        )
        yield positive(f"penalty_rises_with_noise_{name}", statement, slopes)
        statement = (
            f"The penalty nearest to {name} is σ²/τ², within a factor of {self.factor:g} at "
            "every σ². The effect is the largest gap, in octaves."
        )
        gaps = np.abs(octaves).max(axis=0)
        yield within(f"penalty_is_bayes_{name}", statement, gaps, float(np.log2(self.factor)))

    def report(self, scores: Scores) -> Findings:
        names = self.names
        octaves: dict[str, list[list[float]]] = {name: [] for name in names}
        curves: list[Row] = []
        nearest, summary = [], []
        for case, variance in zip(self.tasks, self.variances, strict=True):
            place = {"condition": "Nearest penalty", "variance": variance, "tick": variance}
            nearest.append(place | {"learner": "bayes", "mean": variance})
            for name, distances in scores.by_predictor(case).items():
                labels = {"learner": name, "condition": case}
                for i, octave in enumerate(_OCTAVES.tolist()):
                    curves.append(mean_row(distances[..., i], **labels, octaves=octave))
                octaves[name].append([_lowest(seed) for seed in distances.mean(axis=1)])
                penalties = variance * 2 ** np.array(octaves[name][-1])
                nearest.append(mean_row(penalties, **place, learner=name))
                summary.append(mean_row(penalties, **labels, n="", metric="nearest_penalty"))
        claims = [c for name in names for c in self.claims(name, np.array(octaves[name]))]
        caption = "The ridge penalty whose answers are nearest to each model's."
        drawn = [*lines(names), Line("bayes", "σ²/τ²", style="--")]
        axes = ("Ridge penalty", "nearest_penalty", "variance", "Variance of the label noise, σ²")
        plots = [Plot("nearest_penalty", caption, drawn, *axes)]
        caption = "Each model's distance from ridge regression. The Bayes rule is at 0."
        x_label = "Penalty, in octaves above σ²/τ²"
        axes = ("prediction_distance", "ridge_distance", "octaves", x_label)
        plots.append(Plot("ridge_distance", caption, lines(names), *axes))
        method = [
            f"Nearest ridge: d = {self.dim}. Prediction distance is averaged over the contexts "
            "shorter than d, and its least value is interpolated on a grid of half octaves."
        ]
        tables = {"results": summary, "summary": summary, "ridge_distance": curves}
        tables["nearest_penalty"] = nearest
        return Findings("", method, claims, {k: Table(rows) for k, rows in tables.items()}, plots)
