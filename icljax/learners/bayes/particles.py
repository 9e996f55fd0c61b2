"""The posterior over a task's class vectors, by resample-move: Gilks and Berzuini 2001."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from icljax.core import Prompt
from icljax.core.shapes import Inputs, Key, Outputs, Queries, Scalar
from icljax.tasks.classification.synthetic import LinearScores

Particles = Float[Array, "C D P"]

# The chance of a label that no particle gives, in units of one particle.
_UNSEEN = 0.01


class _Cloud(NamedTuple):
    particles: Particles
    kept: Bool[Array, "N"]
    log_evidence: Scalar


def _votes(task: LinearScores, particles: Particles, x: Queries) -> Float[Array, "Q C"]:
    """How many particles give each class."""
    normals, offsets = jax.vmap(task.planes, -1, -1)(particles)
    scores = jnp.einsum("qd,cdp->cqp", x, normals, precision="highest") + offsets[:, None]
    return (scores == functools.reduce(jnp.maximum, scores)).sum(axis=-1, dtype=float).T


def _constraints(x: Inputs, y: Outputs) -> Float[Array, "N C C*(D+1)"]:
    """Row (i, c), times a particle's planes, is how far class c beats the label of example i."""
    rivals = jnp.eye(y.shape[1]) - y[:, None]
    lifted = jnp.pad(x, ((0, 0), (0, 1)), constant_values=1)
    return (rivals[..., None] * lifted[:, None, None]).reshape(*y.shape, -1)


def _fit(task: LinearScores, particles: Particles, constraints: Array) -> Bool[Array, "P"]:
    """Which particles give every label. One matrix product is far faster than comparing scores."""
    normals, offsets = jax.vmap(task.planes, -1, -1)(particles)
    planes = jnp.concatenate([normals, offsets[:, None]], axis=1).reshape(-1, offsets.shape[1])
    rows = constraints.reshape(-1, len(planes))
    return jnp.dot(planes.T, rows.T, precision="highest").max(axis=1) <= 0


def _propose(key: Key, particles: Particles) -> tuple[Particles, Bool[Array, "P"]]:
    """A Metropolis step under the prior, along the gap between two other particles.

    That gap has the shape of the posterior, however thin: ter Braak 2006.
    """
    count = particles.shape[-1]
    pair_key, size_key, jitter_key, accept_key = jax.random.split(key, 4)
    first, second = jax.random.randint(pair_key, (2,), 1, count)
    gap = jnp.roll(particles, first, axis=-1) - jnp.roll(particles, second, axis=-1)
    size = 0.1 ** jax.random.uniform(size_key, (count,))
    moved = particles + size * (gap + 0.05 * jax.random.normal(jitter_key, particles.shape))
    change = (particles**2 - moved**2).reshape(-1, count)
    log_ratio = jnp.dot(jnp.full(len(change), 0.5), change, precision="highest")
    return moved, jnp.log(jax.random.uniform(accept_key, (count,))) < log_ratio


def posterior(
    task: LinearScores, prompt: Prompt, x_query: Queries, count: int, moves: int
) -> tuple[Scalar, Float[Array, "Q C"]]:
    """log p(labels | inputs), and each class's probability at each query.

    Each example in turn kills the particles that mislabel it. Copies of the rest take their
    places, and all move among the functions that fit so far. An example that no particle fits is
    set aside. The random numbers are fixed, so this is a function of the prompt.

    The pass does not depend on `prompt.n`, so under `vmap` all context sizes share it.
    """
    x, y, n = prompt
    constraints = _constraints(x, y)
    start_key, move_key = jax.random.split(jax.random.key(0))

    def absorb(cloud: _Cloud, i: Array) -> tuple[_Cloud, _Cloud]:
        fits = _fit(task, cloud.particles, constraints[i])
        alive = fits.sum()
        kept = cloud.kept.at[i].set(alive > 0)
        survivors = jnp.nonzero(fits | (alive == 0), size=count)[0]
        copies = survivors[jnp.arange(count) % jnp.where(alive, alive, count)]
        binding = jnp.where(kept[:, None, None], constraints, 0)

        def move(particles: Particles, key: Key) -> tuple[Particles, None]:
            moved, accept = _propose(key, particles)
            return jnp.where(accept & _fit(task, moved, binding), moved, particles), None

        keys = jax.random.split(jax.random.fold_in(move_key, i), moves)
        chance = jnp.maximum(alive, _UNSEEN) / count
        moved = jax.lax.scan(move, cloud.particles[..., copies], keys)[0]
        return _Cloud(moved, kept, cloud.log_evidence + jnp.log(chance)), cloud

    prior = jax.random.normal(start_key, (task.classes, task.dim, count))
    empty = _Cloud(prior, jnp.zeros(len(x), bool), jnp.zeros(()))
    last, earlier = jax.lax.scan(absorb, empty, jnp.arange(len(x)))
    cloud = jax.tree.map(lambda a, b: jnp.concatenate([a, b[None]])[n], earlier, last)
    votes = _votes(task, cloud.particles, x_query) + _UNSEEN
    return cloud.log_evidence, votes / votes.sum(axis=-1, keepdims=True)
