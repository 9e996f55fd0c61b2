"""The figure of a report's main claims: each effect and interval, beside what it must pass."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

from icljax.reporting.style import as_typed
from icljax.reporting.verdicts import Record

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_DRAWN = 12
CAPTION = (
    "The effect of each main claim, with its 95% interval. The dashed line is the value that the "
    "effect must exceed, or a pair of them is its margin. Each claim has its own axis."
)
_COLOURS = {"supported": "#00694d", "contradicted": "#b33c00", "inconclusive": "#666666"}
_TITLE_WIDTH = 95


def draw_effects(claims: Sequence[Record]) -> Figure:
    """One strip for each claim, since their effects need not have the same unit."""
    from matplotlib.figure import Figure

    titles = [
        textwrap.fill(
            f"{claim['verdict'].capitalize()}: {claim['statement']}", _TITLE_WIDTH, max_lines=3
        )
        for claim in claims
    ]
    height = sum(0.72 + 0.14 * title.count("\n") for title in titles)
    figure = Figure(figsize=(6.4, height), layout="constrained")
    strips = figure.subplots(len(claims), squeeze=False)[:, 0]
    for axes, claim, title in zip(strips, claims, titles, strict=True):
        axes.set_title(title, loc="left", fontsize=8, **as_typed(title))
        _draw_effect(axes, claim)
    return figure


def _draw_effect(axes: Axes, claim: Record) -> None:
    margin, colour = claim.get("margin"), _COLOURS[claim["verdict"]]
    for bound in [claim.get("threshold", 0)] if margin is None else [-margin, margin]:
        axes.plot([bound, bound], [-1, 1], color="0.3", linestyle="--", linewidth=1)
    numbers = (claim["effect"], *claim["interval"])
    mean, low, high = (math.nan if number is None else number for number in numbers)
    axes.plot([low, high], [0, 0], color=colour, linewidth=2, marker="|", markersize=7)
    axes.plot(mean, 0, color=colour, marker="o", markersize=5)
    axes.set(ylim=(-1, 1), yticks=[])
    axes.spines["left"].set_visible(False)
