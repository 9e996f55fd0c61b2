"""Something computed from a model's activations, on each of many fresh prompts."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from icljax.core import InputError, Task, numbered
from icljax.core.shapes import Key, Params
from icljax.evaluation.evaluator import as_predictor
from icljax.evaluation.predictors import Model, require_suited
from icljax.learners.neural.inspection import Inspectable, inspectable
from icljax.runtime.devices import largest_divisor
from icljax.runtime.edits import current_code
from icljax.runtime.limits import require_memory
from icljax.runtime.programs import Program

Reading = Callable[..., Any]

_ROWS_AT_ONCE = 1024


def opened(model: Any) -> tuple[Inspectable, Params]:
    """The learner and weights of what `icljax.train` gave, or of `(learner, params)`."""
    if not isinstance(predictor := as_predictor(model), Model):
        raise InputError("only a trained model, or (learner, params), can be looked into.")
    return inspectable(predictor.learner, predictor.params)


@functools.lru_cache(maxsize=32)
def _program(
    learner: Inspectable, task: Task, read: Reading, prompts: int, *settings: Any
) -> Program:
    def one(params: Params, drawn: tuple[Key, Array]) -> Any:
        key, number = drawn  # Recorded domains take turns.
        sample = task.sample(key, (listed := task.domain_list) and listed.at(number % listed.count))
        prompt = sample.prompt
        if learner.order_invariant:  # A set's last row is its query.
            prompt = prompt.first(task.points - 1)
        return read(learner, sample, learner.activations(params, prompt), *settings)

    def every(params: Params, key: Key) -> Any:
        size = largest_divisor(prompts, _ROWS_AT_ONCE // task.points)
        draws = numbered(key, prompts), jnp.arange(prompts)
        return jax.lax.map(functools.partial(one, params), draws, batch_size=size)

    return Program(every, (learner, task))


def record(
    model: Any, task: Task | None, read: Reading, key: Key, prompts: int, *settings: Any
) -> Any:
    """`read(learner, sample, activations, *settings)` on fresh prompts, stacked by NumPy."""
    learner, params = opened(model)
    learner, params = opened(learner.for_task(task := (task or learner.task).data_part(), params))
    require_suited("the model", learner, task)
    if learner.reads_text and not task.target.vocabulary:
        raise InputError("a language model is looked into on tokens. Use activations on its text.")
    program = _program(learner, task, read, prompts, *settings)
    with current_code(learner, params, task, read, settings):
        results = jax.tree.leaves(program.trace(params, key).out_info)
        require_memory(3 * 4 * sum(part.size for part in results), "keeping activations", "prompts")
        return jax.device_get(program(params, key))
