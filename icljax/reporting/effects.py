"""The figure of a report's main claims: each effect and interval, beside what it must pass."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

from icljax.reporting.style import as_typed, panel_grid
from icljax.reporting.verdicts import Record

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_DRAWN = 12
_COLOURS = {"supported": "#00694d", "contradicted": "#b33c00", "inconclusive": "#666666"}
_TITLE_WIDTH = 95


def caption(claims: Sequence[Record]) -> str:
    """What to print under the figure."""
    return (
        "The effect of each main claim, with its 95% interval. The dashed line is the value that "
        "the effect must exceed, or a pair of them is its margin. Each claim has its own axis."
    ) + f" These are the first {_MAX_DRAWN} of {len(claims)}." * (len(claims) > _MAX_DRAWN)


def draw_effects(claims: Sequence[Record]) -> Figure:
    """One strip for each claim, since their effects need not have the same unit."""
    claims, height = claims[:_MAX_DRAWN], 0.0
    figure = panel_grid([""] * len(claims), across=1)
    for axes, claim in zip(figure.axes, claims, strict=True):
        title = f"{claim['verdict'].capitalize()}: {claim['statement']}"
        title = textwrap.fill(title, _TITLE_WIDTH, max_lines=3)
        axes.set_title(title, loc="left", fontsize=8, **as_typed(title))
        height += 0.72 + 0.14 * title.count("\n")
        margin, colour = claim.get("margin"), _COLOURS[claim["verdict"]]
        for bound in [claim.get("threshold", 0)] if margin is None else [-margin, margin]:
            axes.plot([bound, bound], [-1, 1], color="0.3", linestyle="--", linewidth=1)
        # Matplotlib leaves out a number that is None.
        axes.plot(claim["interval"], [0, 0], color=colour, linewidth=2, marker="|", markersize=7)
        axes.plot([claim["effect"]], [0], color=colour, marker="o", markersize=5)
        axes.set(ylim=(-1, 1), yticks=[])
        axes.spines["left"].set_visible(False)
    figure.set_size_inches(6.4, height)
    return figure
