"""A task and metrics on which a model is scored while it trains."""

from collections.abc import Callable
from typing import Annotated, Any

from icljax.core import FieldError, InputError, Learner, Node, Range, Task, kind_of, stream
from icljax.core.limits import SampleSize
from icljax.core.shapes import Params
from icljax.evaluation.conditions import Prompts
from icljax.evaluation.evaluator import score
from icljax.evaluation.identity import scoring_identity
from icljax.evaluation.metrics import Measure, default_metric, measure_named
from icljax.evaluation.predictors import require_suited
from icljax.tasks import Shift
from icljax.training.chosen_steps import ChosenSteps, checked_choice, chosen_steps


class Watch(Node):
    """Scores a model at some steps of its training, always on the same prompts.

    It changes neither the weights nor the model's name.

    Attributes:
      name: What logs and reports call it. By default, its shift's label or its task's kind.
      task: By default, the one that the model trains on.
      metrics: Names of the task's metrics, or JAX functions of answers and labels as `evaluate`
        takes them. By default, the task's first.
      at: The steps, in any form that `Train.keep` takes.
      n: The number of examples in context, where -1 is the most. By default, the mean over all.
    """

    name: str = ""
    task: Task | None = None
    shift: Shift | None = None
    metrics: tuple[str | Callable[..., Any], ...] | None = None
    at: ChosenSteps = "log 12"
    prompts: SampleSize = 256
    n: Annotated[int, Range(-1)] | None = None

    def check(self) -> None:
        object.__setattr__(self, "at", checked_choice("at", self.at))

    def label(self, learner: Learner) -> str:
        """Its name, or the default one."""
        kind = kind_of(type(self.task or learner.task))
        return self.name or (self.shift.label if self.shift else kind)

    def _test(self, learner: Learner) -> tuple[Prompts, dict[str, Measure]]:
        """The prompts, and by name what they are scored by."""
        task = (self.task or learner.task).data_part("validation")
        condition = Prompts(task=self.shift.apply(task) if self.shift else task, count=self.prompts)
        measures: dict[str, Measure] = {}
        for metric in self.metrics or [default_metric(condition.task)]:
            if callable(metric):
                name = getattr(metric, "__name__", "metric")
                name = f"{name} {len(measures) + 1}" if name in measures else name
                measures[name] = Measure(metric)
            else:
                measures[metric] = measure_named(condition.task, metric)
        return condition, measures

    def steps(self, learner: Learner, last: int) -> tuple[int, ...]:
        """When a run of `last` steps is scored. Raises `FieldError` if it cannot be."""
        try:
            condition, _ = self._test(learner)
            require_suited("the model", learner, condition.task)
            if self.n not in (None, -1, *condition.context_sizes):
                raise FieldError("n", f"must be -1, or at most {condition.context_sizes[-1]}.")
            return chosen_steps("at", self.at, last)
        except InputError as error:
            raise FieldError("watch", f"{self.label(learner)!r}: {error}") from None

    def identity(self, learner: Learner) -> str:
        """A hash of the user's code that `scores` runs, if there is any."""
        condition, measures = self._test(learner)
        return scoring_identity(learner, condition, tuple(m.metric for m in measures.values()))

    def scores(self, learner: Learner, params: Params, seed: int) -> dict[str, float]:
        """The mean of each metric."""
        condition, measures = self._test(learner)
        result = score({"": (learner, params)}, condition, [stream(seed, "watch")], measures)
        sizes = condition.context_sizes
        columns = slice(None) if self.n is None else sizes.index(self.n) if self.n >= 0 else -1
        return {name: float(result.of("", metric=name)[..., columns].mean()) for name in measures}
