"""Scores by context length. Learners given the same key see the same prompts."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from icljax.core import Learner, Prompt, Task, numbered
from icljax.core.shapes import Domain, Index, Key, Params
from icljax.training.devices import mesh_for, spread

_ROWS_AT_ONCE = 1024


def prompts_at_once(task: Task, prompts: int) -> int:
    """How many prompts are scored together. It bounds memory however many there are."""
    return max(1, min(prompts, _ROWS_AT_ONCE // task.points))


def score(learner: Learner, params: Params, task: Task, key: Key) -> Float[Array, "N"]:
    """The task's metric on one prompt, with 0 to N − 1 examples as context."""
    sample = task.sample(key)
    return task.metric(learner.prequential(params, sample.prompt), sample.truth)


def mean_curve(
    task: Task,
    prequential: Callable[[Prompt], Float[Array, "*learners N E"]],
    key: Key,
    domain: Domain,
    prompts: int,
) -> Float[Array, "*learners N"]:
    """The task's metric, averaged over prompts of one domain. Traceable."""
    calls = -(-prompts // prompts_at_once(task, prompts))
    size = -(-prompts // calls)
    metric = jnp.vectorize(task.metric, signature="(n,e),(n,e)->(n)")

    def one(key: Key, counts: Array) -> Array:
        sample = task.sample(key, domain)
        return jnp.where(counts, metric(prequential(sample.prompt), sample.truth), 0)

    def total(start: Array) -> Array:
        return jax.vmap(one)(numbered(key, size, start), start + jnp.arange(size) < prompts).sum(0)

    return jax.lax.map(total, size * jnp.arange(calls)).sum(axis=0) / prompts


@functools.lru_cache(maxsize=32)
def _program(learner: Learner, task: Task, size: int) -> Callable[..., np.ndarray]:
    def scores(i: Index, params: Params, key: Key) -> Float[Array, "B N"]:
        return jax.vmap(lambda k: score(learner, params, task, k))(numbered(key, size, i * size))

    return spread(scores, mesh_for(learner))


def curves(
    learner: Learner, params: Params, key: Key, prompts: int, task: Task | None = None
) -> Float[np.ndarray, "prompts N"]:
    """`score` on each of `prompts` fresh prompts from `task`; by default, the learner's own."""
    task = task or learner.task
    size, params = prompts_at_once(task, prompts), jax.device_put(params)
    groups = _program(learner, task, size)(-(-prompts // size), params, key)
    return groups.reshape(-1, task.points)[:prompts]
