"""Does ICL need many different tasks to solve new ones? Raventós et al. 2023."""

from collections.abc import Iterator, Sequence

from icljax.core import FieldError, Learner, register
from icljax.core.limits import SampleSize
from icljax.evaluation import Measure, Prompts, Scores, positive
from icljax.evaluation.claims import AnyClaim
from icljax.experiments.experiment import Experiment
from icljax.experiments.study import Claims, Evaluation, Figures, Study
from icljax.learners import Bayes, DiscreteBayes
from icljax.reporting import Findings, Line, Plot, Table, interval_note
from icljax.runs import ModelSpec
from icljax.tasks import Linear, Pooled
from icljax.training import Train

_ERROR = "normalised_error"
_LINES = [
    Line("icl", "ICL", 0),
    Line("discrete_bayes", "Bayes rule for the pool", 1, "--"),
    Line("ridge", "Ridge, the Bayes rule for all tasks"),
]


@register("task_diversity")
class TaskDiversity(Study):
    """A model trained on one finite pool, tested on it and on new tasks. Sweep `task.size`."""

    title = "Task diversity"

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

    def evaluations(self) -> Iterator[Evaluation]:
        pool, base = self.task, self.task.base
        rules = {"discrete_bayes": DiscreteBayes(task=pool), "ridge": Bayes(task=base)}
        error = base.metric  # One scale for both: that of predicting zero on new tasks.
        metrics = {_ERROR: Measure(error)} | {name: Measure(error, against=name) for name in rules}
        for label, task in (("training tasks", pool), ("new tasks", base)):
            prompts = Prompts(task=task, count=self.test_prompts)
            yield Evaluation(label, prompts, {"icl": "icl"} | rules, metrics)

    def claims_from(self, scores: Scores) -> Claims:
        new = scores.select(condition="new tasks")
        nearer = new.mean("icl", metric="discrete_bayes") - new.mean("icl", metric="ridge")
        lead = new.mean("discrete_bayes") - new.mean("icl")
        for id, words, effect in (
            ("follows_the_pool", "is nearer the pool's Bayes rule than ridge", -nearer),
            ("follows_ridge", "is nearer ridge than the pool's Bayes rule", nearer),
            ("beats_the_pools_rule", "beats the pool's Bayes rule", lead),
        ):
            statement = f"Trained on {self.task.size:,} tasks, ICL {words} on new tasks."
            yield positive(id, statement, effect)

    def tables(self, scores: Scores) -> dict[str, Table]:
        return super().tables(scores.select(metric=_ERROR))

    def figures(self, scores: Scores) -> Figures:
        caption = f"Error by context length. Bands are {interval_note(scores)}"
        yield Plot("curves", caption, _LINES, _ERROR)

    def method(self, scores: Scores) -> Iterator[str]:
        yield "The pool's Bayes rule minimises the training loss. Ridge is optimal on new tasks."
        yield "Normalised error is the squared error over that of predicting zero on new tasks."
        yield "Nearness is the squared distance between predictions, averaged over context lengths."

    def claims_in(self, sweep: Sequence[Experiment], found: Findings) -> Sequence[AnyClaim]:
        """A threshold means the first claim at the smallest pool, and the others at the largest."""
        sizes = [each.task.size for each in sweep if isinstance(each, TaskDiversity)]
        if min(sizes) == max(sizes):
            return found.claims
        return {min(sizes): found.claims[:1], max(sizes): found.claims[1:]}.get(self.task.size, [])
