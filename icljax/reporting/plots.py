"""Plots for a notebook. Each draws on the given axes, or on new ones, and returns them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from icljax.core import InputError
from icljax.core.errors import unknown
from icljax.evaluation import Agreement, Regions, estimate
from icljax.reporting.curves import Curves
from icljax.reporting.figures import add_legend
from icljax.reporting.findings import Matrix, Plot, interval_columns
from icljax.reporting.names import readable
from icljax.reporting.pictures import draw_matrix, draw_regions
from icljax.reporting.scales import set_y_scale
from icljax.reporting.style import as_typed

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

FIGURE_SIZE = (6.4, 3.6)


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt  # It picks a window system, which the command line never needs.

    return plt.subplots(figsize=FIGURE_SIZE, layout="constrained")[1]


def _legend_beside(ax: Axes, own: list[Line2D]) -> None:
    """A legend to the right of the axes, for these lines and for whatever was labelled before."""
    from matplotlib import rcParams

    before = ax.get_legend()
    listed = [entry.get_text() for entry in before.get_texts()] if before else []
    ours = [line for line in ax.lines if line in own or line.get_label() in listed]
    handles = list(dict.fromkeys([*ours, *ax.get_legend_handles_labels()[0]]))
    labels = [str(handle.get_label()) for handle in handles]
    place = {"loc": "upper left", "bbox_to_anchor": (1.02, 1), "borderaxespad": 0}
    legend = add_legend(ax, handles, labels, frameon=False, fontsize="small", **place)
    for entry, handle in zip(legend.get_texts(), handles, strict=True):
        if handle not in ours:  # A user's own label may well be mathematics.
            entry.set(parse_math=rcParams["text.parse_math"], usetex=rcParams["text.usetex"])
    if before is None and ax.figure.figure.get_layout_engine() is None:
        # Nothing else will make room, and the legend would leave the figure or cover a neighbour.
        share = 1 - legend.get_window_extent().width / ax.get_window_extent().width
        ax.set_position(ax.get_position().shrunk(max(share, 0.4), 1))
        ax.set_in_layout(True)


def plot_rows(rows: Iterable[Mapping[str, Any]], plot: Plot, ax: Axes | None = None) -> Axes:
    """One panel of a `Plot`, from rows like those of `results.csv`."""
    curves, ax = Curves(plot, [dict(row) for row in rows]), _axes(ax)
    lines = curves.draw(ax)
    curves.label_y(ax)
    set_y_scale(ax, curves.log)
    _legend_beside(ax, lines)
    return ax


def plot_regions(regions: Regions, learner: str, ax: Axes | None = None) -> Axes:
    """The decision regions of one learner, or of "truth", under the examples."""
    if learner not in regions.classes:
        raise InputError(unknown("learner", learner, regions.classes))
    ax = _axes(ax)
    draw_regions(ax, regions, learner)
    ax.set_title(readable(learner), **as_typed(learner))
    return ax


def plot_agreement(agreement: Agreement, ax: Axes | None = None) -> Axes:
    """How often each two learners agree, in percent, averaged over the context sizes."""
    ax, names = _axes(ax), agreement.names
    rows = [
        {"row": a, "column": b}
        | interval_columns(estimate(np.atleast_2d(agreement.between(a, b).mean(-1)), "prompts"))
        for a in names
        for b in names
    ]
    draw_matrix(ax, Matrix("agreement", "", "", shares=True), rows)
    return ax
