"""What is each part of a prior worth? Wu et al. 2025 find ICL sensitive to its training tasks."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from icljax.core import FieldError, register
from icljax.core.limits import SampleSize, Size
from icljax.evaluation import ByUnit, Prompts, Scores, Series, positive
from icljax.experiments.study import Claims, Evaluation, Figures
from icljax.experiments.tables.benchmark import MIN_QUERIES, OnRealTables
from icljax.learners import Tabular
from icljax.reporting import Models, Plot, Table, lines, mean_row
from icljax.runs import ModelSpec
from icljax.tables import scoring
from icljax.tasks import RealTable, TablePrior
from icljax.tasks.tables.prior import PARTS
from icljax.training import Train

_WHOLE = "whole prior"
_SYNTHETIC, _REAL = "Cross-entropy on tables with the part", "AUC on real tables"
_CAPTION = "What leaving out each part costs, with 95% t intervals."


@register("table_prior_ablation")
class PriorAblation(OnRealTables):
    """Trains a classifier on the whole prior, and on the prior less each of its `parts`.

    Attributes:
      rows: The training rows of each real table.
      test_prompts: The synthetic tables that test each part.
    """

    title = "What each part of the prior is worth"

    task: TablePrior
    model: Tabular
    train: Train = Train()
    parts: tuple[str, ...] = PARTS
    rows: Size = 96
    splits: Size = 5
    test_prompts: SampleSize = 2048

    def check(self) -> None:
        if not self.task.target.categorical:
            raise FieldError("task.classes", "this study is of classifiers. Set it to 2 or more.")
        for part in self.parts:
            if part not in PARTS or not getattr(self.task, part):
                raise FieldError("parts", f"the prior has no {part!r}. Use {', '.join(PARTS)}.")
        if self.real and not self._usable:
            raise FieldError(
                "data",
                f"no table has {self.rows + MIN_QUERIES} rows and at most {self.task.classes} "
                "classes. Lower rows, or raise task.classes.",
            )

    @property
    def _usable(self) -> list[RealTable]:
        tables = self.large_enough(self.rows, categorical=True).values()
        return [task for task in tables if task.classes <= self.task.classes]

    def models(self) -> dict[str, ModelSpec]:
        lacking = {part: self.task.replace(**{part: 0.0}) for part in self.parts}
        return {
            label: ModelSpec(task=task, model=self.model.replace(task=task), train=self.train)
            for label, task in ({_WHOLE: self.task} | lacking).items()
        }

    def observe(self, models: Models, scores: Scores) -> None:
        # The network is the same under every prior, so one compiled program serves them all.
        alike = {
            label: [dataclasses.replace(models[_WHOLE][0], params=model.params) for model in seeds]
            for label, seeds in models.items()
        }
        for part in self.parts:
            sizes = (2 * self.task.points // 3,)
            prompts = Prompts(task=self.task.only(part), count=self.test_prompts, sizes=sizes)
            pair = Evaluation(part, prompts, {_WHOLE: _WHOLE, part: part}, ["cross_entropy"])
            scores.series |= pair.run(alike, scores.seeds).series
        found = [
            scoring.table_scores(alike, {}, task, self.rows, self.splits) for task in self._usable
        ]
        for label in models:
            aucs = np.stack([table[label, "auc"] for table in found], axis=1)
            scores.series[label, _REAL, "auc"] = Series(aucs[..., None], [self.rows], "tables")

    def _costs(self, scores: Scores, part: str) -> tuple[ByUnit, ByUnit]:
        """What leaving out a part costs, on tables that have it and on real ones."""
        synthetic = scores.last(part, part) - scores.last(_WHOLE, part)
        return synthetic, scores.last(_WHOLE, _REAL) - scores.last(part, _REAL)

    def claims_from(self, scores: Scores) -> Claims:
        synthetic, real = zip(*(self._costs(scores, part) for part in self.parts), strict=True)
        opening, end = "Leaving a part out of the prior", "as a mean over the parts."
        statement = f"{opening} raises the cross-entropy on tables that have it, {end}"
        yield positive("sensitive_to_the_prior", statement, np.mean(synthetic, axis=0))
        statement, fall = f"{opening} lowers the AUC on real tables, {end}", np.mean(real, axis=0)
        yield positive("parts_matter_on_real_tables", statement, fall, "tables")

    def tables(self, scores: Scores) -> dict[str, Table]:
        rows = []
        for part in self.parts:
            (synthetic, real), at = self._costs(scores, part), {"learner": "icl", "part": part}
            rows.append(mean_row(synthetic, **at, condition=_SYNTHETIC))
            rows.append(mean_row(real, "tables", **at, condition=_REAL))
        return {"results": Table(rows), "summary": Table(rows, _CAPTION), "tables": self.contents()}

    def figures(self, scores: Scores) -> Figures:
        axes = ("Cost", "results", "part", "Part left out of the prior", False)
        yield Plot("parts", _CAPTION, lines(["icl"]), *axes)

    def method(self, scores: Scores) -> Iterator[str]:
        aucs = scores.last(_WHOLE, _REAL)
        yield from (
            "All the models have one size, budget and learning rate. On the "
            f"{aucs.shape[1]} real tables with at most {self.task.classes} classes, that of the "
            f"whole prior has a mean AUC of {aucs.mean():.3f} with {self.rows} training rows.",
            "Without a mechanism, the others share its tables. Each part is also tested on "
            "synthetic tables that all have it.",
        )
