"""How alike learners are, each two of them, given the same examples and queries."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from icljax.core import InputError, Task
from icljax.core.errors import unknown
from icljax.core.shapes import Key
from icljax.evaluation.conditions import Prompts
from icljax.evaluation.evaluator import score
from icljax.evaluation.likeness import LIKENESSES, Answers, Queries, fitted_weights
from icljax.evaluation.metrics import Measure, same_class
from icljax.evaluation.scores import Scores, Series
from icljax.tasks.wrappers import resized

TRUTH = "truth"
SAME_CLASS = "same_class"


class Agreement(NamedTuple):
    """A view of scores by one `measure`, in which each learner is also a metric for the others.

    For classes, a score is the share of a prompt's queries on which two learners pick the same
    class, where ties count as broken at random.
    """

    scores: Scores
    measure: str = SAME_CLASS

    @property
    def names(self) -> tuple[str, ...]:
        """The learners, and then `TRUTH`."""
        return tuple(self.scores.predictors)

    def between(self, first: str, second: str) -> Float[np.ndarray, "prompts sizes"]:
        """The measure between two learners, on each prompt and at each context size."""
        for name in {first, second} - {*self.names}:
            raise InputError(unknown("learner", name, self.names))
        return self.scores.of(first, metric=second)[0]

    def overall(self, first: str, second: str) -> Float[np.ndarray, "prompts"]:
        """The mean over the context sizes; or for a cosine, that along the whole prompt."""
        values = self.between(first, second)
        return values[..., -1] if self.measure == "residual_cosine" else values.mean(axis=-1)


def same_class_as(names: Iterable[str]) -> dict[str, Measure]:
    """The metrics by which `score` compares classifiers with the truth, and with each of these."""
    return {TRUTH: Measure(same_class)} | {name: Measure(same_class, name) for name in names}


def with_truth(scores: Scores) -> Scores:
    """Scores by `same_class_as` in one condition, with the truth as one more predictor."""
    (condition,), mirrored = scores.conditions, {}
    for name in scores.predictors:
        mirrored[TRUTH, condition, name] = series = scores.find(name, condition, TRUTH)
    mirrored[TRUTH, condition, TRUTH] = series._replace(values=np.ones_like(series.values))
    return Scores(scores.series | mirrored)


def agreement(
    learners: Mapping[str, Any],
    task: Task,
    key: Key,
    prompts: int,
    sizes: Sequence[int],
    queries: int = 32,
    *,
    measure: str | None = None,
) -> Agreement:
    """Gives some learners the first n examples of fresh prompts, for n in `sizes`.

    Args:
      learners: By name, anything that `icljax.evaluate` takes.
      task: Where the prompts come from.
      key: Decides the prompts.
      prompts: How many to draw.
      sizes: The numbers of examples.
      queries: Further inputs of each prompt, which are the same at every n.
      measure: For classes, "same_class". For regression, "prediction_distance", which is the
        default, "weight_distance" or "residual_cosine".
    """
    if task.target.vocabulary:
        raise InputError(
            "agreement asks queries of its own, which tokens lack. Use evaluate(keep=True)."
        )
    known = [SAME_CLASS] if task.target.categorical else list(LIKENESSES)
    if (measure := measure or known[0]) not in known:
        raise InputError(unknown("measure for this task", measure, known))
    condition = Prompts(task=task, count=prompts, sizes=tuple(sizes), queries=queries)
    if measure == SAME_CLASS:
        return Agreement(with_truth(score(learners, condition, [key], same_class_as(learners))))
    columns = list(range(len(sizes)))
    if measure == "residual_cosine":  # It follows a prompt's own next inputs, from no examples up.
        condition = Prompts(task=resized(task, points=max(*sizes, 1) + 1), count=prompts)
        columns = list(sizes)
    answers, x = answers_and_queries(learners, condition, [key])
    series = {}
    for first, second in itertools.product(answers, repeat=2):
        values = LIKENESSES[measure](answers[first], answers[second], answers[TRUTH], x)
        series[first, "", second] = Series(values[..., columns], tuple(sizes))
    return Agreement(Scores(series), measure)


def answers_and_queries(
    predictors: Mapping[str, Any], condition: Prompts, keys: Sequence[Key]
) -> tuple[dict[str, Answers], Queries]:
    """Each predictor's answers and the truth's, and the queries, by seed."""
    questions, answers = score(predictors, condition, keys, keep=True).kept[""]
    queries = questions.prompt.x if questions.queries is None else questions.queries
    return answers | {TRUTH: np.asarray(questions.truth)}, np.asarray(queries)


def implied_weights(
    learners: Mapping[str, Any], task: Task, key: Key, prompts: int, n: int, queries: int = 64
) -> dict[str, Float[np.ndarray, "prompts D"]]:
    """The weights that each learner, and the truth, acts as if it had fitted to n examples.

    They are the least-squares fit to its answers at `queries` inputs: Akyürek et al. 2023.
    """
    if task.target.categorical or task.target.outputs > 1:
        raise InputError("implied weights are those of one real output. Pass such a regression.")
    condition = Prompts(task=task, count=prompts, sizes=(n,), queries=queries)
    answers, x = answers_and_queries(learners, condition, [key])
    return {name: fitted_weights(answers[name], x)[0, :, 0, :, 0] for name in answers}
