"""A predictor that pools a few tasks of each unseen domain, with no gradient steps."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Array

from icljax.core import InputError, Task, numbered
from icljax.core.shapes import Params
from icljax.evaluation.conditions import Batch, Questions, UnseenDomain, in_turns
from icljax.evaluation.predictors import BatchAnswers, Predictor, answer
from icljax.learners.classical.pooling import Pooling
from icljax.learners.sizing import skips_optimisation
from icljax.runtime.devices import mesh_for
from icljax.runtime.programs import map_over_devices


@dataclasses.dataclass(frozen=True, eq=False)
class GivenTasks(Predictor):
    """A pooling learner that first sees the very `tasks` tasks that a `FineTuned` one adapts to."""

    learner: Pooling
    params: Params
    tasks: int

    def answer(self, batch: Batch) -> BatchAnswers:
        condition, questions, domains, _ = batch
        if domains is None:
            raise InputError("a pooling predictor needs a domain's tasks. Use `Domains`.")
        brief = skips_optimisation(
            self.learner, condition.count * (self.tasks + condition.prompts_per_unit)
        )
        program = _program(self.learner, condition.task, self.tasks, condition.at_once, brief)
        return program((questions, domains), self.params)


@functools.lru_cache(maxsize=16)
def _program(
    learner: Pooling, task: Task, tasks: int, at_once: int, brief: bool
) -> Callable[..., np.ndarray]:
    def one_domain(asked: tuple[Questions, UnseenDomain], params: Params) -> Array:
        questions, (seen, _, support_key, _) = asked
        support = jax.vmap(task.sample, (0, None))(numbered(support_key, tasks), seen).prompt
        ask = functools.partial(answer, learner, learner.pool(params, support))
        return in_turns(ask, questions, at_once)

    return map_over_devices(one_domain, mesh_for(learner), (learner, task), brief)
