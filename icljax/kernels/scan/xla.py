"""The selective scan in plain JAX.

A sequential scan on a state laid out as [batch, N, D], with a backward pass that is written out.
`benchmarks/kernels.py` times it against other forms.
"""

import functools
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from icljax.kernels.arrays import accumulator, round_up

State = Float[Array, "N D"]
States = Float[Array, "time N D"]
Steps = tuple[Array, ...]  # delta u, delta, b and c, each with a row for each step.

# Up to this length the backward pass keeps every state; beyond it, about 2 √time of them.
_MAX_STEPS_KEPT = 256
_MAX_ROWS_UNROLLED = 32

_dot = functools.partial(jnp.matmul, precision="highest")


def selective_scan(u: Array, delta: Array, a: Array, b: Array, c: Array) -> Array:
    """See `icljax.kernels.selective_scan`."""
    if len(u) > 1:
        return jax.vmap(_one_sequence, (0, 0, None, 0, 0))(u, delta, a, b, c)
    # Models pass one prompt, under their own `vmap`. On a CPU, a spare axis of length one would
    # make the sums in the backward pass several times slower.
    return _one_sequence(u[0], delta[0], a, b[0], c[0])[None]


def _one_sequence(u: Array, delta: Array, a: Array, b: Array, c: Array) -> Array:
    time, dtype = len(u), accumulator(u.dtype)
    walk = functools.partial(_walk, a.T.astype(dtype))
    steps = tuple(x.astype(dtype) for x in (delta.astype(dtype) * u, delta, b, c))
    start = jnp.zeros_like(steps[0], shape=a.T.shape)
    if time <= _MAX_STEPS_KEPT:
        return walk(start, steps)[1].astype(u.dtype)
    chunk = math.isqrt(time)
    padding = ((0, round_up(time, chunk) - time), (0, 0))
    chunks = tuple(jnp.pad(x, padding).reshape(-1, chunk, x.shape[1]) for x in steps)
    _, y = jax.lax.scan(jax.checkpoint(walk, prevent_cse=False), start, chunks)
    return y.reshape(-1, y.shape[2])[:time].astype(u.dtype)


def _sum_rows(x: Float[Array, "... N D"]) -> Float[Array, "... D"]:
    """XLA fuses a sum of slices with what computes them, where a reduction is a call of its own."""
    if (rows := x.shape[-2]) > _MAX_ROWS_UNROLLED:
        return x.sum(axis=-2)
    return functools.reduce(jnp.add, (part[..., 0, :] for part in jnp.split(x, rows, axis=-2)))


def _forward(rates: State, start: State, steps: Steps) -> tuple[tuple[State, Array], States]:
    def step(h: State, now: Steps) -> tuple[State, State]:
        drive, delta, b = now
        h = jnp.exp(delta * rates) * h + b[:, None] * drive
        return h, h

    end, states = jax.lax.scan(step, start, steps[:3])
    return (end, _sum_rows(states * steps[3][:, :, None])), states


def _backward(
    rates: State, start: State, steps: Steps, states: States, d_end: State, dy: Array
) -> tuple[State, State, Steps]:
    """The cotangents of the arguments of `_walk`, from those of its results."""

    def decay(carry: tuple[State, State], h: State, delta: Array) -> tuple[State, State, Array]:
        """Back through `exp(delta * rates) * h`."""
        dh, d_rates = jnp.exp(delta * rates) * carry[0], carry[1]
        return dh, d_rates + dh * h * delta, _sum_rows(dh * h * rates)

    def step(carry: tuple[State, State], now: Steps) -> tuple[tuple[State, State], Steps]:
        h, next_delta, drive, b, c, dy = now
        dh, d_rates, d_next_delta = decay(carry, h, next_delta)
        dh += c[:, None] * dy
        return (dh, d_rates), (
            _sum_rows(dh * b[:, None]),
            d_next_delta,
            _dot(dh, drive),
            _dot(h, dy),
        )

    drive, delta, b, c = steps
    rows = (states, jnp.pad(delta[1:], ((0, 1), (0, 0))), drive, b, c, dy)
    carry, (d_drive, d_later, db, dc) = jax.lax.scan(
        jax.checkpoint(step, prevent_cse=False), (d_end, jnp.zeros_like(start)), rows, reverse=True
    )
    d_start, d_rates, d_first = decay(carry, start, delta[0])
    return d_rates, d_start, (d_drive, jnp.vstack([d_first, d_later[:-1]]), db, dc)


@jax.custom_jvp
def _walk(rates: State, start: State, steps: Steps) -> tuple[State, Float[Array, "time D"]]:
    """The last state, and the outputs."""
    return _forward(rates, start, steps)[0]


@_walk.defjvp
def _walk_jvp(inputs: tuple, tangents: tuple) -> tuple[tuple[State, Array], tuple]:
    """The transpose of `_backward`. So forward mode works, and reverse mode transposes it back."""
    rates, start, steps = inputs
    outputs, states = _forward(rates, start, steps)
    backward = functools.partial(_backward, rates, start, steps, states)
    return outputs, jax.vjp(backward, *map(jnp.zeros_like, outputs))[1](tuple(tangents))
