"""Accuracy on few-shot episodes of chosen domains, with and without adapting to them."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from icljax.core import Learner, Prompt, numbered
from icljax.core.shapes import Domain, Index, Key, Params
from icljax.evaluation.domains import DomainScorer
from icljax.runtime.devices import largest_divisor, mesh_for
from icljax.runtime.programs import map_over_devices
from icljax.tasks import Episodes

_EPISODES_AT_ONCE = 8


class Trials(NamedTuple):
    """Trial i cuts domain `domains[i]` in two afresh: one half to adapt on, and one to score."""

    key: Key
    domains: Int[np.ndarray, "trials"]
    by_class: Bool[np.ndarray, ""] | bool = False


def _open(task: Episodes, trials: Trials, i: Index) -> tuple[Domain, Domain, Key, Key, Key]:
    domain_key, *keys = jax.random.split(jax.random.fold_in(trials.key, i), 4)
    domain, by_class = jnp.asarray(trials.domains)[i], jnp.asarray(trials.by_class)
    part = task.sample_domain(domain_key)._replace(domain=domain, by_class=by_class)
    return *task.split_domain(part), keys[0], keys[1], keys[2]


def _accuracy(learner: Learner, params: Params, key: Key, domain: Domain, episodes: int) -> Array:
    task = learner.task
    assert isinstance(task, Episodes)

    def one(key: Key) -> Array:
        (x, y, _), n = task.sample(key, domain).prompt, task.support
        return task.metric(learner.predict(params, Prompt(x[:n], y[:n], n), x[n:]), y[n:]).mean()

    at_once = largest_divisor(episodes, _EPISODES_AT_ONCE)
    return jax.lax.map(one, numbered(key, episodes), batch_size=at_once).mean()


class EpisodeScorer(DomainScorer):
    """Takes `Trials` where `DomainScorer` takes a key, and gives each trial's accuracy."""

    def open(self, key: Trials, i: Index) -> tuple[Domain, Domain, Key, Key, Key]:
        assert isinstance(self.learner.task, Episodes)
        return _open(self.learner.task, key, i)

    def score(self, params: Params, key: Key, domain: Domain) -> Array:
        return _accuracy(self.learner, params, key, domain, self.prompts)


@functools.lru_cache(maxsize=16)
def _program(learner: Learner, episodes: int) -> Callable[..., np.ndarray]:
    def one(i: Index, params: Params, trials: Trials) -> Array:
        assert isinstance(learner.task, Episodes)
        _, unseen, _, query_key, _ = _open(learner.task, trials, i)
        return _accuracy(learner, params, query_key, unseen, episodes)

    return map_over_devices(one, mesh_for(learner))


def accuracies(
    learner: Learner, candidates: Sequence[Params], trials: Trials, episodes: int
) -> Float[np.ndarray, "candidates trials"]:
    """With no adaptation, on the episodes that `EpisodeScorer` scores."""
    program = _program(learner, episodes)
    return np.stack([program(len(trials.domains), params, trials) for params in candidates])
