"""The selective scan in plain JAX.

A sequential scan whose steps are recomputed in the backward pass, on a state laid out as
[batch, N, D] and read by matrix products. `benchmarks/kernels.py` times it against other forms.
"""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from icljax.kernels.blocks import accumulator, round_up

State = Float[Array, "batch N D"]

# Up to this length the backward pass keeps every state; beyond it, about 2 √time of them.
_MOST_STEPS_KEPT = 256


def selective_scan(u: Array, delta: Array, a: Array, b: Array, c: Array) -> Array:
    """See `icljax.kernels.selective_scan`."""
    time, dtype = u.shape[1], accumulator(u.dtype)
    rates = a.T.astype(dtype)

    def step(h: State, now: tuple[Array, ...]) -> tuple[State, Array]:
        u, delta, b, c = now
        drive = jnp.einsum("bn,bd->bnd", b, delta * u, precision="highest")
        h = jnp.exp(delta[:, None] * rates) * h + drive
        return h, jnp.einsum("bnd,bn->bd", h, c, precision="highest")

    def walk(h: State, steps: tuple[Array, ...]) -> tuple[State, Array]:
        return jax.lax.scan(jax.checkpoint(step, prevent_cse=False), h, steps)

    steps = tuple(x.astype(dtype).swapaxes(0, 1) for x in (u, delta, b, c))
    start = jnp.zeros_like(steps[0], shape=(len(u), *rates.shape))
    if time <= _MOST_STEPS_KEPT:
        _, y = walk(start, steps)
    else:
        chunk = math.isqrt(time)
        padding = ((0, round_up(time, chunk) - time), (0, 0), (0, 0))
        chunks = tuple(jnp.pad(x, padding).reshape(-1, chunk, *x.shape[1:]) for x in steps)
        _, y = jax.lax.scan(jax.checkpoint(walk, prevent_cse=False), start, chunks)
        y = y.reshape(-1, *y.shape[2:])[:time]
    return y.swapaxes(0, 1).astype(u.dtype)
