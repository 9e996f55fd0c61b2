"""The chunked form in XLA: Yang, Wang, Zhang, Shen and Kim 2024.

Within a chunk of C tokens everything is a product of matrices, and only the state passes from one
chunk to the next. The delta rule is linear attention on the corrections u = β (v − Sᵀk) in place
of the values, and a chunk's corrections solve one triangular system.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from icljax.kernels.arrays import blocks_in
from icljax.kernels.products import products, spread

_CPU_CHUNK, _ACCELERATOR_CHUNK = 16, 64


class _Decays(NamedTuple):
    """The factors by which the state decays, in each of 1 or K channels. None is no decay.

    Each span of tokens is summed on its own. A difference of running sums would lose a slow decay
    that follows a very fast one.

    Attributes:
      so_far: From the start of the chunk to token i.
      to_end: From token j to the end of the chunk.
      between: With one channel, from token j to token i.
      to_middle: With K channels, for blocks of 2, 4, … tokens: between each token and the middle of
        its block. Two of these multiply to the decay across that middle, and neither can overflow.
    """

    so_far: Float[Array, "... C channels"] | None = None
    to_end: Float[Array, "... C channels"] | None = None
    between: Float[Array, "... C C"] | None = None
    to_middle: Float[Array, "... levels C K"] | None = None

    @classmethod
    def of(cls, logs: Float[Array, "... C channels"]) -> "_Decays":
        size, channels = logs.shape[-2:]

        def across(first: Any, second: Any) -> Float[Array, "... spans C channels"]:
            """The decay between two tokens, which may come in either order."""
            positions = np.arange(size)
            spans = (first[..., None] < positions) != (second[..., None] < positions)
            sums = jnp.einsum(
                "sit,...tc->...sic", spans.astype(logs.dtype), logs, precision="highest"
            )
            return jnp.exp(sums)

        i, halves = np.arange(size)[None], 1 << np.arange((size - 1).bit_length())[:, None]
        others = i.T + 0 * i if channels == 1 else (i & -2 * halves) + halves - 1
        left = across(np.vstack([0 * i - 1, 0 * i + size, others]), i)
        ends, rest = (left[..., 0, :, :], left[..., 1, :, :]), left[..., 2:, :, :]
        return cls(*ends, between=rest[..., 0]) if channels == 1 else cls(*ends, to_middle=rest)

    def overlaps(self, a: Array, k: Array) -> Float[Array, "... C C"]:
        """⟨aᵢ, kⱼ⟩ after the decay from j to i, for j ≤ i."""
        if self.to_middle is None:
            return jnp.tril(_times(products(a, k.mT), self.between))
        levels, (i, j) = self.to_middle.shape[-3], np.ogrid[: a.shape[-2], : a.shape[-2]]
        split_at = ((i ^ j) >> np.arange(levels)[:, None, None] == 1) & (j < i)
        rows, columns = (x[..., None, :, :] * self.to_middle for x in (a, k))
        diagonal = jnp.where(i == j, (a * k).sum(axis=-1, keepdims=True), 0)
        return diagonal + jnp.where(split_at, products(rows, columns.mT), 0).sum(axis=-3)


def _times(x: Array, factor: Array | None) -> Array:
    return x if factor is None else x * factor


@jax.custom_jvp
def _inverse(lower: Float[Array, "... C C"]) -> Float[Array, "... C C"]:
    """(I + L)⁻¹ for a strictly lower L, by joining pairs of ever larger diagonal blocks.

    It avoids LAPACK, whose batched calls can deadlock CPU devices, and the powers of L, which grow.
    """
    size = lower.shape[-1]
    if jax.default_backend() == "cpu":  # There substitution is faster, across all matrices at once.
        rows = jnp.moveaxis(lower.reshape(-1, size, size), 0, -1)
        start = jnp.broadcast_to(jnp.eye(size, dtype=lower.dtype)[..., None], rows.shape)
        solved = jax.lax.fori_loop(0, size - 1, lambda j, x: x - rows[:, j, None] * x[j], start)
        return jnp.moveaxis(solved, -1, 0).reshape(lower.shape)
    i, j = np.ogrid[:size, :size]
    inverse = jnp.eye(size, dtype=lower.dtype) - jnp.where(i ^ j == 1, lower, 0)
    for level in range(1, (size - 1).bit_length()):
        inverse -= inverse @ jnp.where((i ^ j) >> level == 1, lower, 0) @ inverse
    return inverse


@_inverse.defjvp
def _inverse_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    inverse = _inverse(*primals)
    return inverse, -products(products(inverse, tangents[0]), inverse)


def chunked(
    q: Float[Array, "batch time heads K"],
    k: Float[Array, "batch time heads K"],
    v: Float[Array, "batch time heads V"],
    beta: Float[Array, "batch time heads"] | None,
    log_decay: Float[Array, "batch time heads ..."] | None,
) -> Float[Array, "batch time heads V"]:
    """Sᵀq after each token, for finite arrays of one type."""
    batch, time, heads, _ = q.shape
    max_size = _CPU_CHUNK if jax.default_backend() == "cpu" else _ACCELERATOR_CHUNK
    chunks = blocks_in(time, max_size)
    size = blocks_in(time, chunks)

    def split(a: Array) -> Float[Array, "chunks batch heads C features"]:
        a = a.reshape(batch, time, heads, -1)
        a = jnp.pad(a, ((0, 0), (0, chunks * size - time), (0, 0), (0, 0)))
        return a.reshape(batch, chunks, size, heads, -1).transpose(1, 0, 3, 2, 4)

    erasing = None if beta is None else split(k * spread(beta, k.shape[-1]))
    v = v if beta is None else v * spread(beta, v.shape[-1])
    q, k, written = split(q), split(k), split(v)
    decays = _Decays() if log_decay is None else _Decays.of(split(log_decay))
    so_far, to_end = decays[:2]
    reads, solve = _times(q, so_far), None
    if erasing is not None:  # Small products are slow, so one of them gives both Sᵀq and β Sᵀk.
        reads = jnp.concatenate([reads, _times(erasing, so_far)], axis=-2)
        solve = _inverse(jnp.tril(decays.overlaps(erasing, k), -1))

    def advance(state: Array, chunk: Any) -> tuple[Array, tuple[Array, Array]]:
        reads, keys, values, solve, kept = chunk
        found, recalled = jnp.split(products(reads, state), [size], axis=-2)
        values = values if solve is None else products(solve, values - recalled)
        return _times(state, kept) + products(keys.mT, values), (found, values)

    kept = None if so_far is None else so_far[..., -1, :, None]
    empty = jnp.zeros((batch, heads, k.shape[-1], v.shape[-1]), v.dtype)
    if chunks == 1:
        earlier, values = (
            jnp.zeros_like(written),
            written if solve is None else products(solve, written),
        )
    else:
        by_chunk = reads, _times(k, to_end), written, solve, kept
        earlier, values = jax.lax.scan(advance, empty, by_chunk)[1]
    out = earlier + products(decays.overlaps(q, k), values)
    return out.transpose(1, 0, 3, 2, 4).reshape(batch, -1, heads, v.shape[-1])[:, :time]
