"""Does a learner that saw only synthetic tables beat the usual ones on real tables?"""

import dataclasses
import itertools
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Annotated, Self

import numpy as np

from icljax.core import FieldError, Range, register
from icljax.core.extras import optional
from icljax.core.limits import Size
from icljax.evaluation import Scores, Series, judge, positive, within
from icljax.evaluation.predictors import untrained
from icljax.experiments.study import Claims, Figures, Study
from icljax.learners import Tabular
from icljax.reporting import Findings, Models, Plot, Table, lines, mean_row
from icljax.reporting.names import readable
from icljax.runs import ModelSpec, Trained
from icljax.runs.plain_inputs import TABLE_ROWS
from icljax.tables import scoring
from icljax.tables.collection import MAX_CLASSES, NamedTable, read_tables
from icljax.tasks import RealTable, TablePrior
from icljax.training import Train
from icljax.training.settings import TrainOverrides

MIN_QUERIES = 32

_LEVEL, _MARGIN = 0.9, 0.05
_ROLES = {"classifier": "classification", "regressor": "regression"}
_FIGURES = {
    "rank": "The mean rank among five learners, where 1 is the best.",
    "auc": "The area under the ROC curve, of each class against the rest.",
    "relative_error": "Squared error over the variance of the labels.",
}


def _condition(problem: str, rows: int) -> str:
    return f"{problem}, {rows} rows"


def _before_training(model: Trained, seed: int) -> Trained:
    """The control for how much of a score the network's design gives with no learning."""
    return dataclasses.replace(model, params=untrained(model.learner, seed)[1])


class OnRealTables(Study):
    """A study that is scored on real tables.

    Attributes:
      data: A folder of CSV files, one file, or a pattern such as "tables/*/test". By default,
        scikit-learn's bundled tables.
      target: The column to predict in every file. By default, the last.
      real: Set when the files are read.
    """

    claim_fields = ("data",)

    data: str = ""
    target: str = ""
    real: tuple[NamedTable, ...] | None = None

    def prepared(self, workdir: Path, dry_run: bool) -> Self:
        optional("sklearn", "tables")
        if self.target and not self.data:
            raise FieldError("target", "names a column of your files. Set data too.")
        return self if self.real else self.replace(real=read_tables(self.data, self.target))

    def contents(self) -> Table:
        """How each file was understood."""
        rows = [
            {"table": t.name, "target": t.target, "classes": t.task.classes}
            | {"rows": t.task.points, "columns": t.task.dim, "text": len(t.task.text or ())}
            for t in self.real or ()
        ]
        return Table(rows, "The real tables. One with 0 classes is a regression.")

    def large_enough(self, rows: int, categorical: bool) -> dict[str, RealTable]:
        """The tables of one kind that leave enough queries after so many training rows."""
        return {
            table.name: table.task
            for table in self.real or ()
            if bool(table.task.classes) == categorical and table.task.points >= rows + MIN_QUERIES
        }


class Stage(TrainOverrides):
    """A stretch of training on tables of one size. A third of the `points` are queries."""

    points: Size
    dim: Size
    classes: Annotated[int, Range(2, MAX_CLASSES)] = MAX_CLASSES


