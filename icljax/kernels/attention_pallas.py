"""Fused attention: the tiled online softmax of Dao et al. 2022, forward and backward.

One program handles one tile of queries, or of keys, for one head of one prompt. The backward pass
is two kernels, so it needs no atomic additions and repeats bit for bit.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jaxtyping import Array, Float, Int

from icljax.kernels.attention_xla import Heads, visible
from icljax.kernels.blocks import Span, accumulator, launch, load, power_of_two, round_up, store

MOST_HEAD_SIZE = 128
_LEAST_TILE = 16  # Of a Triton matrix product.
_NO_SCORE = -1e30  # Finite, so that a row with nothing visible yet gives no NaN.

Context = Int[Array, "batch"] | None
Saved = tuple[Heads, Float[Array, "batch heads time"]]


class AttentionTiles(NamedTuple):
    """Tile sizes, which are powers of two from 16 up, and Triton's warps and pipeline stages."""

    queries: int
    keys: int
    warps: int = 4
    stages: int = 2


def default_tiles(q: Heads) -> AttentionTiles:
    """Tiles that fit an L4's shared memory, and overhang a short prompt by little."""
    _, time, _, size = q.shape
    wide = power_of_two(size) * q.dtype.itemsize > 256
    side = 32 if wide or time <= 96 else 64
    side = min(side, power_of_two(time, _LEAST_TILE))
    return AttentionTiles(side, side, warps=4 if wide or side > 32 else 2)


class _Layout(NamedTuple):
    """The static facts of one call."""

    time: int
    size: int
    causal: bool
    has_context: bool
    tiles: AttentionTiles

    @property
    def scale(self) -> float:
        return self.size**-0.5

    def rows(self, tile: Array, height: int) -> Span:
        return Span(tile * height, height, self.time - tile * height)

    @property
    def features(self) -> Span:
        return Span(0, power_of_two(self.size, _LEAST_TILE), self.size)

    def scores(
        self, q: Array, k: Array, rows: Span, columns: Span, n: Array
    ) -> tuple[Array, Array]:
        """A tile of scores, in base-2 units since exp2 is one instruction, and which count."""
        scores = _dot(q, k, 1, 1) * (self.scale * math.log2(math.e))
        query = rows.start + jax.lax.broadcasted_iota(jnp.int32, scores.shape, 0)
        key = columns.start + jax.lax.broadcasted_iota(jnp.int32, scores.shape, 1)
        seen = key < self.time
        if self.causal or self.has_context:
            seen &= visible(query, key, self.causal, n)
        return jnp.where(seen, scores, _NO_SCORE), seen

    def over_keys(self, tile: Array, n: Array, body: Callable[[Span, Any], Any], carry: Any) -> Any:
        """Folds `body` over just the key tiles that a tile of queries can see."""
        height, width = self.tiles[:2]
        end = _tiles(jnp.minimum((tile + 1) * height, self.time), width)
        shared = end if self.causal else _tiles(n, width)
        # After the context's tiles come those on the diagonal, where queries see themselves.
        own = jnp.maximum(shared, _whole_tiles(tile * height, width))

        def step(i: Array, carry: Any) -> Any:
            return body(self.rows(jnp.where(i < shared, i, i - shared + own), width), carry)

        return jax.lax.fori_loop(jnp.int32(0), shared + jnp.maximum(end - own, 0), step, carry)

    def over_queries(
        self, tile: Array, n: Array, body: Callable[[Span, Any], Any], carry: Any
    ) -> Any:
        """Folds `body` over just the query tiles that can see a tile of keys."""
        height, width = self.tiles[:2]
        first, end = _whole_tiles(tile * width, height), _tiles(jnp.int32(self.time), height)
        if not self.causal:
            own_end = _tiles(jnp.minimum((tile + 1) * width, self.time), height)
            in_context = tile * width < n
            first, end = jnp.where(in_context, 0, first), jnp.where(in_context, end, own_end)
        return jax.lax.fori_loop(first, end, lambda i, c: body(self.rows(i, height), c), carry)


def _whole_tiles(count: Array, side: int) -> Array:
    return jax.lax.div(count, jnp.int32(side))


def _tiles(count: Array, side: int) -> Array:
    return _whole_tiles(count + (side - 1), side)


def _dot(a: Array, b: Array, a_axis: int, b_axis: int) -> Array:
    axes = (((a_axis,), (b_axis,)), ((), ()))
    return jax.lax.dot_general(
        a.astype(b.dtype), b, axes, preferred_element_type=accumulator(b.dtype)
    )


