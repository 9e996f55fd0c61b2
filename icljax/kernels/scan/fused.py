"""The selective scan of Gu and Dao 2023, fused: the state never leaves the chip.

One program handles some channels of one prompt, through all of time. The forward pass writes out
the state at the start of each chunk of steps. The backward pass recomputes one chunk's states in
registers, then walks them in reverse. Steps past the end load as delta = 0, which changes nothing.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from icljax.kernels.arrays import accumulator, blocks_in, power_of_two, round_up
from icljax.kernels.backends.form import Block, Form, Kernel, Span
from icljax.kernels.scan.tiles import ScanTiles

Inputs = tuple[Array, ...]  # u, delta, a, b, c
Starts = Float[Array, "batch chunks D N"]


class _Program:
    """One program's view of the inputs."""

    def __init__(self, call: "Kernels", refs: tuple[Any, ...]) -> None:
        self.form, self.time, channels, states, tiles = call
        self.u, self.delta, a, self.b, self.c = refs
        self.steps, self.chunks = tiles.steps, blocks_in(self.time, tiles.steps)
        self.channels = Span(0, tiles.channels, channels - self.form.tile_index() * tiles.channels)
        self.states = Span(0, power_of_two(states, self.form.min_columns), states)
        self.dtype = accumulator(self.u.dtype)
        self.a = self.form.load(a, self.channels, self.states).astype(self.dtype)

    def times(self, chunk: Array) -> list[Span]:
        """A chunk's steps. They are unrolled, so that their states are registers."""
        steps = [chunk * self.steps + i for i in range(self.steps)]
        return [Span(t, None, self.time - t) for t in steps]

    def by_channel(self, ref: Any, t: Span) -> Float[Array, "channels"]:
        return self.form.load(ref, t, self.channels).astype(self.dtype)

    def column(self, vector: Float[Array, "channels"]) -> Float[Array, "channels #states"]:
        return self.form.column(vector, self.a.shape)

    def row(self, ref: Any, t: Span) -> Float[Array, "#channels states"]:
        vector = self.form.load(ref, t, self.states, along=1).astype(self.dtype)
        return self.form.row(vector, self.a.shape)

    def step(self, h: Array, t: Span) -> Float[Array, "channels states"]:
        delta = self.column(self.by_channel(self.delta, t))
        kept = jnp.exp(delta * self.a) * h
        return kept + delta * self.column(self.by_channel(self.u, t)) * self.row(self.b, t)


def scan_forward(call: "Kernels", *refs: Any) -> None:
    form, p, (y_ref, starts_ref) = call.form, _Program(call, refs[:5]), refs[5:]

    def chunk(index: Array, h: Array) -> Array:
        form.store(starts_ref, h, Span(index, None, 1), p.channels, p.states)
        for t in p.times(index):
            h = p.step(h, t)
            form.store(y_ref, jnp.sum(h * p.row(p.c, t), axis=1), t, p.channels)
        return h

    jax.lax.fori_loop(jnp.int32(0), jnp.int32(p.chunks), chunk, form.zeros(p.a.shape, p.dtype))


def scan_backward(call: "Kernels", *refs: Any) -> None:
    form, p, (starts_ref, d_y_ref) = call.form, _Program(call, refs[:5]), refs[5:7]
    d_u_ref, d_delta_ref, d_a_ref, d_b_ref, d_c_ref = refs[7:]

    def chunk(done: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        (d_h, d_a), index = carry, p.chunks - 1 - done
        times = p.times(index)
        h = [form.load(starts_ref, Span(index, None, 1), p.channels, p.states)]
        for t in times:
            h.append(p.step(h[-1], t))
        for i, t in reversed(list(enumerate(times))):
            u, delta, d_y = (p.by_channel(ref, t) for ref in (p.u, p.delta, d_y_ref))
            u_column, delta_column, d_y = map(p.column, (u, delta, d_y))
            d_h += d_y * p.row(p.c, t)
            d_drive = jnp.sum(d_h * p.row(p.b, t), axis=1)  # Of delta * u.
            form.store(d_c_ref, jnp.sum(d_y * h[i + 1], axis=0), t, p.states)
            form.store(d_b_ref, jnp.sum(d_h * (delta_column * u_column), axis=0), t, p.states)
            form.store(d_u_ref, d_drive * delta, t, p.channels)
            d_h *= jnp.exp(delta_column * p.a)
            d_exponent = d_h * h[i]  # Of delta * a.
            form.store(d_delta_ref, d_drive * u + jnp.sum(d_exponent * p.a, axis=1), t, p.channels)
            d_a += d_exponent * delta_column
        return d_h, d_a

    zeros = form.zeros(p.a.shape, p.dtype)
    _, d_a = jax.lax.fori_loop(jnp.int32(0), jnp.int32(p.chunks), chunk, (zeros, zeros))
    form.store(d_a_ref, d_a, p.channels, p.states)


class Kernels(NamedTuple):
    """The forward and backward passes, for one form, one size of input and one tiling."""

    form: Form
    time: int
    channels: int
    states: int
    tiles: ScanTiles

    def forward(self, inputs: Inputs, fixed: None) -> tuple[Array, Starts]:
        """y, and the state at the start of each chunk."""
        u, _, a, _, _ = inputs
        starts = (len(u), blocks_in(self.time, self.tiles.steps), *a.shape)
        results = [(u.shape, u.dtype, "D"), (starts, accumulator(u.dtype), "starts")]
        y, saved = self._run(scan_forward, inputs, results)
        return y, saved

    def backward(self, inputs: Inputs, fixed: None, starts: Starts, d_y: Array) -> Inputs:
        """The cotangents of the inputs.

        Sums across programs are left to XLA: atomic additions would not repeat bit for bit.
        """
        u, delta, a, b, c = inputs
        parts = (len(u), blocks_in(self.channels, self.tiles.channels), self.time, self.states)
        results = [
            (u.shape, u.dtype, "D"),
            (u.shape, delta.dtype, "D"),
            ((len(u), *a.shape), starts.dtype, "a by prompt"),
            *[(parts, starts.dtype, "N by program")] * 2,
        ]
        d_u, d_delta, d_a, d_b, d_c = self._run(scan_backward, (*inputs, starts, d_y), results)
        sums = (d_a.sum(0).astype(a.dtype), d_b.sum(1).astype(b.dtype), d_c.sum(1).astype(c.dtype))
        return d_u, d_delta, *sums

    def _run(self, body: Any, arrays: Inputs, results: list[Any]) -> Inputs:
        """Launches `body`. Each result is a shape, a dtype and the name of a block."""
        width, steps, warps = self.tiles
        time, states = round_up(self.time, steps), power_of_two(self.states, self.form.min_columns)
        blocks = {
            "D": Block((None, time, width), lambda d, b: (b, 0, d)),
            "N": Block((None, time, states), lambda d, b: (b, 0, 0)),
            "a": Block((width, states), lambda d, b: (d, 0)),
            "starts": Block((None, time // steps, width, states), lambda d, b: (b, 0, d, 0)),
            "a by prompt": Block((None, width, states), lambda d, b: (b, d, 0)),
            "N by program": Block((None, None, time, states), lambda d, b: (b, d, 0, 0)),
        }
        names = ("D", "D", "a", "N", "N", "starts", "D")  # The last two are the backward pass's.
        grid = (blocks_in(self.channels, width), len(arrays[0]))
        return self.form.launch(
            Kernel(functools.partial(body, self), body.__name__, grid, warps),
            [(array, blocks[name]) for array, name in zip(arrays, names, strict=False)],
            [(shape, dtype, blocks[name]) for shape, dtype, name in results],
        )