@register("tables")
class RealTables(OnRealTables):
    """Trains a classifier and a regressor on a prior, and scores them beside scikit-learn's.

    Attributes:
      task: The prior. Each stage sets its sizes.
      stages: Each starts from the weights of the one before.
      pretrained: Scores the models that come with icljax, which are one seed, and trains nothing.
      rows: The numbers of training rows. The claims are about the first.
    """

    title = "From synthetic tables to real ones"

    task: TablePrior
    model: Tabular
    stages: tuple[Stage, ...]
    train: Train = Train()
    pretrained: bool = False
    rows: tuple[Annotated[int, Range(8, TABLE_ROWS[-1])], ...] = (96, 32, 512)
    splits: Size = 5

    def check(self) -> None:
        most = max((table.task.classes for table in self.real or ()), default=0)
        if not self.pretrained and most > self.stages[-1].classes:
            raise FieldError("stages", f"a table has {most} classes. Give the last stage as many.")
        for table in self.real or ():
            if table.task.points < min(self.rows) + MIN_QUERIES:
                raise FieldError(
                    "data",
                    f"{table.name} has {table.task.points} rows, and needs {min(self.rows)} to "
                    f"train and {MIN_QUERIES} to test. Take it out, or lower rows.",
                )

    def given_flags(self, flags: Collection[str]) -> Self:
        if self.pretrained and "seeds" in flags and self.seeds > 1:
            raise FieldError("seeds", "the pretrained models are one seed. Leave it out.")
        return self

    def prepared(self, workdir: Path, dry_run: bool) -> Self:
        loaded = super().prepared(workdir, dry_run)
        return loaded.replace(seeds=1) if self.pretrained else loaded

    def models(self) -> dict[str, ModelSpec]:
        found = {}
        for role in () if self.pretrained else _ROLES:
            spec = None
            for i, stage in enumerate(self.stages, 1):
                classes = stage.classes * (role == "classifier")
                task = self.task.replace(points=stage.points, dim=stage.dim, classes=classes)
                model, train = self.model.replace(task=task), stage.training(self.train)
                spec = ModelSpec(task=task, model=model, train=train, start=spec)
                found[role if i == len(self.stages) else f"{role}, stage {i}"] = spec
        return found

    def observe(self, models: Models, scores: Scores) -> None:
        from icljax.tables.estimators import shipped

        for (role, problem), rows in itertools.product(_ROLES.items(), sorted(set(self.rows))):
            seeds = [shipped(role)] if self.pretrained else list(models[role])
            ours = {"icl": seeds, "untrained": list(map(_before_training, seeds, scores.seeds))}
            found, label = [], _condition(problem, rows)
            for task in self.large_enough(rows, role == "classifier").values():
                rivals = scoring.baselines(task)
                found.append(scoring.table_scores(ours, rivals, task, rows, self.splits))
                if role == "regressor":
                    shares = [scoring.coverage(m, task, rows, self.splits, _LEVEL) for m in seeds]
                    found[-1]["icl", "coverage"] = np.array(shares)
            for name, metric in found[0] if found else ():
                values = np.stack([table[name, metric] for table in found], axis=1)[..., None]
                scores.series[name, label, metric] = Series(values, [rows], "tables")

    def _ranked(self, scores: Scores, problem: str, rows: int) -> Scores:
        """One condition's scores, and each learner's rank on each table."""
        from scipy.stats import rankdata

        one = scores.select(condition=(label := _condition(problem, rows)))
        metric, sign = ("auc", -1) if problem == "classification" else ("relative_error", 1)
        names = [name for name in one.predictors if name != "untrained"]
        ranks = rankdata([sign * one.of(name, label, metric) for name in names], axis=0)
        for name, rank in zip(names, ranks, strict=True):
            one.series[name, label, "rank"] = Series(rank, [rows], "tables")
        return one

    def claims_from(self, scores: Scores) -> Claims:
        """ICL against each rival, paired over tables, and the coverage of its intervals."""
        where = f"on real tables with {self.rows[0]} training rows"
        for problem, metric, sign, better in (
            ("classification", "auc", 1, "a higher AUC"),
            ("regression", "rank", -1, "a better rank by squared error"),
        ):
            one = self._ranked(scores, problem, self.rows[0])
            for name in one.select(metric=metric).predictors[1:]:
                lead = sign * (one.last("icl", metric=metric) - one.last(name, metric=metric))
                statement = (
                    f"ICL has {better} than {readable(name).lower()}, {where}. It is ahead on "
                    f"{(lead.mean(axis=0) > 0).sum()} of {lead.shape[1]}."
                )
                yield positive(f"{problem}_beats_{name}", statement, lead, "tables")
        if one.series:
            fall = one.last("untrained") - one.last("icl")
            statement = f"ICL has a lower squared error than its untrained network, {where}."
            yield positive("regression_beats_untrained", statement, fall, "tables")
            gap = one.last("icl", metric="coverage") - _LEVEL
            statement = f"ICL's 90% intervals cover 85% to 95% of the labels, {where}."
            yield within("intervals_cover", statement, gap, _MARGIN, "tables")

    def report(self, scores: Scores) -> Findings:
        findings = super().report(scores)
        # Pretrained models have a seed too, though no run here made them.
        return findings._replace(claims=judge(findings.claims))

    def tables(self, scores: Scores) -> dict[str, Table]:
        summary, by_table = [], []
        for problem, rows in itertools.product(_ROLES.values(), sorted(set(self.rows))):
            names = self.large_enough(rows, problem == "classification")
            for (name, _, metric), series in self._ranked(scores, problem, rows).series.items():
                at = {"learner": name, "condition": problem, "metric": metric, "n": rows}
                summary.append(mean_row(series.values[..., 0], "tables", **at))
                means = zip(names, series.values.mean(axis=(0, 2)).tolist(), strict=True)
                by_table += [at | {"table": table, "mean": mean} for table, mean in means]
        caption = f"Means over tables and {self.splits} splits of each, with 95% t intervals."
        return {
            "results": Table([row | {"tick": row["n"]} for row in summary]),
            "summary": Table(summary, caption),
            "by_table": Table(by_table),
            "tables": self.contents(),
        }

    def figures(self, scores: Scores) -> Figures:
        drawn = lines([name for name in scores.predictors if name != "untrained"], ["untrained"])
        for metric, about in _FIGURES.items():
            if metric == "rank" or scores.select(metric=metric).series:
                caption = f"{about} Only the larger tables have the most rows."
                axes = ("results", "n", "Training rows", False, {"metric": metric})
                yield Plot(metric, caption, drawn, metric, *axes)

    def method(self, scores: Scores) -> Iterator[str]:
        yield from (
            "ICL trains on synthetic tables only. Every learner meets the same random splits, and "
            f"is tested on up to {scoring.MAX_QUERIES:,} of the other rows. A table counts at a "
            f"size if that leaves {MIN_QUERIES}.",
            "The network holds kernel regressions, so it predicts even before training. That "
            "untrained network is a control, and takes no rank.",
            "The rivals have scikit-learn's defaults. Their numbers are imputed by the median and "
            "standardised, and their text is one-hot.",
        )