def attention_forward(
    at: _Layout, q_ref: Any, k_ref: Any, v_ref: Any, n_ref: Any, *outputs: Any
) -> None:
    tile, n = pl.program_id(0), n_ref[...]
    rows = at.rows(tile, at.tiles.queries)
    q = load(q_ref, rows, at.features)

    def absorb(columns: Span, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        peak, total, mixed = carry
        scores, seen = at.scores(q, load(k_ref, columns, at.features), rows, columns, n)
        new_peak = jnp.maximum(peak, scores.max(axis=1))
        weights = jnp.where(seen, jnp.exp2(scores - new_peak[:, None]), 0)
        fade = jnp.exp2(peak - new_peak)
        mixed = mixed * fade[:, None] + _dot(weights, load(v_ref, columns, at.features), 1, 0)
        return new_peak, total * fade + weights.sum(axis=1), mixed

    zeros = jnp.zeros(len(q), accumulator(q.dtype))
    empty = (zeros + _NO_SCORE, zeros, jnp.zeros(q.shape, zeros.dtype))
    peak, total, mixed = at.over_keys(tile, n, absorb, empty)
    total = jnp.maximum(total, 1)  # Already so, except in overhanging rows.
    store(outputs[0], mixed / total[:, None], rows, at.features)
    store(outputs[1], peak + jnp.log2(total), rows)


def _score_gradients(
    at: _Layout, rows: Span, columns: Span, n: Array, queries: tuple[Array, ...], k: Array, v: Array
) -> tuple[Array, Array]:
    """A tile of the attention weights, recomputed, and the cotangent of q kᵀ there."""
    q, d_out, log_total, d_mean = queries
    weights = jnp.exp2(at.scores(q, k, rows, columns, n)[0] - log_total[:, None])
    return weights, weights * (_dot(d_out, v, 1, 1) - d_mean[:, None]) * at.scale


def _load_queries(at: _Layout, rows: Span, refs: tuple[Any, ...]) -> tuple[Array, ...]:
    q, d_out, log_total, d_mean = refs
    wide = (load(q, rows, at.features), load(d_out, rows, at.features))
    return *wide, load(log_total, rows), load(d_mean, rows)


def attention_backward_queries(at: _Layout, k_ref: Any, v_ref: Any, n_ref: Any, *refs: Any) -> None:
    tile, n = pl.program_id(0), n_ref[...]
    rows = at.rows(tile, at.tiles.queries)
    queries = _load_queries(at, rows, refs[:4])

    def add(columns: Span, d_q: Array) -> Array:
        k, v = load(k_ref, columns, at.features), load(v_ref, columns, at.features)
        return d_q + _dot(_score_gradients(at, rows, columns, n, queries, k, v)[1], k, 1, 0)

    zeros = jnp.zeros(queries[0].shape, accumulator(k_ref.dtype))
    store(refs[4], at.over_keys(tile, n, add, zeros), rows, at.features)


def attention_backward_keys(at: _Layout, k_ref: Any, v_ref: Any, n_ref: Any, *refs: Any) -> None:
    tile, n = pl.program_id(0), n_ref[...]
    columns = at.rows(tile, at.tiles.keys)
    k, v = load(k_ref, columns, at.features), load(v_ref, columns, at.features)

    def add(rows: Span, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        # Overhanging rows load as zeros, so they add nothing.
        queries = _load_queries(at, rows, refs[:4])
        weights, d_scores = _score_gradients(at, rows, columns, n, queries, k, v)
        return sums[0] + _dot(d_scores.T, queries[0], 1, 0), sums[1] + _dot(
            weights.T, queries[1], 1, 0
        )

    zeros = jnp.zeros(k.shape, accumulator(k.dtype))
    d_k, d_v = at.over_queries(tile, n, add, (zeros, zeros))
    store(refs[4], d_k, columns, at.features)
    store(refs[5], d_v, columns, at.features)


class Kernels(NamedTuple):
    """The forward and backward passes, for one mask and one tiling."""

    causal: bool
    tiles: AttentionTiles
    interpret: bool

    def forward(self, inputs: tuple[Heads, ...], context: Context) -> tuple[Heads, Saved]:
        """The output, and for `backward` also each row's log-sum of weights."""
        q, _, _ = inputs
        batch, time, heads, _ = q.shape
        results = [(q.shape, q.dtype), ((batch, heads, time), accumulator(q.dtype))]
        arrays = [*inputs, _lengths(q, context)]
        out, log_total = self._run(attention_forward, self.tiles.queries, context, arrays, results)
        return out, (out, log_total)

    def backward(
        self, inputs: tuple[Heads, ...], context: Context, saved: Saved, d_out: Heads
    ) -> tuple[Heads, ...]:
        """The cotangents of q, k and v."""
        (q, k, v), (out, log_total) = inputs, saved
        d_mean = jnp.sum(out.astype(log_total.dtype) * d_out, axis=-1).swapaxes(1, 2)
        arrays, like = [k, v, _lengths(q, context), q, d_out, log_total, d_mean], (q.shape, q.dtype)
        d_q = self._run(attention_backward_queries, self.tiles.queries, context, arrays, [like])
        return d_q + self._run(
            attention_backward_keys, self.tiles.keys, context, arrays, [like, like]
        )

    def _run(
        self, kernel: Any, side: int, context: Context, arrays: list[Array], results: list[Any]
    ) -> tuple[Array, ...]:
        batch, time, heads, size = arrays[0].shape
        at = _Layout(time, size, self.causal, context is not None, self.tiles)
        length = round_up(time, max(self.tiles[:2]))
        # By an array's rank. Each program is given one whole head, and reads the tiles it needs.
        specs = {
            4: pl.BlockSpec((None, length, None, at.features.size), lambda _, b, h: (b, 0, h, 0)),
            3: pl.BlockSpec((None, None, length), lambda _, b, h: (b, h, 0)),
            1: pl.BlockSpec((None,), lambda _, b, h: (b,)),
        }
        return launch(
            kernel,
            (at,),
            (pl.cdiv(time, side), batch, heads),
            [(array, specs[array.ndim]) for array in arrays],
            [(shape, dtype, specs[len(shape)]) for shape, dtype in results],
            warps=self.tiles.warps,
            stages=self.tiles.stages,
            interpret=self.interpret,
        )


def _lengths(q: Heads, context: Context) -> Int[Array, "batch"]:
    batch, time, _, _ = q.shape
    lengths = jnp.full(batch, time) if context is None else jnp.clip(context, 0, time)
    return lengths.astype(jnp.int32)
