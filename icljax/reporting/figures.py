"""Figures, drawn from saved tables."""

import io
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from icljax.reporting.findings import Boundaries, Line, Matrix, Plot, read_table
from icljax.reporting.pictures import draw_boundaries, draw_matrices
from icljax.reporting.style import MARKERS, PALETTE, STYLE
from icljax.runs.files import write_atomically

REFERENCE_STYLES = ("--", "-", ":", "-.", "long dashes")
_DASHES = {"long dashes": (0, (9, 2))}


def draw_panel(axes: Axes, plot: Plot, rows: list[dict[str, str]]) -> None:
    """The lines of one condition. Rows with a `tick` are labelled by it."""
    for line in plot.lines:
        own = [row for row in rows if row["learner"] == line.learner]
        own.sort(key=lambda row: float(row[plot.x]))
        x, mean, low, high = (
            np.array([float(row.get(name, "nan")) for row in own])
            for name in (plot.x, "mean", "low", "high")
        )
        look: dict[str, Any] = {"color": "0.3", "linewidth": 1.0, "zorder": 2}
        if line.color is not None:
            look = {"color": PALETTE[line.color % len(PALETTE)], "linewidth": 1.4, "zorder": 3}
            if len(x) <= 25 and line.style == "-":
                look |= {"marker": MARKERS[line.color % len(MARKERS)], "markersize": 3}
                look["markevery"] = 1 if len(x) < 15 else 2
        axes.plot(x, mean, linestyle=_DASHES.get(line.style, line.style), label=line.label, **look)
        if line.color is not None:
            axes.fill_between(x, low, high, color=look["color"], alpha=0.15, linewidth=0)
    axes.set_xlabel(plot.x_label)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    if ticks := {float(row[plot.x]): row["tick"] for row in rows if "tick" in row}:
        if max(ticks) >= 16 * min(ticks) > 0:
            axes.set_xscale("log")
            axes.minorticks_off()
        shown = sorted(ticks)[:: -(-len(ticks) // 7)]
        axes.set_xticks(shown, [ticks[place] for place in shown])


def set_log_scale(axes: Axes, plot: Plot, rows: list[dict[str, str]]) -> None:
    """Frames the coloured lines. A reference that blows up or reaches zero may leave the frame."""
    coloured = {line.learner for line in plot.lines if line.color is not None}
    usable = [row for row in rows if 0 < float(row["mean"]) < np.inf]
    means = np.array([float(row["mean"]) for row in usable])
    main = [float(row["mean"]) for row in usable if not coloured or row["learner"] in coloured]
    if main:
        low, high = max(means.min(), min(main) / 8, 1e-8), min(means.max(), max(main) * 3)
        axes.set_ylim(low / 1.3, max(low, high) * 1.3)
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 50 * low else (1,)))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.yaxis.set_minor_formatter(NullFormatter())


def draw(plot: Plot, rows: list[dict[str, str]]) -> Figure:
    """One panel for each condition, over one legend."""
    rows = [row for row in rows if (plot.where or {}).items() <= row.items()]
    conditions = list(dict.fromkeys(row["condition"] for row in rows))
    across = min(3 if len(conditions) in (5, 6, 9) else 4, len(conditions))
    down = -(-len(conditions) // across)
    figure = Figure(figsize=(2.2 + 1.6 * across, 0.6 + 2.3 * down), layout="constrained")
    panels = figure.subplots(down, across, sharey=True, squeeze=False)
    for axes, condition in zip(panels.flat, conditions, strict=False):
        draw_panel(axes, plot, [row for row in rows if row["condition"] == condition])
        axes.set_title(condition.replace("_", " "))
    for axes in panels.flat[len(conditions) :]:
        axes.set_visible(False)
    for axes in panels[:, 0]:
        axes.set_ylabel(plot.y_label)
    if plot.log_y:
        set_log_scale(panels[0, 0], plot, rows)
    handles, labels = panels[0, 0].get_legend_handles_labels()
    figure.legend(
        handles,
        labels,
        loc="outside lower center",
        ncols=(2, 3, 4, 6)[across - 1],
        handlelength=2.6,
    )
    return figure


def read_plot(layout: dict[str, Any]) -> Plot:
    """A plot of curves, from its entry in `report.json`."""
    fields = {name: value for name, value in layout.items() if name != "kind"}
    return Plot(**fields)._replace(lines=[Line(*line) for line in layout["lines"]])


def _figure(layout: dict[str, Any], rows: list[dict[str, str]]) -> Figure:
    fields = {name: value for name, value in layout.items() if name != "kind"}
    if layout.get("kind") == "Matrix":
        return draw_matrices(Matrix(**fields), rows)
    if layout.get("kind") == "Boundaries":
        return draw_boundaries(Boundaries(**fields), rows)
    return draw(read_plot(layout), rows)


def write_figure(folder: Path, layout: dict[str, Any]) -> bytes:
    """Writes `figures/NAME.png` and `.pdf` for one plot of `report.json`, and gives the PNG."""
    (folder / "figures").mkdir(exist_ok=True)
    with matplotlib.rc_context(STYLE):
        figure = _figure(layout, read_table(folder, layout["table"]))
        for suffix, metadata in (("pdf", {"CreationDate": None}), ("png", None)):
            image = io.BytesIO()
            figure.savefig(image, format=suffix, dpi=300, metadata=metadata)
            write_atomically(folder / "figures" / f"{layout['name']}.{suffix}", image.getvalue())
    return image.getvalue()
