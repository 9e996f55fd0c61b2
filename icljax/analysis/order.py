"""How much a prediction depends on the order of the examples, which Wu et al. 2025 leave open."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from icljax.core import InputError, Target, Task, stream
from icljax.core.limits import checked_count
from icljax.core.shapes import Outputs
from icljax.core.targets import squared_error
from icljax.evaluation import Estimate, Measure, Prompts, estimate, score
from icljax.evaluation.conditions import Batch
from icljax.evaluation.evaluator import as_predictor
from icljax.evaluation.predictors import BatchAnswers, Model, Predictor, require_suited
from icljax.tasks.text import Texts


@dataclasses.dataclass(frozen=True, eq=False)
class _Shuffled(Predictor):
    """A predictor that meets the first n examples of each prompt in a random order."""

    base: Predictor
    n: int
    random: np.random.Generator

    @property
    def traced_parts(self) -> Any:
        return self.base.traced_parts

    def finish(self, name: object) -> dict[str, float] | None:
        return self.base.finish(name)

    def answer(self, batch: Batch) -> BatchAnswers:
        prompt = batch.questions.prompt
        order = np.indices(prompt.x.shape[:-1])[-1]
        order[..., : self.n] = self.random.permuted(order[..., : self.n], axis=-1)
        x, y = (np.take_along_axis(np.asarray(a), order[..., None], -2) for a in prompt[:2])
        questions = batch.questions._replace(prompt=prompt._replace(x=x, y=y))
        return self.base.answer(batch._replace(questions=questions))


@functools.cache
def _measures(target: Target) -> dict[str, Measure]:
    def plain(answers: Outputs) -> Outputs:
        return jax.nn.softmax(answers) if target.categorical else answers

    return {
        "error": Measure(lambda answers, truth: squared_error(plain(answers), truth)),
        "gap": Measure(lambda one, other: squared_error(plain(one), plain(other)), against=0),
    }


def order_sensitivity(
    model: Any,
    task: Task | None = None,
    *,
    n: int | None = None,
    prompts: int = 1024,
    orders: int = 8,
    seed: int = 0,
) -> Estimate:
    """The share of the squared error that is variance between orders of the same examples.

    Averaging the prediction over all orders would remove that share. For classes, the error is that
    of the probabilities.

    >>> task = icljax.tasks.Linear(dim=2, points=5, noise=0.5)
    >>> round(order_sensitivity(icljax.learners.Ridge(task=task)).mean, 4)
    0.0

    Args:
      model: Any one predictor that `icljax.evaluate` takes.
      task: By default, the model's own.
      n: The number of examples. By default, the most.
      prompts: How many to draw.
      orders: How many random orders of each to compare.
      seed: Decides the prompts and the orders.
    """
    predictor = as_predictor(model)
    if isinstance(predictor, Model):
        require_suited("the model", predictor.learner, task := task or predictor.learner.task)
    if task is None or task.target.vocabulary or isinstance(task.target, Texts):
        raise InputError(
            "this needs examples whose labels are numbers or classes. Pass such a task."
        )
    n, orders = task.points - 1 if n is None else n, checked_count("orders", orders, 2, 1000)
    condition = Prompts(task=task, count=checked_count("prompts", prompts, 2), n=(n,))
    key, random = stream(seed, "test"), np.random.default_rng(seed)
    shuffled = {i: _Shuffled(predictor, n, random) for i in range(orders)}
    scores = score(shuffled, condition, [key], _measures(task.target))
    errors = np.mean([scores.last(i, "", "error") for i in shuffled], axis=0, dtype=float)
    # Two independent orders differ by twice the variance, in the mean square.
    variances = np.mean([scores.last(i, "", "gap") / 2 for i in range(1, orders)], axis=0)
    total = max(errors.mean(), 1e-300)
    share = variances.mean() / total
    # The interval of a ratio of means, by the delta method.
    return estimate(share + (variances - share * errors) / total, scores.unit)
