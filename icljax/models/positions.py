"""Positions that attention takes from the distance between two tokens."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int


def rotated(
    x: Float[Array, "... T heads size"],
    positions: Int[Array, "T"],
    base: float = 10_000,
    share: float = 1.0,
) -> Float[Array, "... T heads size"]:
    """Rotary positions (Su et al. 2021). The first `share` of the coordinates turn, in pairs.

    Each in the first half of those pairs with one in the second. A last odd one stays as it is.
    """
    half = int(share * x.shape[-1]) // 2
    angles = positions[:, None, None] * base ** (-jnp.arange(half) / max(half, 1))
    first, second, rest = jnp.split(x, [half, 2 * half], -1)
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    turned = [first * cos - second * sin, second * cos + first * sin, rest]
    return jnp.concatenate(turned, axis=-1).astype(x.dtype)


def relative_scores(
    q: Float[Array, "B T heads size"], table: Float[Array, "distances size"]
) -> Float[Array, "B heads T T"]:
    """⟨qᵢ, table[i − j]⟩ for j ≤ i (Shaw et al. 2018). Farther tokens share the last row.

    Each query is scored against every distance once. Reading those scores with rows one shorter
    then shifts each into place (Huang et al. 2019), which spares a gather and its slow gradient.
    """
    batch, tokens, heads, _ = q.shape
    distances = jnp.arange(tokens - 1, -2, -1).clip(0, len(table) - 1)
    scores = jnp.einsum("bqhd,td->bhqt", q, table[distances].astype(q.dtype))
    flat = scores.reshape(batch, heads, -1)[..., tokens - 1 : tokens - 1 + tokens**2]
    return flat.reshape(batch, heads, tokens, tokens)
