"""Does ICL need many different tasks to solve new ones? Raventós et al. 2023."""

from collections.abc import Mapping, Sequence

import jax
import numpy as np
from jaxtyping import Float

from icljax.core import FieldError, Learner, Task, register, stream
from icljax.core.limits import SampleSize
from icljax.evaluation import Claim, Match, estimate
from icljax.evaluation.curves import predictions
from icljax.experiments.experiment import Experiment, Models, interval_note, models_table
from icljax.learners import Bayes, DiscreteBayes
from icljax.reporting import Findings, Line, Plot, Table
from icljax.reporting.findings import Row, curve_rows, interval_columns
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

    def _answers(
        self, models: Models, task: Task
    ) -> dict[str, Float[np.ndarray, "seeds prompts N E"]]:
        rules = {
            "discrete_bayes": DiscreteBayes(task=self.task),
            "ridge": Bayes(task=self.task.base),
        }
        fitted = {
            name: (rule, jax.jit(rule.init)(stream(0, "init"))) for name, rule in rules.items()
        }
        by_seed = [
            predictions(
                {"icl": (model.learner, model.params), **fitted},
                task,
                stream(seed, "test"),
                self.test_prompts,
            )
            for seed, model in enumerate(models["icl"])
        ]
        return {name: np.stack([each[name] for each in by_seed]) for name in by_seed[0]}

    def findings(self, models: Models) -> Findings:
        power, metric = self.task.base.signal_power, self.task.metric_name  # type: ignore[attr-defined]
        results: list[Row] = []
        summary: list[Row] = []
        for condition, task in (("training tasks", self.task), ("new tasks", self.task.base)):
            answers = self._answers(models, task)

            def distance(a: str, b: str, found: Mapping = answers) -> np.ndarray:
                return ((found[a] - found[b]) ** 2).mean(axis=-1) / power

            for name, *_ in _LINES:
                results += curve_rows(name, condition, metric, distance(name, "truth"), "prompts")
                mean = estimate(distance(name, "truth").mean(axis=-1), "prompts")
                summary.append({"learner": name, "condition": condition} | interval_columns(mean))

        nearer = (distance("icl", "discrete_bayes") - distance("icl", "ridge")).mean(axis=-1)
        better = (distance("discrete_bayes", "truth") - distance("icl", "truth")).mean(axis=-1)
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
            "summary": Table(summary, f"Relative error averaged over context lengths, with {note}"),
            "models": models_table(models),
        }
        method = [
            "The pool's Bayes rule minimises the training loss. Ridge is optimal on new tasks.",
            "Nearness is the squared distance between predictions, averaged over context lengths.",
        ]
        plot = Plot(
            "curves", f"Error by context length. Bands are {note}", _LINES, "Relative error"
        )
        return Findings("Task diversity", method, claims, tables, [plot])

    def claims_in(self, sweep: Sequence[Experiment], found: Findings) -> Sequence[Claim | Match]:
        """A threshold means the first claim at the smallest pool, and the others at the largest."""
        sizes = [each.task.size for each in sweep if isinstance(each, TaskDiversity)]
        if min(sizes) == max(sizes):
            return found.claims
        return {min(sizes): found.claims[:1], max(sizes): found.claims[1:]}.get(self.task.size, [])
