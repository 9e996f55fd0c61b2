"""The selective scan in plain JAX.

A sequential scan whose steps are recomputed in the backward pass, on a state laid out as
[batch, N, D] and read by matrix products. `benchmarks/kernels.py` times it against other forms.
"""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from icljax.kernels.arrays import accumulator, round_up

State = Float[Array, "N D"]

# Up to this length the backward pass keeps every state; beyond it, about 2 √time of them.
_MAX_STEPS_KEPT = 256


def selective_scan(u: Array, delta: Array, a: Array, b: Array, c: Array) -> Array:
    """See `icljax.kernels.selective_scan`."""
    if len(u) > 1:
        return jax.vmap(_one_sequence, (0, 0, None, 0, 0))(u, delta, a, b, c)
    # Models pass one prompt, under their own `vmap`. On a CPU, a spare axis of length one would
    # make the sums in the backward pass several times slower.
    return _one_sequence(u[0], delta[0], a, b[0], c[0])[None]


def _one_sequence(u: Array, delta: Array, a: Array, b: Array, c: Array) -> Array:
    time, dtype = len(u), accumulator(u.dtype)
    rates = a.T.astype(dtype)

    def step(h: State, now: tuple[Array, ...]) -> tuple[State, Array]:
        u, delta, b, c = now
        h = jnp.exp(delta * rates) * h + jnp.einsum("n,d->nd", b, delta * u, precision="highest")
        return h, jnp.einsum("nd,n->d", h, c, precision="highest")

    def walk(h: State, steps: tuple[Array, ...]) -> tuple[State, Array]:
        return jax.lax.scan(jax.checkpoint(step, prevent_cse=False), h, steps)

    steps = tuple(x.astype(dtype) for x in (u, delta, b, c))
    start = jnp.zeros_like(steps[0], shape=rates.shape)
    if time <= _MAX_STEPS_KEPT:
        return walk(start, steps)[1].astype(u.dtype)
    chunk = math.isqrt(time)
    padding = ((0, round_up(time, chunk) - time), (0, 0))
    chunks = tuple(jnp.pad(x, padding).reshape(-1, chunk, x.shape[1]) for x in steps)
    _, y = jax.lax.scan(jax.checkpoint(walk, prevent_cse=False), start, chunks)
    return y.reshape(-1, y.shape[2])[:time].astype(u.dtype)
