"""The untrained learners that a task's results are read against."""

import functools

import numpy as np

from icljax.core import Learner, Task, build, stream
from icljax.core.shapes import Params
from icljax.evaluation.curves import compare
from icljax.learners import Estimator

Fitted = tuple[Learner, Params]

_TUNING_PROMPTS = 512


@functools.lru_cache(maxsize=64)
def references(task: Task) -> dict[str, Fitted]:
    """Each of `task.references` with its parameters, by kind.

    A penalty is tuned on validation prompts, for the longer half of the contexts.
    """
    learners = {kind: build(Learner, kind, task=task) for kind in task.references}
    return {kind: (learner, _tuned(learner, task)) for kind, learner in learners.items()}


def _tuned(learner: Learner, task: Task) -> Params:
    candidates = learner.candidates() if isinstance(learner, Estimator) else []
    if not candidates:
        return learner.init(stream(0, "init"))
    entries = {i: (learner, params) for i, params in enumerate(candidates)}
    scores = compare(entries, task, stream(0, "tuning"), _TUNING_PROMPTS)
    means = np.array([values[:, task.points // 2 :].mean() for values in scores.values()])
    return candidates[
        np.argmin(np.nan_to_num(means * (1 if task.lower_is_better else -1), nan=np.inf))
    ]
