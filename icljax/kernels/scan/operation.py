"""The public scan: it checks the arrays, chooses a back end, and runs it."""

import functools

import jax
import numpy as np
from jaxtyping import Array, Float

from icljax.core import InputError
from icljax.kernels.arrays import power_of_two, real_arrays
from icljax.kernels.backends.choice import Backend, choose
from icljax.kernels.backends.form import form_named
from icljax.kernels.backends.self_check import TYPICAL_TOKENS, TYPICAL_TRIALS, Trial
from icljax.kernels.backends.transformations import differentiable, per_shard
from icljax.kernels.scan import fused, xla
from icljax.kernels.scan.tiles import ScanTiles, tiles_for

MAX_STATE_SIZE = 256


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
    arrays = real_arrays("selective_scan", u, delta, a, b, c)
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
    obstacle = f"it takes N up to {MAX_STATE_SIZE}" if states[0] > MAX_STATE_SIZE else None

    def trial(form: str) -> Trial:
        return _trial(states[0], tiles_for(form, first[1], first[2], states[0], tiles))

    count = max(1, TYPICAL_TOKENS // (2 * first[1]))
    typical = tuple((count, *(shape if len(shape) == 2 else (2, *shape[1:]))) for shape in shapes)
    chosen = choose("selective_scan", backend, arrays[0].dtype, obstacle, trial, typical)
    return per_shard(functools.partial(_scan, chosen, tiles), "BtD BtD Dn Btn Btn", *arrays)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _scan(backend: str, tiles: ScanTiles | None, *inputs: Array) -> Array:
    if backend == "xla":
        return xla.selective_scan(*inputs)
    time, (channels, states) = inputs[0].shape[1], inputs[2].shape
    tiles = tiles_for(backend, time, channels, states, tiles)
    kernels = fused.Kernels(form_named(backend), time, channels, states, tiles)
    return differentiable(
        lambda inputs, _: xla.selective_scan(*inputs), kernels.forward, kernels.backward
    )(inputs, None)


@functools.cache
def _trial(states: int, tiles: ScanTiles) -> Trial:
    rng, time, channels = np.random.default_rng(0), tiles.steps + 3, tiles.channels + 3
    u, b, c = (rng.normal(size=(2, 2, time, n)) for n in (channels, states, states))
    delta, a = rng.uniform(0.1, 0.5, u.shape), -rng.uniform(size=(2, channels, states))
    return Trial(lambda backend, *inputs: _scan(backend, tiles, *inputs), [u, delta, a, b, c])


TYPICAL_TRIALS["selective_scan"] = lambda form: _trial(16, tiles_for(form, 82, 128, 16, None))
