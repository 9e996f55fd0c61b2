"""The selective scan of Gu and Dao 2023, fused: the state never leaves the chip.

One program handles some channels of one prompt, through all of time. The forward pass writes out
the state at the start of each chunk of steps. The backward pass recomputes one chunk's states in
registers, then walks them in reverse. Steps past the end load as delta = 0, which changes nothing.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jaxtyping import Array, Float

from icljax.kernels.blocks import Span, accumulator, launch, load, power_of_two, round_up, store

MOST_STATE_SIZE = 256

Inputs = tuple[Array, ...]  # u, delta, a, b, c
Starts = Float[Array, "batch chunks D N"]


class ScanTiles(NamedTuple):
    """Channels a program, which is a power of two, steps a chunk, and Triton's warps."""

    channels: int
    steps: int
    warps: int = 2


def default_tiles(u: Array, a: Array) -> ScanTiles:
    """About eight state values a thread, so that a chunk's states fit its registers."""
    channels = min(32, power_of_two(len(a)))
    threads = channels * power_of_two(a.shape[1]) // 8
    return ScanTiles(channels, min(16, u.shape[1]), min(max(threads // 32, 1), 16))


class _Program:
    """One program's view of the inputs."""

    def __init__(
        self, sizes: tuple[int, int, int], tiles: ScanTiles, refs: tuple[Any, ...]
    ) -> None:
        self.time, channels, states = sizes
        self.u, self.delta, a, self.b, self.c = refs
        self.steps, self.chunks = tiles.steps, pl.cdiv(self.time, tiles.steps)
        self.channels = Span(0, tiles.channels, channels - pl.program_id(0) * tiles.channels)
        self.states = Span(0, power_of_two(states), states)
        self.dtype = accumulator(self.u.dtype)
        self.a = load(a, self.channels, self.states).astype(self.dtype)

    def times(self, chunk: Array) -> list[Span]:
        """A chunk's steps. They are unrolled, so that their states are registers."""
        steps = [chunk * self.steps + i for i in range(self.steps)]
        return [Span(t, None, self.time - t) for t in steps]

    def column(self, ref: Any, t: Span) -> Float[Array, "channels 1"]:
        return load(ref, t, self.channels).astype(self.dtype)[:, None]

    def row(self, ref: Any, t: Span) -> Float[Array, "1 states"]:
        return load(ref, t, self.states).astype(self.dtype)[None, :]

    def step(self, h: Array, t: Span) -> Float[Array, "channels states"]:
        delta = self.column(self.delta, t)
        return jnp.exp(delta * self.a) * h + delta * self.column(self.u, t) * self.row(self.b, t)


def scan_forward(sizes: tuple[int, int, int], tiles: ScanTiles, *refs: Any) -> None:
    p, (y_ref, starts_ref) = _Program(sizes, tiles, refs[:5]), refs[5:]

    def chunk(index: Array, h: Array) -> Array:
        store(starts_ref, h, Span(index, None, 1), p.channels, p.states)
        for t in p.times(index):
            h = p.step(h, t)
            store(y_ref, jnp.sum(h * p.row(p.c, t), axis=1), t, p.channels)
        return h

    jax.lax.fori_loop(jnp.int32(0), jnp.int32(p.chunks), chunk, jnp.zeros_like(p.a))


def scan_backward(sizes: tuple[int, int, int], tiles: ScanTiles, *refs: Any) -> None:
    p, (starts_ref, d_y_ref) = _Program(sizes, tiles, refs[:5]), refs[5:7]
    d_u_ref, d_delta_ref, d_a_ref, d_b_ref, d_c_ref = refs[7:]

    def chunk(done: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        (d_h, d_a), index = carry, p.chunks - 1 - done
        times, h = p.times(index), [load(starts_ref, Span(index, None, 1), p.channels, p.states)]
        for t in times:
            h.append(p.step(h[-1], t))
        for i, t in reversed(list(enumerate(times))):
            u, delta, d_y = (p.column(ref, t) for ref in (p.u, p.delta, d_y_ref))
            d_h += d_y * p.row(p.c, t)
            d_drive = jnp.sum(d_h * p.row(p.b, t), axis=1, keepdims=True)  # Of delta * u.
            store(d_c_ref, jnp.sum(d_y * h[i + 1], axis=0), t, p.states)
            store(d_b_ref, jnp.sum(d_h * (delta * u), axis=0), t, p.states)
            store(d_u_ref, jnp.sum(d_drive * delta, axis=1), t, p.channels)
            d_h *= jnp.exp(delta * p.a)
            d_exponent = d_h * h[i]  # Of delta * a.
            d_delta = jnp.sum(d_drive * u, axis=1) + jnp.sum(d_exponent * p.a, axis=1)
            store(d_delta_ref, d_delta, t, p.channels)
            d_a += d_exponent * delta
        return d_h, d_a

    zeros = jnp.zeros_like(p.a)
    _, d_a = jax.lax.fori_loop(jnp.int32(0), jnp.int32(p.chunks), chunk, (zeros, zeros))
    store(d_a_ref, d_a, p.channels, p.states)


class Kernels(NamedTuple):
    """The forward and backward passes, for one tiling."""

    tiles: ScanTiles
    interpret: bool

    def forward(self, inputs: Inputs, fixed: None) -> tuple[Array, Starts]:
        """y, and the state at the start of each chunk."""
        u, _, a, _, _ = inputs
        specs, (batch, time, _) = self._specs(u, a), u.shape
        starts = (batch, pl.cdiv(time, self.tiles.steps), *a.shape)
        results = [(u.shape, u.dtype, specs["D"]), (starts, accumulator(u.dtype), specs["starts"])]
        y, saved = self._run(scan_forward, inputs, [], results)
        return y, saved

    def backward(self, inputs: Inputs, fixed: None, starts: Starts, d_y: Array) -> Inputs:
        """The cotangents of the inputs.

        Sums across programs are left to XLA: atomic additions would not repeat bit for bit.
        """
        u, delta, a, b, c = inputs
        specs, (batch, time, channels) = self._specs(u, a), u.shape
        parts = (batch, pl.cdiv(channels, self.tiles.channels), time, a.shape[1])
        results = [
            (u.shape, u.dtype, specs["D"]),
            (u.shape, delta.dtype, specs["D"]),
            ((batch, *a.shape), starts.dtype, specs["a by prompt"]),
            *[(parts, starts.dtype, specs["N by program"])] * 2,
        ]
        more = [(starts, specs["starts"]), (d_y, specs["D"])]
        d_u, d_delta, d_a, d_b, d_c = self._run(scan_backward, inputs, more, results)
        sums = (d_a.sum(0).astype(a.dtype), d_b.sum(1).astype(b.dtype), d_c.sum(1).astype(c.dtype))
        return d_u, d_delta, *sums

    def _specs(self, u: Array, a: Array) -> dict[str, pl.BlockSpec]:
        width, steps, _ = self.tiles
        time, states = round_up(u.shape[1], steps), power_of_two(a.shape[1])
        return {
            "D": pl.BlockSpec((None, time, width), lambda d, b: (b, 0, d)),
            "N": pl.BlockSpec((None, time, states), lambda d, b: (b, 0, 0)),
            "a": pl.BlockSpec((width, states), lambda d, b: (d, 0)),
            "starts": pl.BlockSpec((None, time // steps, width, states), lambda d, b: (b, 0, d, 0)),
            "a by prompt": pl.BlockSpec((None, width, states), lambda d, b: (b, d, 0)),
            "N by program": pl.BlockSpec((None, None, time, states), lambda d, b: (b, d, 0, 0)),
        }

    def _run(self, kernel: Any, inputs: Inputs, more: list[Any], results: list[Any]) -> Inputs:
        u, _, a, _, _ = inputs
        specs, (batch, time, channels) = self._specs(u, a), u.shape
        return launch(
            kernel,
            ((time, channels, a.shape[1]), self.tiles),
            (pl.cdiv(channels, self.tiles.channels), batch),
            [*zip(inputs, (specs[name] for name in "DDaNN"), strict=True), *more],
            results,
            warps=self.tiles.warps,
            stages=1,
            interpret=self.interpret,
        )
