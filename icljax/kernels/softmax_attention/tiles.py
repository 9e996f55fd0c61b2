"""How the fused attention kernel cuts a prompt into tiles."""

from typing import NamedTuple

import numpy as np

from icljax.kernels.arrays import power_of_two
from icljax.kernels.backends.choice import on_hopper
from icljax.kernels.backends.form import MOSAIC_ROWS

MIN_TILE = 16  # A GPU's matrix instructions take no less.


class AttentionTiles(NamedTuple):
    """Tile sizes, which are powers of two from 16 up, and Triton's warps and pipeline stages.

    The kernel that holds keys and streams queries takes the two sizes the other way round.
    Mosaic always holds 64 queries, streams at most 64 keys, and ignores `warps` and `stages`.
    """

    queries: int
    keys: int
    warps: int = 4
    stages: int = 2


def tiles_for(
    form: str, time: int, size: int, dtype: np.dtype, wanted: AttentionTiles | None
) -> AttentionTiles:
    """The nearest tiles to `wanted` that the form can take, or else its default tiles.

    The defaults fit an L4's shared memory, and overhang a short prompt by little. Triton's on
    Hopper are those that were timed. All others spill no registers up to a head size of 64.
    """
    row_bytes = power_of_two(size) * dtype.itemsize
    if form == "mosaic":
        # Any wider, and the kernel for dk and dv would spill registers.
        keys = wanted.keys if wanted else 32 if row_bytes <= 128 else 16
        return AttentionTiles(MOSAIC_ROWS, min(keys, MOSAIC_ROWS))
    wide = row_bytes > (256 if on_hopper() else 128)
    side = 32 if wide or time <= 96 else 64
    side = min(side, power_of_two(time, MIN_TILE))
    keys = side if on_hopper() else min(side, 32)
    return wanted or AttentionTiles(side, keys, warps=4 if wide or side > 32 else 2)
