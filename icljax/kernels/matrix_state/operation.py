"""Gated linear attention and the gated delta rule: their definitions, and their arguments."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from icljax.core import InputError
from icljax.kernels.arrays import accumulator, real_arrays
from icljax.kernels.matrix_state.chunked import chunked
from icljax.kernels.nonfinite import first_true, nan_where, zero_nonfinite

# exp of this is zero even in float64, and unlike −∞ it can be multiplied by zero.
_MIN_LOG_DECAY = -1e4


class Write(NamedTuple):
    """What tokens do to the state. With no `beta`, they add to it without first erasing."""

    k: Float[Array, "... heads K"]
    v: Float[Array, "... heads V"]
    beta: Float[Array, "... heads"] | None = None
    log_decay: Float[Array, "... heads"] | Float[Array, "... heads K"] | None = None


def next_state(state: Float[Array, "heads K V"], write: Write) -> Float[Array, "heads K V"]:
    """The state after one more token. This is the definition that the chunked form follows."""
    k, v, beta, log_decay = write
    if log_decay is not None:
        state = jnp.exp(log_decay).reshape(len(state), -1, 1) * state
    if beta is not None:
        v = beta[:, None] * (v - jnp.einsum("hkv,hk->hv", state, k))
    return state + k[:, :, None] * v[:, None, :]


def linear_attention(
    q: ArrayLike, k: ArrayLike, v: ArrayLike, log_decay: ArrayLike | None = None
) -> Float[Array, "batch time heads V"]:
    """From S = 0, each token does S ← exp(log_decay) S + k vᵀ, and gives Sᵀq.

    Args:
      q: `[batch, time, heads, K]`. It is neither scaled nor normalised.
      k: Likewise.
      v: `[batch, time, heads, V]`.
      log_decay: At most 0. `[batch, time, heads]` as in Mamba-2, or `[batch, time, heads, K]` as
        in gated linear attention.
    """
    return _run("linear_attention", q, k, v, None, log_decay)


def delta_rule(
    q: ArrayLike, k: ArrayLike, v: ArrayLike, beta: ArrayLike, log_decay: ArrayLike | None = None
) -> Float[Array, "batch time heads V"]:
    """From S = 0, each token does S ← exp(log_decay) S, then S ← S + β k (v − Sᵀk)ᵀ, and gives Sᵀq.

    With β = 1 and a key of unit length, a value replaces the one that the key had:

    >>> k, v = jnp.ones((1, 2, 1, 1)), jnp.array([3.0, 5.0]).reshape(1, 2, 1, 1)
    >>> delta_rule(k, k, v, jnp.ones((1, 2, 1))).ravel().tolist()
    [3.0, 5.0]

    Args:
      q: `[batch, time, heads, K]`. It is neither scaled nor normalised.
      k: Likewise. The state stays bounded only if β‖k‖² is at most 2.
      v: `[batch, time, heads, V]`.
      beta: `[batch, time, heads]`.
      log_decay: `[batch, time, heads]`, at most 0.
    """
    if beta is None:
        raise InputError("delta_rule: beta is None. Pass [batch, time, heads].")
    return _run("delta_rule", q, k, v, beta, log_decay)


def _run(name: str, *given: ArrayLike | None) -> Array:
    q, k, v, beta, log_decay = (a if a is None else real_arrays(name, a)[0] for a in given)
    assert q is not None and k is not None and v is not None
    if q.ndim != 4 or k.shape != q.shape or v.ndim != 4 or v.shape[:3] != q.shape[:3]:
        raise InputError(
            f"{name}: q and k must be [batch, time, heads, K] and v [batch, time, heads, V], not "
            f"{list(q.shape)}, {list(k.shape)} and {list(v.shape)}."
        )
    decays = [q.shape[:3], q.shape][: 1 + (beta is None)]
    for gate, array, shapes in (("beta", beta, decays[:1]), ("log_decay", log_decay, decays)):
        if array is not None and array.shape not in shapes:
            allowed = " or ".join(str(list(shape)) for shape in shapes)
            raise InputError(f"{name}: {gate} must be {allowed}, not {list(array.shape)}.")
    dtype = jnp.result_type(q, k, v)
    if not (q.size and v.size):
        return jnp.zeros(v.shape, dtype)
    q, write = jax.tree.map(
        lambda a: a.astype(accumulator(dtype)), (q, Write(k, v, beta, log_decay))
    )
    return _confining_nan(q, write).astype(dtype)


def _confining_nan(q: Array, write: Write) -> Array:
    """In each head, NaN or infinity spoils only its own token and those after it."""
    if write.log_decay is not None:
        write = write._replace(log_decay=jnp.maximum(write.log_decay, _MIN_LOG_DECAY))
    finite = (jnp.isfinite(a).reshape(*q.shape[:3], -1).all(axis=3) for a in jax.tree.leaves(write))
    positions = jnp.arange(q.shape[1])[:, None]
    spoiled = positions >= first_true(~functools.reduce(jnp.logical_and, finite), positions, axis=1)
    return nan_where(spoiled[..., None], chunked(q, *jax.tree.map(zero_nonfinite, write)))
