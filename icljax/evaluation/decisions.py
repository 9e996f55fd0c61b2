"""What classifiers decide: how often they agree, and where their boundaries lie."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from icljax.core import InputError, Learner, Prompt, Task, kind_of
from icljax.core.shapes import Key, Params, Queries
from icljax.evaluation.conditions import Prompts
from icljax.evaluation.evaluator import score
from icljax.evaluation.metrics import Measure, same_class
from icljax.evaluation.predictors import Fitted
from icljax.runtime.numerics import full_precision
from icljax.runtime.programs import Program
from icljax.tasks.wrappers import resized

TRUTH = "truth"
_QUERIES_AT_ONCE = 256


@dataclasses.dataclass(frozen=True)
class Agreement:
    """How often each two learners pick the same class, given the same examples and queries.

    `TRUTH` is among the `names`. Ties count as broken at random.
    """

    names: tuple[str, ...]
    sizes: tuple[int, ...]
    shares: Float[np.ndarray, "... prompts sizes names names"]

    def between(self, first: str, second: str) -> Float[np.ndarray, "... prompts sizes"]:
        """The share of each prompt's queries on which two learners agree."""
        return self.shares[..., self.names.index(first), self.names.index(second)]

    def accuracy(self, name: str) -> Float[np.ndarray, "... prompts sizes"]:
        """Agreement with the truth."""
        return self.between(name, TRUTH)

    def at(self, sizes: Sequence[int]) -> "Agreement":
        """At some of the context sizes."""
        kept = self.shares[..., [self.sizes.index(n) for n in sizes], :, :]
        return Agreement(self.names, tuple(sizes), kept)


def _require_classes(task: Task) -> None:
    if not task.categorical:
        raise InputError(f"{kind_of(type(task))!r} has no classes. Pass a classification task.")


def agreement(
    learners: Mapping[str, Fitted],
    task: Task,
    key: Key,
    prompts: int,
    sizes: Sequence[int],
    queries: int = 32,
) -> Agreement:
    """Gives `(learner, params)` pairs the first n examples of fresh prompts, for n in `sizes`.

    Each prompt has `queries` more inputs of its own, which are the same at every n.
    """
    condition = Prompts(task=task, count=prompts, sizes=tuple(sizes), queries=queries)
    found = agreement_by_seed(learners, condition, [key])
    return dataclasses.replace(found, shares=found.shares[0])


def agreement_by_seed(
    predictors: Mapping[str, Any], condition: Prompts, keys: Sequence[Key]
) -> Agreement:
    """`agreement` for `score`'s arguments. The shares start with the seeds."""
    _require_classes(condition.task)
    names = (*predictors, TRUTH)
    metrics = {name: Measure(same_class, None if name == TRUTH else name) for name in names}
    scores = score(predictors, condition, keys, metrics)
    rows = [[scores.of(first, metric=second) for second in names] for first in predictors]
    rows.append([*(row[-1] for row in rows), np.ones_like(rows[0][0])])
    return Agreement(names, condition.context_sizes, np.moveaxis(np.array(rows), (0, 1), (-2, -1)))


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
    _require_classes(task)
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
