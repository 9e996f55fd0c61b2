"""The untrained learners that a task's results are read against."""

from collections.abc import Callable
from typing import Any

import numpy as np

from icljax.core import Learner, Task, build, lower_is_better, stream
from icljax.core.shapes import Key
from icljax.evaluation.conditions import Condition, Prompts
from icljax.evaluation.evaluator import score
from icljax.evaluation.predictors import Fitted, Model, untrained
from icljax.learners import Estimator
from icljax.runtime.edits import cached_until_edited, current_code

_TUNING_PROMPTS = 512


@cached_until_edited
def references(task: Task) -> dict[str, Fitted]:
    """Each of `task.references` with its parameters, by kind.

    A penalty is tuned on validation prompts, for the longer half of the contexts.
    """
    validation = Prompts(task=task, count=_TUNING_PROMPTS).on_split("validation")
    key = stream(0, "tuning")
    with current_code(task):
        return {k: tuned([build(Learner, k, task=task)], validation, key) for k in task.references}


def tuned(
    learners: list[Learner], validation: Condition, key: Key, predictor: Callable[..., Any] = Model
) -> Fitted:
    """The learner, and the one of its `candidates`, that does best on the longer contexts.

    `predictor` makes what is scored from a learner and its parameters.
    """
    entries: list[Fitted] = []
    for learner in learners:
        candidates = learner.candidates() if isinstance(learner, Estimator) else []
        entries += [(learner, params) for params in candidates] or [untrained(learner)]
    if len(entries) == 1:
        return entries[0]
    task = validation.task
    predictors = {i: predictor(*entry) for i, entry in enumerate(entries)}
    scores = score(predictors, validation, [key], [task.metric_name])
    means = np.array([scores.late(i).mean() for i in predictors])
    return entries[np.argmin(np.nan_to_num(means if lower_is_better(task) else -means, nan=np.inf))]
