"""Does a learner that saw only synthetic tables beat the usual ones on real tables?"""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from jaxtyping import Float

from icljax.core import FieldError, Range, register
from icljax.core.limits import Size
from icljax.evaluation import Claim, Match, judge
from icljax.evaluation.intervals import crossed_estimate
from icljax.evaluation.predictors import untrained
from icljax.experiments.experiment import Models, models_table
from icljax.experiments.rows import lines
from icljax.experiments.tables import scoring
from icljax.experiments.tables.collection import MAX_CLASSES, MIN_QUERIES, OnRealTables
from icljax.learners import Tabular
from icljax.reporting import Findings, Plot, Table
from icljax.reporting.findings import Row, interval_columns
from icljax.reporting.names import readable
from icljax.runs import ModelSpec, Trained
from icljax.runs.plain_inputs import TABLE_ROWS
from icljax.tasks import TablePrior
from icljax.training import Train
from icljax.training.settings import OwnSettings

_LEVEL, _MARGIN = 0.9, 0.05
_OWN = ("icl", "untrained")
_ROLES = {"classifier": "classification", "regressor": "regression"}

Found = dict[tuple[str, str], Float[np.ndarray, "seeds tables"]]  # By learner and metric.


def _before_training(model: Trained, seed: int) -> Trained:
    """The control for how much of a score the network's design gives with no learning."""
    return dataclasses.replace(model, params=untrained(model.learner, seed)[1])


class Stage(OwnSettings):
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

    task: TablePrior
    model: Tabular
    stages: tuple[Stage, ...]
    train: Train = Train()
    pretrained: bool = False
    rows: tuple[Annotated[int, Range(8, TABLE_ROWS[-1])], ...] = (96, 32, 512)
    splits: Size = 5

    def check(self) -> None:
        most = max((own.task.outputs for own in self.tables or ()), default=0)
        if not self.pretrained and most > self.stages[-1].classes:
            raise FieldError("stages", f"a table has {most} classes. Give the last stage as many.")
        for own in self.tables or ():
            if own.task.points < min(self.rows) + MIN_QUERIES:
                raise FieldError(
                    "data",
                    f"{own.name} has {own.task.points} rows, and needs {min(self.rows)} to train "
                    f"and {MIN_QUERIES} to test. Take it out, or lower rows.",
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

    def _scores(self, seeds: list[Trained], rows: int) -> tuple[list[str], Found]:
        from scipy.stats import rankdata

        tables = self.large_enough(rows, seeds[0].spec.task.categorical)
        each: dict[tuple[str, str], list[list[float]]] = defaultdict(list)
        own = {
            (name, seed): version
            for seed, model in enumerate(seeds)
            for name, version in zip(_OWN, (model, _before_training(model, seed)), strict=True)
        }
        for task in tables.values():
            on, rivals = scoring.splits(task, rows, self.splits), scoring.baselines(task)
            ours = {label: scoring.estimator(model, task) for label, model in own.items()}
            scores = scoring.table_scores({**ours, **rivals}, on)
            for metric in dict.fromkeys(metric for _, metric in scores):
                for name in _OWN:
                    each[name, metric].append(
                        [scores[(name, i), metric] for i in range(len(seeds))]
                    )
                for name in rivals:
                    each[name, metric].append([scores[name, metric]] * len(seeds))
            if not task.categorical:
                each["icl", "coverage"].append(
                    [scoring.coverage(m, task, on, _LEVEL) for m in seeds]
                )
        found = {labels: np.transpose(values) for labels, values in each.items()}
        for metric, sign in (("auc", -1), ("relative_error", 1)):
            if names := [name for name, of in found if of == metric and name != "untrained"]:
                ranks = rankdata([sign * found[name, metric] for name in names], axis=0)
                found |= {(name, "rank"): rank for name, rank in zip(names, ranks, strict=True)}
        return list(tables), found

    def claims(self, problem: str, found: Found) -> Iterator[Claim | Match]:
        """ICL against each rival, paired over tables, and the coverage of its intervals."""
        metric, sign, better = ("auc", 1, "a higher AUC")
        if problem == "regression":
            metric, sign, better = ("rank", -1, "a better rank by squared error")
        where = f"on real tables with {self.rows[0]} training rows"
        for name in (name for name, own in found if own == metric and name != "icl"):
            lead = sign * (found["icl", metric] - found[name, metric])
            statement = (
                f"ICL has {better} than {readable(name).lower()}, {where}. It is ahead on "
                f"{(lead.mean(axis=0) > 0).sum()} of {lead.shape[1]}."
            )
            yield Claim(f"{problem}_beats_{name}", statement, crossed_estimate(lead, "tables"))
        if ("icl", "coverage") in found:
            fall = found["untrained", "relative_error"] - found["icl", "relative_error"]
            statement = f"ICL has a lower squared error than its untrained network, {where}."
            yield Claim(f"{problem}_beats_untrained", statement, crossed_estimate(fall, "tables"))
            gap = crossed_estimate(found["icl", "coverage"] - _LEVEL, "tables")
            statement = f"ICL's 90% intervals cover 85% to 95% of the labels, {where}."
            yield Match("intervals_cover", statement, gap, _MARGIN)

    def findings(self, models: Models) -> Findings:
        from icljax.tables.estimators import shipped

        summary: list[Row] = []
        by_table: list[Row] = []
        claims: list[Claim | Match] = []
        for role, problem in _ROLES.items():
            seeds = [shipped(role)] if self.pretrained else list(models[role])
            for rows in sorted(set(self.rows)):
                names, found = self._scores(seeds, rows)
                claims += self.claims(problem, found) if rows == self.rows[0] else ()
                for (name, metric), values in found.items():
                    at: dict[str, Any] = {"learner": name, "condition": problem, "metric": metric}
                    at |= {"n": rows}
                    summary.append(at | interval_columns(crossed_estimate(values, "tables")))
                    for table, own in zip(names, values.mean(axis=0), strict=True):
                        by_table.append(at | {"table": table, "mean": float(own)})
        results = [row | {"tick": row["n"]} for row in summary]
        caption = f"Means over tables and {self.splits} splits of each, with 95% t intervals."
        tables = {
            "results": Table(results),
            "summary": Table(summary, caption),
            "by_table": Table(by_table),
            "tables": self.contents(),
        } | ({} if self.pretrained else {"models": models_table(models)})
        learners = dict.fromkeys(str(row["learner"]) for row in summary)
        drawn = lines([name for name in learners if name != "untrained"], ["untrained"])
        axes = ("results", "n", "Training rows", False)
        plots = [
            Plot(
                metric,
                f"{about} Only the larger tables have the most rows.",
                drawn,
                metric,
                *axes,
                {"metric": metric},
            )
            for metric, about in (
                ("rank", "The mean rank among five learners, where 1 is the best."),
                ("auc", "The area under the ROC curve, of each class against the rest."),
                ("relative_error", "Squared error over the variance of the labels."),
            )
            if any(row["metric"] == metric for row in summary)
        ]
        method = [
            "ICL trains on synthetic tables only. Every learner meets the same random splits, and "
            f"is tested on up to {scoring.MAX_QUERIES:,} of the other rows. A table counts at a "
            f"size if that leaves {MIN_QUERIES}.",
            "The network holds kernel regressions, so it predicts even before training. That "
            "untrained network is a control, and takes no rank.",
            "The rivals have scikit-learn's defaults. Their numbers are imputed by the median and "
            "standardised, and their text is one-hot.",
        ]
        judged = judge(claims)  # Pretrained models have a seed too, though no run here made them.
        return Findings("From synthetic tables to real ones", method, judged, tables, plots)
