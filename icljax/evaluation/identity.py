"""The identity of a score, by which stored scores are found."""

import functools
from collections.abc import Sequence
from typing import Any

import jax

from icljax.core import InputError, Learner, Task
from icljax.core.shapes import Key, Params
from icljax.core.targets import Metric
from icljax.evaluation.conditions import Condition
from icljax.evaluation.predictors import answer
from icljax.learners.sizing import weight_shapes
from icljax.runtime.edits import cached_until_edited, is_editable, source_hash, user_classes
from icljax.runtime.identity import identify
from icljax.runtime.programs import Program


@cached_until_edited
def require_pure(task: Task) -> None:
    """Raises `InputError` if a user's sampler is another program each time that it is traced."""
    if not user_classes(task):
        return
    first, second = (identify(Program(task.sample, task).trace(jax.random.key(0))) for _ in "12")
    if first != second and not first.calls_back:
        raise InputError(
            f"{user_classes(task)[0].__name__} draws random numbers without its key, as np.random "
            "does, so all prompts would share them. Draw them with jax.random, from the key."
        )


@cached_until_edited
def scoring_identity(learner: Learner, condition: Condition, metrics: Sequence[Metric] = ()) -> str:
    """Of asking a learner the questions of a condition, and marking its answers.

    It is empty if all the code is icljax's own, whose version then identifies it. `metrics` count
    beside the task's own.
    """
    if not is_editable(learner, condition, metrics):
        return ""

    def scores(params: Params, key: Key) -> Any:
        questions, domain = condition.draw(key, 0)
        answers = jax.vmap(functools.partial(answer, learner, params))(questions)
        rows = [array.reshape(-1, array.shape[-1]) for array in (answers, questions.truth)]
        marks = [metric(*rows) for metric in (condition.task.metric, *metrics)]
        return marks, domain, learner.partition(params)[0]

    program = Program(scores, (learner, condition)).trace(weight_shapes(learner), jax.random.key(0))
    found = identify(program)
    return found.digest + source_hash((learner, condition, *metrics)) * found.calls_back
