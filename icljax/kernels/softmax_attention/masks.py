"""Which tokens each token attends to."""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from icljax.kernels.nonfinite import first_true, nan_where, zero_nonfinite

Heads = Float[Array, "batch time heads head_dim"]
Context = Int[Array, "batch"] | None


def visible(
    query: Int[Array, "..."],
    key: Int[Array, "..."],
    causal: bool,
    context: Int[Array, "..."] | None,
) -> Bool[Array, "..."]:
    """Whether the token at `query` attends to the one at `key`. Every token sees itself."""
    if causal:
        return key <= query
    return jnp.asarray(True) if context is None else (key < context) | (key == query)


def confine_nan(
    attend: Callable[[Heads, Heads, Heads], Heads],
    q: Heads,
    k: Heads,
    v: Heads,
    causal: bool,
    context: Context,
) -> Heads:
    """`attend(q, k, v)`, in which NaN or infinity reaches only the tokens that can see it.

    In each head, a token's output is NaN if its query, or a key or value that it sees, is not
    finite. The other outputs, and their derivatives, are those of finite inputs.
    """
    if not causal and context is None:
        return attend(q, k, v)
    positions = jnp.arange(q.shape[1])[:, None]
    bad_query = ~jnp.isfinite(q).all(axis=3)
    bad_key = ~(jnp.isfinite(k) & jnp.isfinite(v)).all(axis=3)
    # Under either mask, a token that sees another token's bad key also sees the first bad key.
    first = first_true(bad_key, positions, axis=1)
    lengths = None if context is None else jnp.minimum(context[:, None, None], len(positions))
    spoiled = bad_query | bad_key | visible(positions, first, causal, lengths)
    return nan_where(spoiled[..., None], attend(*map(zero_nonfinite, (q, k, v))))
