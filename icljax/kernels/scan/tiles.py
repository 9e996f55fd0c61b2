"""How the fused scan cuts its channels into tiles, and time into chunks."""

from typing import NamedTuple

from icljax.kernels.arrays import power_of_two
from icljax.kernels.backends.choice import on_hopper
from icljax.kernels.backends.form import MOSAIC_ROWS


class ScanTiles(NamedTuple):
    """The channels of one program, a power of two; the steps of one chunk; and Triton's warps.

    Mosaic always takes 64 channels, and ignores `warps`.
    """

    channels: int
    steps: int
    warps: int = 2


def tiles_for(
    form: str, time: int, channels: int, states: int, wanted: ScanTiles | None
) -> ScanTiles:
    """The nearest tiles to `wanted` that the form can take, or else its default tiles.

    The defaults let all the states of one chunk fit in registers.
    """
    states = power_of_two(states)
    if form == "mosaic":
        steps = min(max(128 // states, 2), 8, time)
        return ScanTiles(MOSAIC_ROWS, wanted.steps if wanted else steps)
    channels = min(32, power_of_two(channels))
    # Each thread holds eight values of the state, as was timed, or four, which never spills.
    threads = channels * states // (8 if on_hopper() else 4)
    return wanted or ScanTiles(channels, min(16, time), min(max(threads // 32, 1), 16))
