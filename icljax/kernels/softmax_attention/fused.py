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
from jaxtyping import Array, Float

from icljax.core.shapes import Index
from icljax.kernels.arrays import accumulator, blocks_in, power_of_two, round_up
from icljax.kernels.backends.form import Block, Form, Kernel, Span
from icljax.kernels.softmax_attention.masks import Context, Heads, visible
from icljax.kernels.softmax_attention.tiles import MIN_TILE, AttentionTiles

_MASKED = -1e30  # Finite, so that a row with nothing visible yet gives no NaN.

Mask = Callable[[Array], Array]
Body = Callable[[Span, Mask, Any], Any]
Saved = tuple[Heads, Float[Array, "batch heads time"]]


class Kernels(NamedTuple):
    """The forward and backward passes, for one form, size of input, mask and tiling."""

    form: Form
    time: int
    size: int
    causal: bool
    has_context: bool
    tiles: AttentionTiles

    def forward(self, inputs: tuple[Heads, ...], context: Context) -> tuple[Heads, Saved]:
        """The output, and for `backward` also the log of each row's softmax denominator."""
        q, _, _ = inputs
        results = [(q.shape, q.dtype), ((len(q), q.shape[2], self.time), accumulator(q.dtype))]
        out, log_total = self._run(attention_forward, context, inputs, results)
        return out, (out, log_total)

    def backward(
        self, inputs: tuple[Heads, ...], context: Context, saved: Saved, d_out: Heads
    ) -> tuple[Heads, ...]:
        """The cotangents of q, k and v."""
        out, log_total = saved
        arrays, like = (*inputs, d_out, log_total), (out.shape, out.dtype)
        results = [like, (log_total.shape, log_total.dtype)]
        d_q, d_mean = self._run(attention_backward_queries, context, (*arrays, out), results)
        return d_q, *self._run(attention_backward_keys, context, (*arrays, d_mean), [like, like])

    def _run(
        self, body: Any, context: Context, arrays: tuple[Array, ...], results: list[Any]
    ) -> tuple[Array, ...]:
        """Launches `body` on the arrays, each prompt's context length, and then the results."""
        batch, time, heads, _ = arrays[0].shape
        n = jnp.full(batch, time) if context is None else jnp.clip(context, 0, time)
        padded = round_up(time, max(self.tiles[:2]))
        # By an array's rank. Each program is given one whole head, and reads the tiles it needs.
        blocks = {
            4: Block((None, padded, None, self.features.size), lambda _, b, h: (b, 0, h, 0)),
            3: Block((None, None, padded), lambda _, b, h: (b, h, 0)),
            1: Block((None,), lambda _, b, h: (b,)),
        }
        grid = (blocks_in(time, self.tiles.queries), batch, heads)
        return self.form.launch(
            Kernel(functools.partial(body, self), body.__name__, grid, *self.tiles[2:]),
            [(array, blocks[array.ndim]) for array in (*arrays, n.astype(jnp.int32))],
            [(shape, dtype, blocks[len(shape)]) for shape, dtype in results],
        )

    @property
    def scale(self) -> float:
        return self.size**-0.5

    @property
    def log2_scale(self) -> float:
        """Scores are kept in base-2 units, since exp2 is one instruction."""
        return self.scale * math.log2(math.e)

    def rows(self, tile: Array, height: int) -> Span:
        start = tile * height
        return Span(start, height, self.time - start if self.time % height else height)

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
        return jnp.where(seen, scores, _MASKED)

    def over_keys(self, queries: Span, n: Array, body: Body, carry: Any) -> Any:
        """Folds `body` over just the key tiles that a tile of queries can see."""
        height, width = self.tiles[:2]
        end = _tiles(jnp.minimum(queries.start + height, self.time), width)
        unmasked = _whole_tiles(queries.start if self.causal else n, width)
        shared = end if self.causal else _tiles(n, width)
        # After the context's tiles come those on the diagonal, where queries see themselves.
        diagonal = jnp.maximum(shared, _whole_tiles(queries.start, width))

        def inside(i: Array, carry: Any) -> Any:
            return body(Span(i * width, width, width), lambda scores: scores, carry)

        def on_edge(i: Array, carry: Any) -> Any:
            keys = self.rows(jnp.where(i < shared, i, i - shared + diagonal), width)
            return body(keys, lambda scores: self.masked(scores, queries, keys, n, 0), carry)

        carry = jax.lax.fori_loop(jnp.int32(0), unmasked, inside, carry)
        return jax.lax.fori_loop(unmasked, shared + jnp.maximum(end - diagonal, 0), on_edge, carry)

    def over_queries(self, keys: Span, n: Array, body: Body, carry: Any) -> Any:
        """Folds `body` over just the query tiles that can see a tile of keys."""
        height, width = self.tiles[:2]
        first, end = _whole_tiles(keys.start, width), _tiles(jnp.int32(self.time), width)
        unmasked = _tiles(jnp.minimum(keys.start + height, self.time), width)
        if not self.causal:
            some, every = keys.start < n, keys.start + height <= n
            first, end = jnp.where(some, 0, first), jnp.where(some, end, unmasked)
            unmasked = jnp.where(every, 0, end)

        def on_edge(i: Array, carry: Any) -> Any:
            queries = self.rows(i, width)
            return body(queries, lambda scores: self.masked(scores, queries, keys, n, 1), carry)

        def inside(i: Array, carry: Any) -> Any:
            return body(self.rows(i, width), lambda scores: scores, carry)

        carry = jax.lax.fori_loop(first, unmasked, on_edge, carry)
        return jax.lax.fori_loop(unmasked, end, inside, carry)


