"""A quick estimate of the arithmetic of training, and of its time on this machine."""

import functools
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from icljax.core import Learner
from icljax.core.task import blank_prompt
from icljax.learners.sizing import weight_shapes
from icljax.runtime.edits import cached_until_edited
from icljax.training.objectives import Objective
from icljax.training.operations import operations
from icljax.training.settings import Train

SECONDS_TO_COMPILE = 8.0  # Typical of one training program.
_MIN_SECONDS_PER_STEP = 3e-4  # A tiny model's step is all launches and bookkeeping.


class Work(NamedTuple):
    """Operations in matrix products, and outside them, over some steps of an optimizer."""

    products: float
    others: float
    steps: float = 0

    def times(self, count: float) -> "Work":
        """The same work, `count` times."""
        return Work(*(count * part for part in self))


@cached_until_edited
def work_of(learner: Learner) -> Work:
    """A forward-and-backward pass over one prompt, taken to be three forward passes."""
    task = learner.task

    def loss(params: object) -> Array:
        return learner.loss(params, blank_prompt(task, task.points), jax.random.key(0))

    return Work(*operations(jax.make_jaxpr(loss)(weight_shapes(learner)).jaxpr)).times(3)


def step_work(learner: Learner, objective: Objective, train: Train) -> Work:
    """One step on prompts of the final size. It leaves out the sampling."""
    products, others, _ = work_of(learner).times(train.batch_size * objective.cost)
    weights = jax.tree.leaves(weight_shapes(learner))
    if train.optimizer == "muon":  # Five Newton–Schulz steps, of three products each.
        products += sum(30 * min(w.shape) * w.size for w in weights if w.ndim == 2)
    return Work(products, others + 12 * sum(w.size for w in weights), 1)


def _rate(function: Callable[[Array], Array], shape: tuple[int, int], count: float) -> float:
    """Operations a second, at the best of a few calls."""
    compiled, x, seconds = jax.jit(function), jnp.ones(shape), []
    for _ in range(6):
        began = time.perf_counter()
        compiled(x).block_until_ready()
        seconds.append(time.perf_counter() - began)
    return count / min(seconds)


@functools.cache
def _seconds_per_operation() -> tuple[float, float]:
    """In a matrix product and outside one, from the machine's rate on one large product.

    The shares of that rate were fitted to the step times of the shipped presets on a CPU.
    """
    on_cpu = jax.default_backend() == "cpu"
    side = 1024 if on_cpu else 4096
    rate = _rate(lambda x: x @ x, (side, side), 2 * side**3)
    rate *= 1 if on_cpu else jax.local_device_count()
    return 1 / (0.9 * rate), 1 / (0.04 * rate)


def seconds_for(work: Sequence[Work]) -> float:
    """About how long this machine takes, with all its devices at work."""
    if not any(own.products or own.others for own in work):
        return 0.0
    product, other = _seconds_per_operation()
    return sum(
        max(own.products * product + own.others * other, own.steps * _MIN_SECONDS_PER_STEP)
        for own in work
    )
