"""The untrained learners that a task's results are read against."""

import functools

import numpy as np

from icljax.core import Learner, Task, build, stream
from icljax.core.shapes import Key
from icljax.evaluation.conditions import Condition, Prompts
from icljax.evaluation.evaluator import score
from icljax.evaluation.predictors import Fitted, untrained
from icljax.learners import Estimator

_TUNING_PROMPTS = 512


@functools.lru_cache(maxsize=64)
def references(task: Task) -> dict[str, Fitted]:
    """Each of `task.references` with its parameters, by kind.

    A penalty is tuned on validation prompts, for the longer half of the contexts.
    """
    validation, key = Prompts(task=task, count=_TUNING_PROMPTS), stream(0, "tuning")
    return {k: tuned([build(Learner, k, task=task)], validation, key) for k in task.references}


def tuned(learners: list[Learner], validation: Condition, key: Key) -> Fitted:
    """The learner, and the one of its `candidates`, that does best on the longer contexts."""
    entries: list[Fitted] = []
    for learner in learners:
        candidates = learner.candidates() if isinstance(learner, Estimator) else []
        entries += [(learner, params) for params in candidates] or [untrained(learner)]
    if len(entries) == 1:
        return entries[0]
    task = validation.task
    scores = score(dict(enumerate(entries)), validation, [key], [task.metric_name]).by_predictor()
    means = np.array([own[..., own.shape[-1] // 2 :].mean() for own in scores.values()])
    return entries[np.argmin(np.nan_to_num(means if task.lower_is_better else -means, nan=np.inf))]