def _whole_tiles(count: Index, side: int) -> Array:
    return jax.lax.div(count, jnp.int32(side))


def _tiles(count: Array, side: int) -> Array:
    return _whole_tiles(count + (side - 1), side)


def attention_forward(call: Kernels, *refs: Any) -> None:
    q_ref, k_ref, v_ref, n_ref, out_ref, log_total_ref = refs
    form, rows, n = call.form, call.held_queries, call.form.load(n_ref)
    q = form.hold(q_ref, rows, call.features)

    def add(keys: Span, mask: Mask, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        # A row with nothing visible yet sums junk, which its first real score rescales to zero.
        row_max, total, out = carry
        k = form.load(k_ref, keys, call.features)
        scores = mask(form.dot(q, k, transpose=True) * call.log2_scale)
        new_max = jnp.maximum(row_max, scores.max(axis=1))
        weights = jnp.exp2(scores - form.column(new_max, scores.shape))
        rescale = jnp.exp2(row_max - new_max)
        out *= form.column(rescale, out.shape)
        out = form.dot(weights, form.load(v_ref, keys, call.features), onto=out)
        return new_max, total * rescale + weights.sum(axis=1), out

    zeros = form.zeros(q.shape[:1], accumulator(q.dtype))
    empty = (zeros + _MASKED, zeros, form.zeros(q.shape, zeros.dtype))
    row_max, total, out = call.over_keys(rows, n, add, empty)
    form.store(out_ref, out / form.column(total, out.shape), rows, call.features)
    form.store(log_total_ref, row_max + jnp.log2(total), rows)


def attention_backward_queries(call: Kernels, *refs: Any) -> None:
    q_ref, k_ref, v_ref, d_out_ref, log_total_ref, out_ref, n_ref, d_q_ref, d_mean_ref = refs
    form, rows, n = call.form, call.held_queries, call.form.load(n_ref)
    q, d_out = (form.hold(ref, rows, call.features) for ref in (q_ref, d_out_ref))
    out, d_out_values = (form.load(ref, rows, call.features) for ref in (out_ref, d_out_ref))
    log_total = form.load(log_total_ref, rows)
    # The mean of the weights' cotangents, under those weights.
    d_mean = jnp.sum(out.astype(log_total.dtype) * d_out_values, axis=1)
    form.store(d_mean_ref, d_mean, rows)

    def add(keys: Span, mask: Mask, d_q: Array) -> Array:
        k, v = (form.load(ref, keys, call.features) for ref in (k_ref, v_ref))
        scores = mask(form.dot(q, k, transpose=True) * call.log2_scale)
        weights = jnp.exp2(scores - form.column(log_total, scores.shape))
        d_weights = form.dot(d_out, v, transpose=True)
        return form.dot(weights * (d_weights - form.column(d_mean, scores.shape)), k, onto=d_q)

    d_q = call.over_keys(rows, n, add, form.zeros(q.shape, log_total.dtype))
    form.store(d_q_ref, d_q * call.scale, rows, call.features)


def attention_backward_keys(call: Kernels, *refs: Any) -> None:
    """Works on the transposed scores, so that no tile is transposed in registers."""
    q_ref, k_ref, v_ref, d_out_ref, log_total_ref, d_mean_ref, n_ref, d_k_ref, d_v_ref = refs
    form, shape = call.form, call.tiles[:2]
    keys, n = call.rows(form.tile_index(), call.tiles.queries), call.form.load(n_ref)
    k, v = (form.hold(ref, keys, call.features) for ref in (k_ref, v_ref))

    def add(rows: Span, mask: Mask, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        # Overhanging queries load as zeros, so they add nothing.
        q, d_out = (form.load(ref, rows, call.features) for ref in (q_ref, d_out_ref))
        log_total, d_mean = (
            form.row(form.load(ref, rows, along=1), shape) for ref in (log_total_ref, d_mean_ref)
        )
        weights = jnp.exp2(mask(form.dot(k, q, transpose=True) * call.log2_scale) - log_total)
        d_scores = weights * (form.dot(v, d_out, transpose=True) - d_mean)
        return form.dot(d_scores, q, onto=sums[0]), form.dot(weights, d_out, onto=sums[1])

    zeros = form.zeros(k.shape, accumulator(k.dtype))
    d_k, d_v = call.over_queries(keys, n, add, (zeros, zeros))
    form.store(d_k_ref, d_k * call.scale, keys, call.features)
    form.store(d_v_ref, d_v, keys, call.features)
