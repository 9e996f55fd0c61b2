"""Softmax attention in plain JAX."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from icljax.kernels.arrays import accumulator, round_up
from icljax.kernels.softmax_attention.masks import Context, Heads, visible

# Longer sequences go through in groups of queries, so that memory is linear in length.
_MAX_TOKENS_AT_ONCE = 2048
_QUERIES_PER_GROUP = 256


@jax.custom_jvp
def _softmax(scores: Float[Array, "... keys"]) -> Float[Array, "... keys"]:
    """With its derivative in terms of its value alone, which saves passes over the scores."""
    return jax.nn.softmax(scores)


@_softmax.defjvp
def _softmax_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    weights, (change,) = _softmax(*primals), tangents
    return weights, weights * (change - (weights * change).sum(axis=-1, keepdims=True))


def attention(q: Heads, k: Heads, v: Heads, causal: bool, context: Context) -> Heads:
    """softmax(q kᵀ / √head_dim) v, over the visible keys."""
    batch, time, heads, size = q.shape
    lengths = None if context is None else context[:, None, None, None]

    def attend(q: Heads, positions: Int[Array, "queries"]) -> Heads:
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, k, preferred_element_type=accumulator(q.dtype))
        mask = visible(positions[:, None], jnp.arange(time), causal, lengths)
        weights = _softmax(jnp.where(mask, scores * size**-0.5, -jnp.inf))
        return jnp.einsum("bhqk,bkhd->bqhd", weights.astype(v.dtype), v)

    if time <= _MAX_TOKENS_AT_ONCE:
        return attend(q, jnp.arange(time))
    # The last group is filled up with copies of the last query.
    groups = jnp.minimum(jnp.arange(round_up(time, _QUERIES_PER_GROUP)), time - 1)
    parts = jax.lax.map(
        jax.checkpoint(lambda rows: attend(q[:, rows], rows)),
        groups.reshape(-1, _QUERIES_PER_GROUP),
    )
    return parts.swapaxes(0, 1).reshape(batch, -1, heads, size)[:, :time]
