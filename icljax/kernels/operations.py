"""The public kernels: check the arrays, choose a backend, and run it."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from icljax.core import InputError
from icljax.kernels import attention_pallas, attention_xla, scan_pallas, scan_xla
from icljax.kernels.attention_pallas import MOST_HEAD_SIZE, AttentionTiles
from icljax.kernels.attention_xla import Heads
from icljax.kernels.backends import Backend, choose
from icljax.kernels.blocks import power_of_two
from icljax.kernels.derivatives import differentiable
from icljax.kernels.scan_pallas import MOST_STATE_SIZE, ScanTiles
from icljax.kernels.sharding import per_shard


def _real(kernel: str, *values: Array) -> list[Array]:
    arrays = [jnp.asarray(value) for value in values]
    if any(jnp.iscomplexobj(array) for array in arrays):
        raise InputError(f"{kernel}: the arrays must be real, not complex.")
    return [array.astype(jnp.result_type(array, float)) for array in arrays]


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

    Args:
      q: Queries.
      k: Keys.
      v: Values.
      causal: Token i sees tokens 0 to i.
      context: The set encoding's mask. A token sees itself and the first `context` tokens.
      backend: "pallas" is the fused GPU kernel, and "interpret" runs that kernel on any device.
        "auto" takes "pallas" where it can run, and "xla" elsewhere.
      tiles: Overrides the kernel's tiling, for tuning.
    """
    q, k, v = _real("attention", q, k, v)
    if causal not in (True, False):
        raise InputError(f"attention: causal must be True or False, not {causal!r}.")
    shapes = [x.shape for x in (q, k, v)]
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
    if tiles and any(side != power_of_two(side, 16) for side in tiles[:2]):
        raise InputError(f"attention: tile sides must be powers of two from 16 up, not {tiles}.")
    dtype = jnp.result_type(q, k, v, float)
    obstacle = f"it takes heads up to {MOST_HEAD_SIZE}" if q.shape[3] > MOST_HEAD_SIZE else None
    chosen = choose("attention", backend, dtype, obstacle)
    arrays = [jnp.asarray(x, dtype) for x in (q, k, v)] + ([] if context is None else [context])
    layout = "BtHd BtHd BtHd" + " B" * (context is not None)
    return per_shard(functools.partial(_attention, bool(causal), chosen, tiles), layout, *arrays)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _attention(
    causal: bool,
    backend: str,
    tiles: AttentionTiles | None,
    q: Heads,
    k: Heads,
    v: Heads,
    context: Int[Array, "batch"] | None = None,
) -> Heads:
    def reference(inputs: tuple[Heads, ...], context: Int[Array, "batch"] | None) -> Heads:
        q, k, v = inputs
        return attention_xla.attention(q, k, v, causal, context)

    if backend == "xla":
        return reference((q, k, v), context)
    tiles = tiles or attention_pallas.default_tiles(q)
    kernels = attention_pallas.Kernels(causal, tiles, backend == "interpret")
    return differentiable(reference, kernels.forward, kernels.backward)((q, k, v), context)


def selective_scan(
    u: Float[Array, "batch time D"],
    delta: Float[Array, "batch time D"],
    a: Float[Array, "D N"],
    b: Float[Array, "batch time N"],
    c: Float[Array, "batch time N"],
    *,
    backend: Backend = "auto",
    tiles: ScanTiles | None = None,
) -> Float[Array, "batch time D"]:
    """h = exp(delta a) h + delta u b, then y = Σ h c, from h = 0: Gu and Dao 2023, algorithm 2.

    The state is kept in float32 or wider, and y has the type of `u`. `backend` and `tiles` are as
    for `attention`.
    """
    arrays = _real("selective_scan", u, delta, a, b, c)
    shapes = [x.shape for x in arrays]
    first, states = shapes[0], shapes[2][-1:]
    wanted = [first, first, first[2:] + states, first[:2] + states, first[:2] + states]
    if len(first) != 3 or len(shapes[2]) != 2 or 0 in first + states or shapes != wanted:
        raise InputError(
            "selective_scan: u and delta must be [batch, time, D], a [D, N], and b and c "
            f"[batch, time, N], not {shapes}."
        )
    tiles = tiles and ScanTiles(*tiles)
    if tiles and (tiles.channels != power_of_two(tiles.channels) or tiles.steps < 1):
        raise InputError(f"selective_scan: {tiles} needs a power of two of channels, and a step.")
    obstacle = f"it takes N up to {MOST_STATE_SIZE}" if states[0] > MOST_STATE_SIZE else None
    chosen = choose("selective_scan", backend, arrays[0].dtype, obstacle)
    return per_shard(functools.partial(_scan, chosen, tiles), "BtD BtD Dn Btn Btn", *arrays)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _scan(backend: str, tiles: ScanTiles | None, *inputs: Array) -> Array:
    if backend == "xla":
        return scan_xla.selective_scan(*inputs)
    tiles = tiles or scan_pallas.default_tiles(inputs[0], inputs[2])
    kernels = scan_pallas.Kernels(tiles, backend == "interpret")
    return differentiable(
        lambda inputs, _: scan_xla.selective_scan(*inputs), kernels.forward, kernels.backward
    )(inputs, None)
