"""Scores by context length. Learners given the same key see the same prompts."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from icljax.core import Learner, Prompt, Task, numbered
from icljax.core.shapes import Domain, Index, Key, Outputs, Params, Queries
from icljax.runtime.devices import mesh_for
from icljax.runtime.programs import Program, map_over_devices

Name = TypeVar("Name")
Metric = Callable[[Outputs, Outputs], Float[Array, "N"]]

_ROWS_AT_ONCE = 1024


class Questions(NamedTuple):
    """Row i asks for `truth[i]` after i examples: at `queries[i]`, or else at `prompt.x[i]`."""

    prompt: Prompt
    queries: Queries | None
    truth: Outputs


def prompts_at_once(task: Task, prompts: int) -> int:
    """How many prompts are scored together. It bounds memory however many there are."""
    rows = task.points ** (2 if task.separate_queries else 1)
    return max(1, min(prompts, _ROWS_AT_ONCE // rows))


def ask(task: Task, key: Key) -> Questions:
    """One prompt's questions."""
    prompt, truth, function = task.sample(key)
    if not task.separate_queries:
        return Questions(prompt, None, truth)
    queries = task.sample_queries(jax.random.fold_in(key, 2**28), function, prompt.x)
    return Questions(prompt, queries, task.truth(function, queries))


def answer(learner: Learner, params: Params, questions: Questions) -> Outputs:
    """A learner's prediction for each row. Separate queries take one pass each."""
    prompt, queries, _ = questions
    if queries is None:
        return learner.prequential(params, prompt)
    each = jax.vmap(lambda i, query: learner.predict(params, prompt.first(i), query[None])[0])
    return each(jnp.arange(len(queries)), queries)


def score(learner: Learner, params: Params, task: Task, key: Key) -> Float[Array, "N"]:
    """The task's metric on one prompt, with 0 to N − 1 examples as context."""
    questions = ask(task, key)
    return task.metric(answer(learner, params, questions), questions.truth)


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


@functools.lru_cache(maxsize=128)
def _asker(task: Task, size: int) -> Callable[[Key, Index], Questions]:
    return Program(lambda key, start: jax.vmap(lambda k: ask(task, k))(numbered(key, size, start)))


@functools.lru_cache(maxsize=128)
def _answerer(learner: Learner) -> Callable[..., np.ndarray]:
    def group(i: Index, params: Params, groups: Questions) -> Float[Array, "B N E"]:
        own = jax.tree.map(lambda array: array[i], groups)
        return jax.vmap(lambda questions: answer(learner, params, questions))(own)

    return map_over_devices(group, mesh_for(learner))


@functools.lru_cache(maxsize=128)
def _marker(metric: Metric) -> Callable[[Any, Any], Array]:
    return Program(jax.vmap(metric))


def _batches(
    learners: Mapping[Name, tuple[Learner, Params]], task: Task, key: Key, prompts: int
) -> Iterator[tuple[np.ndarray, dict[Name, np.ndarray]]]:
    """The truth and each learner's answers, for batches that together hold `prompts` or more.

    Sampling and predicting are compiled apart, so a new task does not compile a learner again.
    """
    groups = jax.device_count()
    size = prompts_at_once(task, -(-prompts // groups))
    placed = {name: jax.device_put(params) for name, (_, params) in learners.items()}
    for start in range(0, prompts, groups * size):
        questions = jax.device_get(_asker(task, groups * size)(key, start))
        grouped = jax.tree.map(lambda a: a.reshape(groups, size, *a.shape[1:]), questions)
        answers = {
            name: np.concatenate(_answerer(learner)(groups, placed[name], grouped))
            for name, (learner, _) in learners.items()
        }
        yield questions.truth, answers


def compare(
    learners: Mapping[Name, tuple[Learner, Params]],
    task: Task,
    key: Key,
    prompts: int,
    metric: Metric | None = None,
) -> dict[Name, Float[np.ndarray, "prompts N"]]:
    """Scores `(learner, params)` pairs on the same fresh prompts; by default, by the metric."""
    mark = _marker(metric or task.metric)
    scores = [
        {name: np.asarray(mark(own, truth)) for name, own in answers.items()}
        for truth, answers in _batches(learners, task, key, prompts)
    ]
    return {name: np.concatenate([each[name] for each in scores])[:prompts] for name in learners}


def predictions(
    learners: Mapping[str, tuple[Learner, Params]], task: Task, key: Key, prompts: int
) -> dict[str, Float[np.ndarray, "prompts N E"]]:
    """The answers that `compare` scores, and the "truth"."""
    found = [
        answers | {"truth": truth} for truth, answers in _batches(learners, task, key, prompts)
    ]
    return {name: np.concatenate([each[name] for each in found])[:prompts] for name in found[0]}


def curves(
    learner: Learner, params: Params, key: Key, prompts: int, task: Task | None = None
) -> Float[np.ndarray, "prompts N"]:
    """`score` on each of `prompts` fresh prompts from `task`; by default, the learner's own."""
    return compare({0: (learner, params)}, task or learner.task, key, prompts)[0]
