"""A log axis that holds every curve, without letting a zero or a spike squash the others.

Least squares has an error of 0 or 1e-13 without noise, and with noise it spikes where the number of
examples equals the dimension. A plain log axis must either crop those or give them most of its
height. This axis is logarithmic over the main curves, linear from a floor down to zero, and
compressed above a ceiling. Each end is added only if the data need it, and is shaded.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Values = Float[np.ndarray, "points"]

# An error this far below one is what rounding leaves of zero, in 32-bit arithmetic.
ROUNDING_ERROR = 1e-8
REFERENCE = "reference"  # The `gid` of a reference's line.
_SHADE = "not logarithmic"


class LogScale(NamedTuple):
    """Maps values to heights, in decades.

    Attributes:
      floor: Below this the axis is linear, and reaches zero `depth` decades lower.
      ceiling: Above this a decade has only the share `squeeze` of its usual height.
    """

    floor: float
    depth: float
    ceiling: float
    squeeze: float

    def forward(self, values: Values) -> Values:
        """Heights above the floor."""
        decades = np.log10(np.clip(values, self.floor, 1e290) / self.floor)
        above = np.maximum(decades - np.log10(self.ceiling / self.floor), 0)
        below = np.minimum(values / self.floor - 1, 0)
        return decades - (1 - self.squeeze) * above + self.depth * below

    def inverse(self, heights: Values) -> Values:
        """The values at these heights."""
        above = np.maximum(heights - np.log10(self.ceiling / self.floor), 0)
        decades = np.maximum(heights, 0) + (1 / self.squeeze - 1) * above
        return self.floor * (10 ** np.minimum(decades, 300) + np.minimum(heights, 0) / self.depth)


def _usual_top(curves: Sequence[Values]) -> float:
    """The highest that curves start, end or typically lie. A spike in the middle is left out."""
    return max(max(curve[0], np.median(curve), curve[-1]) for curve in curves)


def _choose(main: Sequence[Values], every: Sequence[Values]) -> tuple[LogScale, bool]:
    """The scale for finite, non-negative curves, and whether they reach below its floor."""
    values = np.concatenate(every)
    zero = ROUNDING_ERROR * min(1, _usual_top(every) or values.max())
    main = next(
        kept
        for curves in (main, every)
        if (kept := [curve[curve > zero] for curve in curves if curve.max() > zero])
    )
    low, high = np.log10([np.concatenate(main).min(), _usual_top(main)])
    lowest, highest = np.log10([values[values > zero].min(), values.max()])
    room = max(1, (high - low) / 2)  # The decades that other curves may add at either end.
    reaches_floor = values.min() <= zero or lowest < low - room - 1
    floor = np.floor(max(lowest, low - room + 0.5)) if reaches_floor else np.floor(lowest) - 3
    ceiling = np.ceil(high - 0.05)
    span = max(1, ceiling - (floor if reaches_floor else lowest))
    squeeze = span / 3 / (highest - ceiling) if highest > ceiling + max(1.5, span / 2) else 1
    height = span + squeeze * max(0, highest - ceiling)
    return LogScale(10.0**floor, height / 9, 10.0**ceiling, squeeze), bool(reaches_floor)


def _tick_label(value: float, _: int | None = None) -> str:
    if value == 0 or 1e-3 <= abs(value) < 1e4:
        return f"{value:g}"
    digits, power = f"{value:.3e}".split("e")
    factor = "" if float(digits) == 1 else rf"{float(digits):g}\times"
    return rf"$\mathdefault{{{factor}10^{{{int(power)}}}}}$"


def spaced(places: Sequence[float], heights: Values, least: float) -> list[float]:
    """The places that are `least` apart in height. Of two that are closer, the earlier is kept."""
    kept: dict[float, float] = {}
    for place, height in zip(places, heights, strict=True):
        if all(abs(height - other) >= least for other in kept.values()):
            kept[place] = height
    return sorted(kept)


def _shade(axes: Axes, start: float, end: float) -> None:
    from matplotlib.patches import Rectangle

    across = axes.get_yaxis_transform()
    shade = Rectangle((0, start), 1, end - start, transform=across, gid=_SHADE, zorder=0)
    shade.set(facecolor="0.955", linewidth=0, in_layout=False)
    axes.add_artist(shade)


def set_y_scale(axes: Axes, log: bool) -> None:
    """Frames all that is drawn on `axes`, and on the axes that share its y axis.

    The axis is linear if `log` is false, or if any curve is negative.
    """
    from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter, NullLocator

    panels = axes.get_shared_y_axes().get_siblings(axes)
    for old in [patch for panel in panels for patch in panel.patches if patch.get_gid() == _SHADE]:
        old.remove()
    main, every = [], []
    for line in (line for panel in panels for line in panel.lines):
        values = np.asarray(line.get_ydata(orig=False))
        is_curve = any(line.get_transform() == panel.transData for panel in panels)
        if is_curve and np.isfinite(values).any():
            every.append(values[np.isfinite(values)])
            if line.get_gid() != REFERENCE:
                main.append(every[-1])
    if not (log and every and min(map(min, every)) >= 0 and max(map(max, every)) > 0):
        if log:
            axes.set_yscale("linear")
        return

    scale, reaches_floor = _choose(main, every)
    if scale.squeeze < 1:
        axes.set_yscale("function", functions=(scale.forward, scale.inverse))
    elif reaches_floor:
        # Matplotlib divides `linscale` by 1 - 1 / base.
        axes.set_yscale("symlog", linthresh=scale.floor, linscale=0.9 * scale.depth)
    else:
        axes.set_yscale("log")
    lowest = 0 if reaches_floor else min(panel.dataLim.minposy for panel in panels)
    ends = scale.forward(np.array([lowest, max(panel.dataLim.y1 for panel in panels)]))
    ends += max(0.04 * (ends[1] - ends[0]), 0.02) * np.array([-1, 1])
    bottom, top = scale.inverse(ends)
    axes.set_ylim(bottom, top, auto=None)
    axes.yaxis.set_major_formatter(FuncFormatter(_tick_label))
    axes.yaxis.set_minor_formatter(NullFormatter())
    if axes.get_yscale() == "log":
        decades = LogLocator(subs=(1, 2, 5) if top < 50 * bottom else (1,))
        axes.yaxis.set_major_locator(MaxNLocator(5) if top < 6 * bottom else decades)
        return

    powers = 10.0 ** np.arange(np.log10(scale.floor).round(), np.log10(top))
    unshaded = powers[powers < scale.ceiling] if scale.squeeze < 1 else powers
    between = [*(2 * unshaded), *(5 * unshaded)] if ends[1] - ends[0] < 2.6 else []
    ticks = [tick for tick in (0, scale.ceiling, *powers, *between) if bottom <= tick <= top]
    axes.set_yticks(spaced(ticks, scale.forward(np.array(ticks)), (ends[1] - ends[0]) / 15))
    axes.yaxis.set_minor_locator(NullLocator())
    for panel in panels:
        if reaches_floor:
            _shade(panel, bottom, scale.floor)
        if scale.squeeze < 1:
            _shade(panel, scale.ceiling, top)


def is_shaded(axes: Axes) -> bool:
    """Whether an end of the log axis is linear or compressed."""
    return any(patch.get_gid() == _SHADE for patch in axes.patches)
