"""A log axis that holds every curve, without letting a zero or a spike squash the others.

Least squares has an error of 0 or 1e-13 without noise, and with noise it spikes where the number of
examples equals the dimension. A plain log axis must either crop those or give them most of its
height. This axis is logarithmic over the main curves, linear from a floor down to zero, and
compressed above a ceiling. Each end is added only if the data need it, and is shaded.
"""

from __future__ import annotations

import itertools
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
SHADE = "not logarithmic"  # The `gid` of the shading over a linear or compressed end.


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


def _curves(panels: Sequence[Axes], with_references: bool) -> list[Values]:
    """The finite heights of each curve. A line across a whole panel, as of `axhline`, is none."""
    curves = (
        np.asarray(line.get_ydata(orig=False))
        for panel in panels
        for line in panel.lines
        if line.get_transform() == panel.transData
        if with_references or line.get_gid() != REFERENCE
    )
    return [curve[np.isfinite(curve)] for curve in curves if np.isfinite(curve).any()]


def set_y_scale(axes: Axes, log: bool) -> None:
    """Frames all that is drawn on `axes`, and on the axes that share its y axis.

    The axis is linear if `log` is false, or if any curve is negative.
    """
    from matplotlib import patches, ticker

    if not log:
        return
    panels = axes.get_shared_y_axes().get_siblings(axes)
    for old in [patch for panel in panels for patch in panel.patches if patch.get_gid() == SHADE]:
        old.remove()
    every = _curves(panels, with_references=True)
    if not (every and min(map(min, every)) >= 0 and max(map(max, every)) > 0):
        axes.set_yscale("linear")
        return

    scale, reaches_floor = _choose(_curves(panels, with_references=False), every)
    if is_squeezed := scale.squeeze < 1:
        axes.set_yscale("function", functions=(scale.forward, scale.inverse))
    elif reaches_floor:
        axes.set_yscale("symlog", linthresh=scale.floor, linscale=scale.depth)
    else:
        axes.set_yscale("log")
    axes.autoscale(axis="y")
    bottom, top = axes.get_ylim()

    # From `low` to `high` the axis is an ordinary logarithmic one.
    low, high = scale.floor if reaches_floor else bottom, scale.ceiling if is_squeezed else top
    multiples = (1, 2, 5) if high < 150 * low else (1,)
    locator: ticker.Locator = ticker.LogLocator(subs=multiples, numticks=9)
    locator = ticker.MaxNLocator(5) if high < 6 * low else locator
    if reaches_floor or is_squeezed:
        inner = [tick for tick in locator.tick_values(low, high) if low <= tick <= high]
        spike = [10 ** np.floor(np.log10(max(map(max, every))))] if is_squeezed else []
        locator = ticker.FixedLocator([0, *inner, *spike])
    powers = ticker.LogFormatterSciNotation(minor_thresholds=(np.inf, np.inf))
    axes.yaxis.set(major_locator=locator, minor_formatter=ticker.NullFormatter())
    axes.yaxis.set_major_formatter("{x:g}" if low >= 1e-4 and high < 1e4 else powers)
    for panel, (start, end) in itertools.product(panels, [(bottom, low), (high, top)]):
        if start < end:
            shade = patches.Rectangle((0, start), 1, end - start, facecolor="0.955", zorder=0)
            shade.set(transform=panel.get_yaxis_transform(), gid=SHADE, in_layout=False)
            panel.add_artist(shade)
