"""A quick estimate of the arithmetic of training, and of its time on this machine."""

import functools
import timeit
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from icljax.core import Learner
from icljax.core.task import blank_prompt
from icljax.learners.sizing import weight_shapes
from icljax.runtime.edits import cached_until_edited
from icljax.training.costs import draw_cost, operations
from icljax.training.objectives import Objective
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
    products, others, _ = work_of(learner).times(train.batch_size * draw_cost(objective).passes)
    weights = jax.tree.leaves(weight_shapes(learner))
    if train.optimizer == "muon":  # Five Newton–Schulz steps, of three products each.
        products += sum(30 * min(w.shape) * w.size for w in weights if w.ndim == 2)
    return Work(products, others + 12 * sum(w.size for w in weights), 1)


@functools.cache
def _seconds_per_operation() -> tuple[float, float]:
    """In a matrix product and outside one, from the machine's rate on one large product.

    The shares of that rate were fitted to the step times of the shipped presets on a CPU.
    """
    on_cpu = jax.default_backend() == "cpu"
    side = 1024 if on_cpu else 4096
    square, x = jax.jit(lambda x: x @ x), jnp.ones((side, side))
    seconds = min(timeit.repeat(lambda: square(x).block_until_ready(), repeat=6, number=1))
    rate = 2 * side**3 / seconds * (1 if on_cpu else jax.local_device_count())
    return 1 / (0.9 * rate), 1 / (0.04 * rate)


def seconds_for(work: Sequence[Work]) -> float:
    """About how long this machine takes, with all its devices at work."""
    if not any(part.products or part.others for part in work):
        return 0.0
    product, other = _seconds_per_operation()
    return sum(
        max(part.products * product + part.others * other, part.steps * _MIN_SECONDS_PER_STEP)
        for part in work
    )
