"""Plots for a notebook. Each draws on the given axes, or on new ones, and returns them."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from icljax.core import InputError
from icljax.core.errors import unknown
from icljax.evaluation import Agreement, Regions, estimate
from icljax.reporting.figures import draw_panel, set_log_scale
from icljax.reporting.findings import Matrix, Plot, interval_columns
from icljax.reporting.pictures import draw_matrix, draw_regions


def _axes(ax: Axes | None) -> Axes:
    import matplotlib.pyplot as plt  # It picks a window system, which the command line never needs.

    return ax or plt.subplots(figsize=(5.5, 3.8), layout="constrained")[1]


def plot_rows(rows: Iterable[Mapping[str, Any]], plot: Plot, ax: Axes | None = None) -> Axes:
    """One panel of a `Plot`, from rows like those of `results.csv`."""
    ax, own = _axes(ax), [dict(row) for row in rows]
    draw_panel(ax, plot, own)
    if plot.log_y:
        set_log_scale(ax, plot, own)
    ax.set_ylabel(plot.y_label)
    ax.legend(frameon=False)
    return ax


def plot_regions(regions: Regions, learner: str, ax: Axes | None = None) -> Axes:
    """The decision regions of one learner, or of "truth", under the examples."""
    if learner not in regions.classes:
        raise InputError(unknown("learner", learner, regions.classes))
    ax = _axes(ax)
    draw_regions(ax, regions, learner)
    ax.set_title(learner)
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
