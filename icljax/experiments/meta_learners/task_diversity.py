"""Does ICL need many different tasks to solve new ones? Raventós et al. 2023."""

import itertools
from collections.abc import Sequence

import numpy as np

from icljax.core import FieldError, Learner, register
from icljax.core.limits import SampleSize
from icljax.evaluation import Claim, Measure, Prompts, estimate, score, seed_keys
from icljax.evaluation.claims import AnyClaim
from icljax.experiments.experiment import Experiment, Models, interval_note, models_table
from icljax.experiments.rows import summary_row
from icljax.learners import Bayes, DiscreteBayes
from icljax.reporting import Findings, Line, Plot, Table
from icljax.reporting.findings import Row, curve_rows
from icljax.runs import ModelSpec
from icljax.runs.memory import require_scoring
from icljax.tasks import Linear, Pooled
from icljax.training import Train

_LINES = [
    Line("icl", "ICL", 0),
    Line("discrete_bayes", "Bayes rule for the pool", 1, "--"),
    Line("ridge", "Ridge, the Bayes rule for all tasks"),
]


@register("task_diversity")
class TaskDiversity(Experiment):
    """A model trained on one finite pool, tested on it and on new tasks. Sweep `task.size`."""

    task: Pooled
    model: Learner
    train: Train = Train()
    test_prompts: SampleSize = 1024

    def check(self) -> None:
        base = self.task.base
        if not isinstance(base, Linear) or base.weights != "gaussian":
            raise FieldError("task.base", "ridge must be its Bayes rule. Use the task 'linear'.")

    def models(self) -> dict[str, ModelSpec]:
        return {"icl": ModelSpec(task=self.task, model=self.model, train=self.train)}

    def preflight(self) -> None:
        require_scoring(DiscreteBayes(task=self.task), self.test_prompts)

    def findings(self, models: Models) -> Findings:
        learners = {
            "icl": list(models["icl"]),
            "discrete_bayes": DiscreteBayes(task=self.task),
            "ridge": Bayes(task=self.task.base),
        }
        # One scale for both conditions: the error of predicting zero on new tasks.
        error, metric = self.task.base.metric, "normalised_error"
        metrics = {metric: Measure(error)} | {r: Measure(error, r) for r in list(learners)[1:]}
        tasks = {"training tasks": self.task, "new tasks": self.task.base}
        conditions = {
            name: Prompts(task=own, count=self.test_prompts) for name, own in tasks.items()
        }
        scores = score(learners, conditions, seed_keys(self.seeds), metrics)

        def mean(name: str, condition: str = "new tasks", by: str = metric) -> np.ndarray:
            return scores.of(name, condition, by).mean(axis=-1)

        results: list[Row] = []
        summary: list[Row] = []
        for condition, name in itertools.product(conditions, learners):
            results += curve_rows(name, condition, metric, scores.of(name, condition), "prompts")
            summary.append(summary_row(mean(name, condition), learner=name, condition=condition))

        nearer = mean("icl", by="discrete_bayes") - mean("icl", by="ridge")
        better = mean("discrete_bayes") - mean("icl")
        opening = f"Trained on {self.task.size:,} tasks, ICL"
        effects = {
            "follows_the_pool": ("is nearer the pool's Bayes rule than ridge", -nearer),
            "follows_ridge": ("is nearer ridge than the pool's Bayes rule", nearer),
            "beats_the_pools_rule": ("beats the pool's Bayes rule", better),
        }
        claims = [
            Claim(id, f"{opening} {words} on new tasks.", estimate(effect, "prompts"))
            for id, (words, effect) in effects.items()
        ]
        note = interval_note(self.seeds, self.test_prompts, "prompts")
        tables = {
            "results": Table(results),
            "summary": Table(summary, f"Error averaged over context lengths, with {note}"),
            "models": models_table(models),
        }
        method = [
            "The pool's Bayes rule minimises the training loss. Ridge is optimal on new tasks.",
            "Normalised error is the squared error over that of predicting zero on new tasks.",
            "Nearness is the squared distance between predictions, averaged over context lengths.",
        ]
        plot = Plot("curves", f"Error by context length. Bands are {note}", _LINES, metric)
        headline = {("icl", condition): mean("icl", condition) for condition in conditions}
        return Findings("Task diversity", method, claims, tables, [plot], headline)

    def claims_in(self, sweep: Sequence[Experiment], found: Findings) -> Sequence[AnyClaim]:
        """A threshold means the first claim at the smallest pool, and the others at the largest."""
        sizes = [each.task.size for each in sweep if isinstance(each, TaskDiversity)]
        if min(sizes) == max(sizes):
            return found.claims
        return {min(sizes): found.claims[:1], max(sizes): found.claims[1:]}.get(self.task.size, [])
