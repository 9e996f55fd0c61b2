"""How alike learners are, each two of them, given the same examples and queries."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from icljax.core import InputError, Task
from icljax.core.errors import unknown
from icljax.core.shapes import Key
from icljax.core.tokens import has_tokens
from icljax.evaluation.conditions import Prompts
from icljax.evaluation.evaluator import score
from icljax.evaluation.likeness import LIKENESSES, Answers, Queries, fitted_weights
from icljax.evaluation.metrics import Measure, same_class
from icljax.runtime.limits import require_memory
from icljax.tasks.wrappers import resized

TRUTH = "truth"
SAME_CLASS = "same_class"


@dataclasses.dataclass(frozen=True)
class Agreement:
    """One `measure` between each two learners. `TRUTH` is among the `names`.

    Attributes:
      shares: The measure's values. For classes, the share of a prompt's queries on which two
        learners pick the same class, where ties count as broken at random.
    """

    names: tuple[str, ...]
    sizes: tuple[int, ...]
    shares: Float[np.ndarray, "... prompts sizes names names"]
    measure: str = SAME_CLASS

    def between(self, first: str, second: str) -> Float[np.ndarray, "... prompts sizes"]:
        """The measure between two learners, on each prompt and at each context size."""
        for name in {first, second} - {*self.names}:
            raise InputError(unknown("learner", name, self.names))
        return self.shares[..., self.names.index(first), self.names.index(second)]

    def overall(self, first: str, second: str) -> Float[np.ndarray, "... prompts"]:
        """The mean over the context sizes; or for a cosine, that along the whole prompt."""
        values = self.between(first, second)
        return values[..., -1] if self.measure == "residual_cosine" else values.mean(axis=-1)

    def accuracy(self, name: str) -> Float[np.ndarray, "... prompts sizes"]:
        """Agreement with the truth."""
        return self.between(name, TRUTH)

    def at(self, sizes: Sequence[int]) -> "Agreement":
        """At some of the context sizes."""
        kept = self.shares[..., [self.sizes.index(n) for n in sizes], :, :]
        return Agreement(self.names, tuple(sizes), kept, self.measure)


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
    if has_tokens(task):
        raise InputError(
            "agreement asks queries of its own, which tokens lack. Use evaluate(keep=True)."
        )
    condition = Prompts(task=task, count=prompts, sizes=tuple(sizes), queries=queries)
    if measure == "residual_cosine":  # It follows a prompt's own next inputs, from no examples up.
        along = Prompts(task=resized(task, points=max(*sizes, 1) + 1), count=prompts)
        found = agreement_by_seed(learners, along, [key], measure)
        return dataclasses.replace(
            found, sizes=tuple(sizes), shares=found.shares[0][:, list(sizes)]
        )
    found = agreement_by_seed(learners, condition, [key], measure)
    return dataclasses.replace(found, shares=found.shares[0])


def agreement_by_seed(
    predictors: Mapping[str, Any],
    condition: Prompts,
    keys: Sequence[Key],
    measure: str | None = None,
) -> Agreement:
    """`agreement` for `score`'s arguments. The shares start with the seeds."""
    known = [SAME_CLASS] if condition.task.categorical else list(LIKENESSES)
    if (measure := measure or known[0]) not in known:
        raise InputError(unknown("measure for this task", measure, known))
    names = (*predictors, TRUTH)
    if measure == SAME_CLASS:
        metrics = {name: Measure(same_class, None if name == TRUTH else name) for name in names}
        scores = score(predictors, condition, keys, metrics)
        rows = [[scores.of(first, metric=second) for second in names] for first in predictors]
        rows.append([*(row[-1] for row in rows), np.ones_like(rows[0][0])])
    else:
        found, x = answers_and_queries(predictors, condition, keys)
        rows = [
            [LIKENESSES[measure](found[a], found[b], found[TRUTH], x) for b in names] for a in names
        ]
    shares = np.moveaxis(np.array(rows), (0, 1), (-2, -1))
    return Agreement(names, condition.context_sizes, shares, measure)


def answers_and_queries(
    predictors: Mapping[str, Any], condition: Prompts, keys: Sequence[Key]
) -> tuple[dict[str, Answers], Queries]:
    """Each predictor's answers and the truth's, and the queries, by seed."""
    count = len(keys) * condition.count * len(condition.context_sizes) * condition.queries
    require_memory(8 * count * (len(predictors) + 4), "keeping the answers", "prompts or queries")
    questions, answers = score(predictors, condition, keys, keep=True).kept[""]
    queries = questions.prompt.x if questions.queries is None else questions.queries
    return answers | {TRUTH: np.asarray(questions.truth)}, np.asarray(queries)


def implied_weights(
    learners: Mapping[str, Any], task: Task, key: Key, prompts: int, n: int, queries: int = 64
) -> dict[str, Float[np.ndarray, "prompts D"]]:
    """The weights that each learner, and the truth, acts as if it had fitted to n examples.

    They are the least-squares fit to its answers at `queries` inputs: Akyürek et al. 2023.
    """
    if task.categorical or task.outputs > 1:
        raise InputError("implied weights are those of one real output. Pass such a regression.")
    condition = Prompts(task=task, count=prompts, sizes=(n,), queries=queries)
    found, x = answers_and_queries(learners, condition, [key])
    return {name: fitted_weights(own, x)[0, :, 0, :, 0] for name, own in found.items()}
