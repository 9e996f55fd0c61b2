"""Fused attention: the tiled online softmax of Dao et al. 2022, forward and backward.

One program holds one tile of queries, or of keys, for one head of one prompt, and streams tiles of
the other kind past it. Only tiles on the mask's edge pay for a mask. The backward pass is two
kernels, so it needs no atomic additions and repeats bit for bit.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from icljax.core.shapes import Index
from icljax.kernels.arrays import accumulator, blocks_in, power_of_two, round_up
from icljax.kernels.backends.form import Block, Form, Span
from icljax.kernels.softmax_attention.masks import Context, Heads, visible
from icljax.kernels.softmax_attention.tiles import MIN_TILE, AttentionTiles

_NO_SCORE = -1e30  # Finite, so that a row with nothing visible yet gives no NaN.

Mask = Callable[[Array], Array]
Body = Callable[[Span, Mask, Any], Any]
Saved = tuple[Heads, Float[Array, "batch heads time"]]


class _Call(NamedTuple):
    """The static facts of one call."""

    form: Form
    time: int
    size: int
    causal: bool
    has_context: bool
    tiles: AttentionTiles

    @property
    def scale(self) -> float:
        return self.size**-0.5

    @property
    def log2_scale(self) -> float:
        """Scores are kept in base-2 units, since exp2 is one instruction."""
        return self.scale * math.log2(math.e)

    def rows(self, tile: Array, height: int) -> Span:
        return Span(
            tile * height, height, self.time - tile * height if self.time % height else height
        )

    @property
    def features(self) -> Span:
        return Span(0, power_of_two(self.size, MIN_TILE), self.size)

    @property
    def held_queries(self) -> Span:
        """This program's queries. The last come first, as they see the most keys."""
        height = self.tiles.queries
        return self.rows(blocks_in(self.time, height) - 1 - self.form.tile_index(), height)

    def masked(self, scores: Array, queries: Span, keys: Span, n: Array, query_axis: int) -> Array:
        query = queries.start + self.form.iota(scores.shape, query_axis)
        key = keys.start + self.form.iota(scores.shape, 1 - query_axis)
        seen = key < self.time
        if self.causal or self.has_context:
            seen &= visible(query, key, self.causal, n)
        return jnp.where(seen, scores, _NO_SCORE)

    def over_keys(self, queries: Span, n: Array, body: Body, carry: Any) -> Any:
        """Folds `body` over just the key tiles that a tile of queries can see."""
        height, width = self.tiles[:2]
        end = _tiles(jnp.minimum(queries.start + height, self.time), width)
        clear = _whole_tiles(queries.start if self.causal else n, width)
        shared = end if self.causal else _tiles(n, width)
        # After the context's tiles come those on the diagonal, where queries see themselves.
        own = jnp.maximum(shared, _whole_tiles(queries.start, width))

        def inside(i: Array, carry: Any) -> Any:
            return body(Span(i * width, width, width), lambda scores: scores, carry)

        def on_the_edge(i: Array, carry: Any) -> Any:
            keys = self.rows(jnp.where(i < shared, i, i - shared + own), width)
            return body(keys, lambda scores: self.masked(scores, queries, keys, n, 0), carry)

        carry = jax.lax.fori_loop(jnp.int32(0), clear, inside, carry)
        return jax.lax.fori_loop(clear, shared + jnp.maximum(end - own, 0), on_the_edge, carry)

    def over_queries(self, keys: Span, n: Array, body: Body, carry: Any) -> Any:
        """Folds `body` over just the query tiles that can see a tile of keys."""
        height, width = self.tiles[:2]
        first, end = _whole_tiles(keys.start, width), _tiles(jnp.int32(self.time), width)
        clear = _tiles(jnp.minimum(keys.start + height, self.time), width)
        if not self.causal:
            some, every = keys.start < n, keys.start + height <= n
            first, end = jnp.where(some, 0, first), jnp.where(some, end, clear)
            clear = jnp.where(every, 0, end)

        def on_the_edge(i: Array, carry: Any) -> Any:
            queries = self.rows(i, width)
            return body(queries, lambda scores: self.masked(scores, queries, keys, n, 1), carry)

        def inside(i: Array, carry: Any) -> Any:
            return body(self.rows(i, width), lambda scores: scores, carry)

        return jax.lax.fori_loop(
            clear, end, inside, jax.lax.fori_loop(first, clear, on_the_edge, carry)
        )


def _whole_tiles(count: Index, side: int) -> Array:
    return jax.lax.div(count, jnp.int32(side))


def _tiles(count: Array, side: int) -> Array:
    return _whole_tiles(count + (side - 1), side)


