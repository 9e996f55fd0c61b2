"""What classifiers decide: how often they agree, and where their boundaries lie."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from icljax.core import InputError, Learner, Prompt, Task, kind_of, numbered
from icljax.core.shapes import Index, Key, Params, Queries
from icljax.evaluation.baselines import Fitted
from icljax.runtime.devices import mesh_for
from icljax.runtime.numerics import full_precision
from icljax.runtime.programs import Program, map_over_devices
from icljax.tasks.classification import choices
from icljax.tasks.wrappers import resized

TRUTH = "truth"
_PROMPTS_A_DEVICE = 8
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


@functools.lru_cache(maxsize=64)
def _sampler(task: Task, count: int) -> Callable[[Key, Index], tuple[Prompt, Array]]:
    return Program(lambda key, start: jax.vmap(task.sample)(numbered(key, count, start))[:2])


@functools.lru_cache(maxsize=64)
def _chooser(learner: Learner) -> Callable[..., np.ndarray]:
    def one(params: Params, sizes: Array, context: Prompt, queries: Queries) -> Array:
        return jax.vmap(lambda n: learner.predict(params, context.first(n), queries))(sizes)

    def group(i: Index, params: Params, sizes: Array, groups: tuple[Prompt, Array]) -> Array:
        own = jax.tree.map(lambda array: array[i], groups)
        return choices(jax.vmap(one, (None, None, 0, 0))(params, sizes, *own))

    return map_over_devices(group, mesh_for(learner))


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
    _require_classes(task)
    rows, groups = max(*sizes, 1), jax.device_count()
    sample = _sampler(resized(task, points=rows + queries), groups * _PROMPTS_A_DEVICE)
    placed = {name: jax.device_put(params) for name, (_, params) in learners.items()}
    parts = []
    for start in range(0, prompts, groups * _PROMPTS_A_DEVICE):
        (x, y, n), truth = jax.device_get(sample(key, start))
        asked = Prompt(x[:, :rows], y[:, :rows], np.minimum(n, rows)), x[:, rows:]
        asked = jax.tree.map(lambda a: a.reshape(groups, -1, *a.shape[1:]), asked)
        picks = [
            np.concatenate(_chooser(learner)(groups, placed[name], np.array(sizes), asked))
            for name, (learner, _) in learners.items()
        ]
        stacked = np.stack(np.broadcast_arrays(*picks, truth[:, None, rows:]))
        parts.append(np.einsum("apsqc,bpsqc->psab", stacked, stacked, optimize=True) / queries)
    return Agreement((*learners, TRUTH), tuple(sizes), np.concatenate(parts)[:prompts])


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
    sample = Program(resized(task, points=examples + 1).sample)(key)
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
