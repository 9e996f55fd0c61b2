"""Figures that are images: matrices and decision regions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from icljax.evaluation.decisions import Regions
from icljax.reporting.findings import Boundaries, Matrix, Row
from icljax.reporting.names import distinct_labels, readable
from icljax.reporting.style import MARKERS, PALETTE, as_typed

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_LABELLED_CELLS = 100
_MAX_TICKS = 18


def _distinct(rows: list[dict[str, str]], column: str) -> list[str]:
    return list(dict.fromkeys(row[column] for row in rows))


def _range(plot: Matrix, rows: list[dict[str, str]]) -> tuple[float, float]:
    values = np.ma.masked_invalid([float(row["mean"]) for row in rows]).compressed()
    low, high = (values.min(), values.max()) if len(values) else (0.0, 1.0)
    return min(low, 0.0) if plot.from_zero else low, high


def draw_matrix(axes: Axes, plot: Matrix, rows: list[dict[str, str]]) -> None:
    """One heat map."""
    down, across = _distinct(rows, "row"), _distinct(rows, "column")
    values = np.full((len(down), len(across)), np.nan)
    for row in rows:
        i, j = down.index(row["row"]), across.index(row["column"])
        values[i, j] = mean = float(row["mean"])
        if plot.shares and values.size <= _MAX_LABELLED_CELLS:
            text = f"{100 * mean:.0f}\n±{100 * (float(row['high']) - mean):.1f}"
            ink = "white" if mean > 0.8 else "black"
            axes.text(j, i, text, ha="center", va="center", size=6, color=ink)
    colours, low, high = ("Blues", 0.5, 1.0) if plot.shares else ("RdBu_r", -2.0, 2.0)
    if plot.value_label:
        colours, (low, high) = "viridis", _range(plot, rows)
    axes.imshow(values, cmap=colours, vmin=low, vmax=high, aspect="auto")
    if plot.marked:
        best = np.nan_to_num(values if plot.marked == "max" else -values, nan=-np.inf)
        axes.scatter(best.argmax(axis=1), range(len(down)), 14, "white", edgecolors="black")
    axes.set_xlabel(plot.x_label, **as_typed(plot.x_label))
    axes.set_ylabel(plot.y_label, **as_typed(plot.y_label))
    across, down = (list(distinct_labels(names).values()) for names in (across, down))
    for axis, names, turn in ((axes.xaxis, across, 90), (axes.yaxis, down, 0)):
        every = -(-len(names) // _MAX_TICKS) if plot.value_label else 1
        shown = range(0, len(names), every)
        axis.set_ticks(shown, names[::every], rotation=turn, **as_typed(*names))
    axes.tick_params(length=0, labelsize=7)
    axes.grid(False)


def draw_matrices(plot: Matrix, rows: list[dict[str, str]]) -> Figure:
    """One heat map for each condition."""
    from matplotlib.figure import Figure

    conditions = _distinct(rows, "condition")
    across = min(3 if plot.shares else 5, len(conditions))
    down, tall = -(-len(conditions) // across), len(_distinct(rows, "row"))
    width, height = (3.5, 0.3 * tall + 1.2) if plot.shares else (1.8, 0.12 * tall + 1.1)
    if plot.value_label:
        across = (
            2
            if len(conditions) in (2, 4)
            else min(len(conditions), 4 if len(conditions) % 3 else 3)
        )
        down, width, height = -(-len(conditions) // across), 2.6, min(1.3 + 0.15 * tall, 2.7)
    figure = Figure(figsize=(0.8 + width * across, height * down), layout="constrained")
    panels = figure.subplots(
        down, across, squeeze=False, sharey=not (plot.shares or plot.value_label)
    )
    for axes, condition in zip(panels.flat, conditions, strict=False):
        draw_matrix(axes, plot, [row for row in rows if row["condition"] == condition])
        axes.set_title(readable(condition), **as_typed(condition))
        if plot.value_label:
            axes.images[0].set_clim(*_range(plot, rows))
    for axes in panels.flat[len(conditions) :]:
        axes.set_visible(False)
    if plot.value_label:
        bar = figure.colorbar(panels[0, 0].images[0], ax=panels, aspect=30)
        bar.set_label(plot.value_label, **as_typed(plot.value_label))
    elif not plot.shares:
        figure.colorbar(panels[0, 0].images[0], ax=panels, extend="both", aspect=30)
    return figure


def matrix_rows(
    values: np.ndarray, condition: str, down: Sequence[object], across: Sequence[object]
) -> Iterator[Row]:
    """A table's rows for one heat map."""
    for (i, j), value in np.ndenumerate(values):
        yield {"condition": condition, "row": down[i], "column": across[j], "mean": float(value)}


