"""What is each part of a prior worth? Wu et al. 2025 find ICL sensitive to its training tasks."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from icljax.core import FieldError, register
from icljax.core.limits import SampleSize, Size
from icljax.evaluation import Claim, Prompts, estimate, score, seed_keys
from icljax.evaluation.errors import Scores
from icljax.evaluation.intervals import crossed_estimate
from icljax.experiments.experiment import Models, models_table
from icljax.experiments.rows import lines, summary_row
from icljax.experiments.tables import scoring
from icljax.experiments.tables.collection import MIN_QUERIES, OnRealTables
from icljax.learners import Tabular
from icljax.reporting import Findings, Plot, Table
from icljax.reporting.findings import interval_columns
from icljax.runs import ModelSpec
from icljax.tasks import RealTable, TablePrior
from icljax.tasks.tables.prior import PARTS
from icljax.training import Train

_WHOLE = "whole prior"
_OWN, _REAL = "Cross-entropy on tables with the part", "AUC on real tables"


@register("table_prior_ablation")
class PriorAblation(OnRealTables):
    """Trains a classifier on the whole prior, and on the prior less each of its `parts`.

    Attributes:
      rows: The training rows of each real table.
      test_prompts: The synthetic tables that test each part.
    """

    task: TablePrior
    model: Tabular
    train: Train = Train()
    parts: tuple[str, ...] = PARTS
    rows: Size = 96
    splits: Size = 5
    test_prompts: SampleSize = 2048

    def check(self) -> None:
        if not self.task.categorical:
            raise FieldError("task.classes", "this study is of classifiers. Set it to 2 or more.")
        for part in self.parts:
            if part not in PARTS or not getattr(self.task, part):
                raise FieldError("parts", f"the prior has no {part!r}. Use {', '.join(PARTS)}.")
        if self.tables and not self._real:
            raise FieldError(
                "data",
                f"no table has {self.rows + MIN_QUERIES} rows and at most {self.task.classes} "
                "classes. Lower rows, or raise task.classes.",
            )

    @property
    def _real(self) -> list[RealTable]:
        tables = self.large_enough(self.rows, categorical=True).values()
        return [task for task in tables if task.classes <= self.task.classes]

    def models(self) -> dict[str, ModelSpec]:
        priors = {_WHOLE: self.task} | {own: self.task.replace(**{own: 0.0}) for own in self.parts}
        return {
            label: ModelSpec(task=task, model=self.model.replace(task=task), train=self.train)
            for label, task in priors.items()
        }

    def claims(self, own: dict[str, Scores], real: dict[str, Scores]) -> Iterator[Claim]:
        """From what leaving out each part costs, on tables that have it and on real ones."""
        yield Claim(
            "sensitive_to_the_prior",
            "Leaving a part out of the prior raises the cross-entropy on tables that have it, as a "
            "mean over the parts.",
            estimate(np.mean(list(own.values()), axis=0), "prompts"),
        )
        yield Claim(
            "parts_matter_on_real_tables",
            "Leaving a part out of the prior lowers the AUC on real tables, as a mean over the "
            "parts.",
            crossed_estimate(np.mean(list(real.values()), axis=0), "tables"),
        )

    def findings(self, models: Models) -> Findings:
        # The network is the same under every prior, so one compiled program serves them all.
        whole = models[_WHOLE][0]
        alike = {
            label: [dataclasses.replace(whole, params=model.params) for model in seeds]
            for label, seeds in models.items()
        }
        each = {(k, seed): m for k, own in alike.items() for seed, m in enumerate(own)}
        found = [
            scoring.table_scores(
                {label: scoring.estimator(model, task) for label, model in each.items()},
                scoring.splits(task, self.rows, self.splits),
            )
            for task in self._real
        ]
        aucs = {
            label: np.array(
                [[t[(label, seed), "auc"] for t in found] for seed in range(self.seeds)]
            )
            for label in models
        }
        own, real, summary = {}, {}, []
        for part in self.parts:
            sizes = {"sizes": (2 * self.task.points // 3,), "count": self.test_prompts}
            on = Prompts(task=self.task.only(part), **sizes)  # type: ignore[arg-type]
            pair = {label: alike[label] for label in (_WHOLE, part)}
            losses = score(pair, on, seed_keys(self.seeds), ["cross_entropy"])
            own[part] = (losses.of(part) - losses.of(_WHOLE))[..., 0]
            real[part] = aucs[_WHOLE] - aucs[part]
            at = {"learner": "icl", "part": part}
            fall = interval_columns(crossed_estimate(real[part], "tables"))
            summary += [
                summary_row(own[part], **at, condition=_OWN),
                at | {"condition": _REAL} | fall,
            ]
        caption = "What leaving out each part costs, with 95% t intervals."
        tables = {
            "results": Table(summary),
            "summary": Table(summary, caption),
            "tables": self.contents(),
            "models": models_table(models),
        }
        axes = ("results", "part", "Part left out of the prior", False)
        method = [
            "All the models have one size, budget and learning rate. On the "
            f"{len(found)} real tables with at most {self.task.classes} classes, that of the whole "
            f"prior has a mean AUC of {aucs[_WHOLE].mean():.3f} with {self.rows} training rows.",
            "Without a mechanism, the others share its tables. Each part is also tested on "
            "synthetic tables that all have it.",
        ]
        plot = Plot("parts", caption, lines(["icl"]), "Cost", *axes)
        claims = list(self.claims(own, real))
        return Findings("What each part of the prior is worth", method, claims, tables, [plot])
