"""Where the boundaries of classifiers lie."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from icljax.core import InputError, Learner, Prompt, Task, kind_of
from icljax.core.shapes import Key, Params, Queries
from icljax.evaluation.agreements import TRUTH
from icljax.evaluation.predictors import Fitted
from icljax.runtime.numerics import full_precision
from icljax.runtime.programs import Program
from icljax.tasks.wrappers import resized

_QUERIES_AT_ONCE = 256


class Regions(NamedTuple):
    """The class that each learner picks on a grid, whose rows go up the second coordinate."""

    examples: Float[np.ndarray, "n 2"]
    labels: Int[np.ndarray, "n"]
    extent: tuple[float, float, float, float]
    classes: dict[str, Int[np.ndarray, "side side"]]


@functools.partial(jax.jit, static_argnums=0)
@full_precision
def _classes(learner: Learner, params: Params, prompt: Prompt, queries: Queries) -> Array:
    return learner.predict(params, prompt, queries).argmax(axis=1)


def regions(
    learners: Mapping[str, Fitted], task: Task, key: Key, examples: int, side: int = 64
) -> Regions:
    """Decision regions given one fresh prompt's `examples`, in the plane of two coordinates.

    Any other coordinates stay at the examples' mean.
    """
    if not task.target.categorical:
        raise InputError(f"{kind_of(type(task))!r} has no classes. Pass a classification task.")
    sample = Program(resized(task, points=examples + 1).sample, task)(key)
    x, y = (np.asarray(part)[:examples] for part in sample.prompt[:2])
    shown = np.pad(x, ((0, 0), (0, 1)))[:, :2]
    middle, reach = (shown.max(0) + shown.min(0)) / 2, 0.6 * np.ptp(shown, axis=0).max() + 0.1
    ticks = middle + reach * (2 * np.arange(side)[:, None] + 1 - side) / side
    grid = np.tile(x.mean(axis=0), (side**2, 1))
    grid[:, :2] = np.stack(np.meshgrid(*ticks.T), axis=-1).reshape(-1, 2)[:, : task.dim]
    chunks = np.resize(grid, (-(-len(grid) // _QUERIES_AT_ONCE), _QUERIES_AT_ONCE, task.dim))
    prompt = Prompt(jnp.asarray(x), jnp.asarray(y), jnp.asarray(examples))
    picks = {TRUTH: np.argmax(Program(task.truth)(sample.function, grid), axis=1)} | {
        name: np.concatenate([_classes(*fitted, prompt, chunk) for chunk in chunks])[: side**2]
        for name, fitted in learners.items()
    }
    (left, bottom), (right, top) = (middle - reach).tolist(), (middle + reach).tolist()
    classes = {name: picked.reshape(side, side) for name, picked in picks.items()}
    return Regions(shown, y.argmax(axis=1), (left, right, bottom, top), classes)
