"""Keeping NaN and infinity out of the outputs that do not depend on them.

A mask gives a hidden token the weight zero, but zero times NaN is NaN. So an operation first sets
such entries to zero, and afterwards writes NaN into the outputs that could see one.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int


def zero_nonfinite(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """`x`, with zero in place of NaN and infinity."""
    return _overwrite(x, ~jnp.isfinite(x), jnp.zeros((), x.dtype))


def nan_where(spoiled: Bool[Array, "..."], x: Float[Array, "..."]) -> Float[Array, "..."]:
    """`x`, with NaN wherever `spoiled` is true."""
    return _overwrite(x, spoiled, jnp.full((), jnp.nan, x.dtype))


def first_true(
    flags: Bool[Array, "..."], positions: Int[Array, "..."], axis: int
) -> Int[Array, "..."]:
    """The first of `positions` along `axis` that is flagged, or the axis's length if none is."""
    return jnp.where(flags, positions, flags.shape[axis]).min(axis=axis, keepdims=True)


@jax.custom_jvp
def _overwrite(x: Array, where: Array, value: Array) -> Array:
    """`jnp.where`, except that derivatives pass through unchanged and so cost nothing."""
    return jnp.where(where, value, x)


@_overwrite.defjvp
def _overwrite_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    return _overwrite(*primals), tangents[0]