def attention_forward(
    at: _Call, q_ref: Any, k_ref: Any, v_ref: Any, n_ref: Any, *outputs: Any
) -> None:
    form, rows, n = at.form, at.held_queries, at.form.load(n_ref)
    q = form.hold(q_ref, rows, at.features)

    def absorb(keys: Span, mask: Mask, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        # A row with nothing visible yet gathers junk, which its first real score fades to zero.
        peak, total, mixed = carry
        k = form.load(k_ref, keys, at.features)
        scores = mask(form.dot(q, k, transpose=True) * at.log2_scale)
        new_peak = jnp.maximum(peak, scores.max(axis=1))
        weights = jnp.exp2(scores - form.column(new_peak, scores.shape))
        fade = jnp.exp2(peak - new_peak)
        mixed *= form.column(fade, mixed.shape)
        mixed = form.dot(weights, form.load(v_ref, keys, at.features), onto=mixed)
        return new_peak, total * fade + weights.sum(axis=1), mixed

    zeros = form.zeros(q.shape[:1], accumulator(q.dtype))
    empty = (zeros + _NO_SCORE, zeros, form.zeros(q.shape, zeros.dtype))
    peak, total, mixed = at.over_keys(rows, n, absorb, empty)
    form.store(outputs[0], mixed / form.column(total, mixed.shape), rows, at.features)
    form.store(outputs[1], peak + jnp.log2(total), rows)


def attention_backward_queries(at: _Call, *refs: Any) -> None:
    q_ref, k_ref, v_ref, n_ref, d_out_ref, log_total_ref, out_ref, d_q_ref, d_mean_ref = refs
    form, rows, n = at.form, at.held_queries, at.form.load(n_ref)
    q, d_out = (form.hold(ref, rows, at.features) for ref in (q_ref, d_out_ref))
    out, d_out_values = (form.load(ref, rows, at.features) for ref in (out_ref, d_out_ref))
    log_total = form.load(log_total_ref, rows)
    # The mean of the weights' cotangents, under those weights.
    d_mean = jnp.sum(out.astype(log_total.dtype) * d_out_values, axis=1)
    form.store(d_mean_ref, d_mean, rows)

    def add(keys: Span, mask: Mask, d_q: Array) -> Array:
        k, v = (form.load(ref, keys, at.features) for ref in (k_ref, v_ref))
        scores = mask(form.dot(q, k, transpose=True) * at.log2_scale)
        weights = jnp.exp2(scores - form.column(log_total, scores.shape))
        d_weights = form.dot(d_out, v, transpose=True)
        return form.dot(weights * (d_weights - form.column(d_mean, scores.shape)), k, onto=d_q)

    d_q = at.over_keys(rows, n, add, form.zeros(q.shape, log_total.dtype))
    form.store(d_q_ref, d_q * at.scale, rows, at.features)


def attention_backward_keys(at: _Call, *refs: Any) -> None:
    """Works on the transposed scores, so that no tile is transposed in registers."""
    q_ref, k_ref, v_ref, n_ref, d_out_ref, log_total_ref, d_mean_ref, d_k_ref, d_v_ref = refs
    form, shape = at.form, at.tiles[:2]
    keys, n = at.rows(form.tile_index(), at.tiles.queries), at.form.load(n_ref)
    k, v = (form.hold(ref, keys, at.features) for ref in (k_ref, v_ref))

    def add(rows: Span, mask: Mask, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        # Overhanging queries load as zeros, so they add nothing.
        q, d_out = (form.load(ref, rows, at.features) for ref in (q_ref, d_out_ref))
        log_total, d_mean = (
            form.row(form.load(ref, rows, along=1), shape) for ref in (log_total_ref, d_mean_ref)
        )
        weights = jnp.exp2(mask(form.dot(k, q, transpose=True) * at.log2_scale) - log_total)
        d_scores = weights * (form.dot(v, d_out, transpose=True) - d_mean)
        return form.dot(d_scores, q, onto=sums[0]), form.dot(weights, d_out, onto=sums[1])

    zeros = form.zeros(k.shape, accumulator(k.dtype))
    d_k, d_v = at.over_queries(keys, n, add, (zeros, zeros))
    form.store(d_k_ref, d_k * at.scale, keys, at.features)
    form.store(d_v_ref, d_v, keys, at.features)


class Kernels(NamedTuple):
    """The forward and backward passes, for one form, one mask and one tiling."""

    form: Form
    causal: bool
    tiles: AttentionTiles

    def forward(self, inputs: tuple[Heads, ...], context: Context) -> tuple[Heads, Saved]:
        """The output, and for `backward` also each row's log-sum of weights."""
        q, _, _ = inputs
        batch, time, heads, _ = q.shape
        results = [(q.shape, q.dtype), ((batch, heads, time), accumulator(q.dtype))]
        arrays = [*inputs, _lengths(q, context)]
        out, log_total = self._run(attention_forward, context, arrays, results)
        return out, (out, log_total)

    def backward(
        self, inputs: tuple[Heads, ...], context: Context, saved: Saved, d_out: Heads
    ) -> tuple[Heads, ...]:
        """The cotangents of q, k and v."""
        out, log_total = saved
        arrays, like = [*inputs, _lengths(out, context), d_out, log_total], (out.shape, out.dtype)
        results = [like, (log_total.shape, log_total.dtype)]
        d_q, d_mean = self._run(attention_backward_queries, context, [*arrays, out], results)
        return d_q, *self._run(attention_backward_keys, context, [*arrays, d_mean], [like, like])

    def _run(
        self, kernel: Any, context: Context, arrays: list[Array], results: list[Any]
    ) -> tuple[Array, ...]:
        batch, time, heads, size = arrays[0].shape
        at = _Call(self.form, time, size, self.causal, context is not None, self.tiles)
        length = round_up(time, max(self.tiles[:2]))
        # By an array's rank. Each program is given one whole head, and reads the tiles it needs.
        blocks = {
            4: Block((None, length, None, at.features.size), lambda _, b, h: (b, 0, h, 0)),
            3: Block((None, None, length), lambda _, b, h: (b, h, 0)),
            1: Block((None,), lambda _, b, h: (b,)),
        }
        return self.form.launch(
            functools.partial(kernel, at),
            kernel.__name__,
            (blocks_in(time, self.tiles.queries), batch, heads),
            [(array, blocks[array.ndim]) for array in arrays],
            [(shape, dtype, blocks[len(shape)]) for shape, dtype in results],
            warps=self.tiles.warps,
            stages=self.tiles.stages,
        )


def _lengths(q: Heads, context: Context) -> Int[Array, "batch"]:
    batch, time, _, _ = q.shape
    lengths = jnp.full(batch, time) if context is None else jnp.clip(context, 0, time)
    return lengths.astype(jnp.int32)
