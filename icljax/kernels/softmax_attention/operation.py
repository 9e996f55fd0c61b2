"""The public attention: it checks the arrays, chooses a back end, and runs it."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from icljax.core import InputError
from icljax.kernels.arrays import power_of_two, real_arrays
from icljax.kernels.backends.choice import Backend, choose
from icljax.kernels.backends.form import form_named
from icljax.kernels.backends.self_check import TYPICAL_TOKENS, TYPICAL_TRIALS, Trial
from icljax.kernels.backends.transformations import differentiable, per_shard
from icljax.kernels.softmax_attention import fused, xla
from icljax.kernels.softmax_attention.masks import Context, Heads, confine_nan
from icljax.kernels.softmax_attention.tiles import MIN_TILE, AttentionTiles, tiles_for

MAX_HEAD_SIZE = 128


def attention(
    q: Heads,
    k: Heads,
    v: Heads,
    *,
    causal: bool = False,
    context: Int[Array, "batch"] | None = None,
    backend: Backend = "auto",
    tiles: AttentionTiles | None = None,
) -> Heads:
    """softmax(q kᵀ / √head_dim) v: Vaswani et al. 2017, equation 1.

    NaN or infinity in a token reaches only the tokens that see it.

    Args:
      q: Queries.
      k: Keys.
      v: Values.
      causal: Token i sees tokens 0 to i.
      context: The set encoding's mask. A token sees itself and the first `context` tokens.
      backend: "triton" and "mosaic" are the two forms of the fused GPU kernel, and "pallas" is the
        first of them that JAX has. "interpret" runs that kernel on any device. "auto" takes
        "pallas" where it agrees with XLA and is faster at these sizes, and "xla" elsewhere.
      tiles: Overrides the kernel's tiling, for tuning.
    """
    q, k, v = real_arrays("attention", q, k, v)
    if causal not in (True, False):
        raise InputError(f"attention: causal must be True or False, not {causal!r}.")
    causal, shapes = bool(causal), [x.shape for x in (q, k, v)]
    if len(shapes[0]) != 4 or 0 in shapes[0] or len(set(shapes)) > 1:
        raise InputError(
            f"attention: q, k and v must each be [batch, time, heads, head_dim], not {shapes}."
        )
    if context is not None:
        context = jnp.asarray(context)
        if causal:
            raise InputError("attention: causal and context are two masks. Pass one of them.")
        if context.shape != (len(q),) or not jnp.issubdtype(context.dtype, jnp.integer):
            raise InputError(
                f"attention: context must be integers of shape [{len(q)}], not {context.dtype} "
                f"of shape {list(context.shape)}."
            )
    tiles = tiles and AttentionTiles(*tiles)
    if tiles and any(side != power_of_two(side, MIN_TILE) for side in tiles[:2]):
        raise InputError(f"attention: tile sides must be powers of two from 16 up, not {tiles}.")
    dtype = jnp.result_type(q, k, v, float)
    obstacle = f"it takes heads up to {MAX_HEAD_SIZE}" if q.shape[3] > MAX_HEAD_SIZE else None
    arrays = [jnp.asarray(x, dtype) for x in (q, k, v)] + ([] if context is None else [context])

    def trial(form: str) -> Trial:
        _, time, _, size = q.shape
        return _trial(size, causal, context is not None, tiles_for(form, time, size, dtype, tiles))

    typical = max(1, TYPICAL_TOKENS // (2 * q.shape[1])), 2, *q.shape[1:]
    chosen = choose("attention", backend, dtype, obstacle, trial, (typical,) * 3)
    layout = "BtHd BtHd BtHd" + " B" * (context is not None)
    return per_shard(functools.partial(_attention, causal, chosen, tiles), layout, *arrays)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _attention(
    causal: bool,
    backend: str,
    tiles: AttentionTiles | None,
    q: Heads,
    k: Heads,
    v: Heads,
    context: Context = None,
) -> Heads:
    def reference(inputs: tuple[Heads, ...], context: Context) -> Heads:
        q, k, v = inputs
        return xla.attention(q, k, v, causal, context)

    attend: Callable[[tuple[Heads, ...], Context], Heads] = reference
    if backend != "xla":
        _, time, _, size = q.shape
        tiles = tiles_for(backend, time, size, q.dtype, tiles)
        kernels = fused.Kernels(form_named(backend), time, size, causal, context is not None, tiles)
        attend = differentiable(reference, kernels.forward, kernels.backward)
    return confine_nan(lambda *inputs: attend(inputs, context), q, k, v, causal, context)


@functools.cache
def _trial(size: int, causal: bool, has_context: bool, tiles: AttentionTiles) -> Trial:
    time = max(tiles[:2]) + 7
    context = np.array([3, time - 3]) if has_context else None
    heads = list(np.random.default_rng(0).normal(size=(3, 2, 2, time, 2, size)))
    return Trial(lambda backend, *qkv: _attention(causal, backend, tiles, *qkv, context), heads)


TYPICAL_TRIALS["attention"] = lambda form: _trial(
    32, True, False, tiles_for(form, 82, 32, jnp.dtype("float32"), None)
)
