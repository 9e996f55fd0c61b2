"""Scores by context length. Learners given the same key see the same prompts."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from icljax.core import Learner, Task, numbered
from icljax.core.shapes import Domain, Index, Key, Params

_ROWS_AT_ONCE = 1024


def prompts_at_once(task: Task, prompts: int) -> int:
    """How many prompts are scored together. It bounds memory however many there are."""
    return max(1, min(prompts, _ROWS_AT_ONCE // task.points))


def score(
    learner: Learner, params: Params, task: Task, key: Key, domain: Domain = None
) -> Float[Array, "N"]:
    """The task's metric on one prompt, with 0 to N − 1 examples as context."""
    sample = task.sample(key, domain)
    return task.metric(learner.prequential(params, sample.prompt), sample.truth)


def mean_curve(
    learner: Learner, params: Params, key: Key, domain: Domain, prompts: int
) -> Float[Array, "N"]:
    """The mean of `score` over prompts of one domain of the learner's task. Traceable."""
    size = prompts_at_once(learner.task, prompts)
    calls = -(-prompts // size)
    size = -(-prompts // calls)

    def total(i: Array) -> Float[Array, "N"]:
        keys = numbered(key, size, i * size)
        scores = jax.vmap(lambda k: score(learner, params, learner.task, k, domain))(keys)
        return jnp.sum(scores, axis=0, where=(i * size + jnp.arange(size) < prompts)[:, None])

    return jax.lax.map(total, jnp.arange(calls)).sum(axis=0) / prompts


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _scores(
    learner: Learner, task: Task, size: int, params: Params, key: Key, start: Index
) -> Float[Array, "B N"]:
    return jax.vmap(lambda k: score(learner, params, task, k))(numbered(key, size, start))


def curves(
    learner: Learner, params: Params, key: Key, prompts: int, task: Task | None = None
) -> Float[np.ndarray, "prompts N"]:
    """`score` on each of `prompts` fresh prompts from `task`; by default, the learner's own."""
    task = task or learner.task
    size, params = prompts_at_once(task, prompts), jax.device_put(params)
    starts = range(0, prompts, size)
    parts = [np.asarray(_scores(learner, task, size, params, key, start)) for start in starts]
    return np.concatenate(parts)[:prompts]