def draw_regions(axes: Axes, regions: Regions, learner: str) -> None:
    """One learner's decision regions, under the examples."""
    from matplotlib import colormaps
    from matplotlib.colors import to_rgba_array

    picked = regions.classes[learner]
    count = 1 + max(regions.labels.max(), *(grid.max() for grid in regions.classes.values()))
    colours = to_rgba_array(PALETTE)
    if count > len(PALETTE):
        colours = colormaps["turbo"](np.linspace(0, 1, count))
    axes.imshow(0.65 + 0.35 * colours[picked], origin="lower", extent=regions.extent)
    for label in np.unique(regions.labels):
        own, marker = regions.examples[regions.labels == label], MARKERS[label % len(MARKERS)]
        axes.scatter(
            own[:, 0],
            own[:, 1],
            11,
            color=colours[label],
            marker=marker,
            edgecolors="white",
            lw=0.4,
        )
    axes.set(xticks=[], yticks=[], frame_on=False)


def region_rows(regions: Regions, condition: str) -> Iterator[Row]:
    """A table's rows for one prompt: its examples, the grid's extent, and each learner's grid."""
    parts = {"examples": regions.examples, "labels": regions.labels, "extent": regions.extent}
    for part, values in parts.items():
        yield {"condition": condition, "part": part, "learner": "", "values": _joined(values)}
    for learner, grid in regions.classes.items():
        for line in grid:
            yield {
                "condition": condition,
                "part": "grid",
                "learner": learner,
                "values": _joined(line),
            }


def _joined(values: object) -> str:
    # The bracket keeps a spreadsheet from reading a leading minus sign as a formula.
    return "[" + " ".join(f"{value:.5g}" for value in np.ravel(values)) + "]"  # type: ignore[call-overload]


def _read_regions(rows: list[dict[str, str]]) -> Regions:
    parts: dict[tuple[str, str], list[np.ndarray]] = {}
    for row in rows:
        values = np.array(row["values"].strip("[]").split(), float)
        parts.setdefault((row["part"], row["learner"]), []).append(values)
    examples, labels, extent = (parts.pop((part, ""))[0] for part in Regions._fields[:3])
    grids = {learner: np.array(lines, int) for (_, learner), lines in parts.items()}
    return Regions(examples.reshape(-1, 2), labels.astype(int), tuple(extent), grids)


def draw_boundaries(plot: Boundaries, rows: list[dict[str, str]]) -> Figure:
    """A row of panels for each prompt, with one for each learner."""
    from matplotlib.figure import Figure

    prompts = {
        condition: _read_regions([row for row in rows if row["condition"] == condition])
        for condition in _distinct(rows, "condition")
    }
    across = max(len(regions.classes) for regions in prompts.values())
    figure = Figure(figsize=(0.3 + 1.4 * across, 1.55 * len(prompts)), layout="constrained")
    panels = figure.subplots(len(prompts), across, squeeze=False)
    for line, (condition, regions) in zip(panels, prompts.items(), strict=True):
        for axes, learner in zip(line, regions.classes, strict=False):
            draw_regions(axes, regions, learner)
            axes.set_title(readable(learner), size=8, pad=2, **as_typed(learner))
        for axes in line[len(regions.classes) :]:
            axes.set_visible(False)
        line[0].set_ylabel(readable(condition), **as_typed(condition))
    return figure
