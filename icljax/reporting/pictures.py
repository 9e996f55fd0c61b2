"""Figures that are images: matrices and decision regions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from icljax.evaluation.decisions import Regions
from icljax.reporting.findings import Boundaries, Matrix, Row
from icljax.reporting.names import distinct_labels, readable
from icljax.reporting.style import MARKERS, PALETTE, as_typed, grid_shape, panel_grid

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.image import AxesImage

_MAX_LABELLED_CELLS = 100
_MAX_TICKS = 18
_PROMPT_PARTS = ("examples", "labels", "extent")


def by_condition(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """The rows of each panel."""
    panels: dict[str, list[Row]] = {}
    for row in rows:
        panels.setdefault(row["condition"], []).append(row)
    return panels


def _colour_scale(plot: Matrix, values: ArrayLike) -> dict[str, Any]:
    """The arguments of `imshow` that colour these values as `plot` asks."""
    if not plot.value_label:
        colours, low, high = ("Blues", 0.5, 1.0) if plot.shares else ("RdBu_r", -2.0, 2.0)
    else:
        known = np.ma.masked_invalid(values).compressed()
        colours, (low, high) = "viridis", (known.min(), known.max()) if len(known) else (0, 1)
    return {"cmap": colours, "vmin": min(low, 0) if plot.from_zero else low, "vmax": high}


def draw_matrix(
    axes: Axes, plot: Matrix, rows: Sequence[Row], colours: Mapping[str, Any] | None = None
) -> AxesImage:
    """The heat map of a table's `mean` by `row` and `column`. `colours` go to `imshow`."""
    down, across = (list(dict.fromkeys(row[side] for row in rows)) for side in ("row", "column"))
    values = np.full((len(down), len(across)), np.nan)
    for row in rows:
        i, j = down.index(row["row"]), across.index(row["column"])
        values[i, j] = mean = float(row["mean"])
        if plot.shares and values.size <= _MAX_LABELLED_CELLS:
            text = f"{100 * mean:.0f}\n±{100 * (float(row['high']) - mean):.1f}"
            ink = "white" if mean > 0.8 else "black"
            axes.text(j, i, text, ha="center", va="center", size=6, color=ink)
    image = axes.imshow(values, aspect="auto", **colours or _colour_scale(plot, values))
    if plot.marked:
        best = np.nan_to_num(values if plot.marked == "max" else -values, nan=-np.inf)
        axes.scatter(best.argmax(axis=1), range(len(down)), 14, "white", edgecolors="black")
    sides = ((axes.xaxis, plot.x_label, across, 90), (axes.yaxis, plot.y_label, down, 0))
    for axis, label, names, turn in sides:
        every = -(-len(names) // _MAX_TICKS) if plot.value_label else 1
        shown = list(distinct_labels(names).values())[::every]
        axis.set_ticks(range(0, len(names), every), shown, rotation=turn, **as_typed(*shown))
        axis.set_label_text(label, **as_typed(label))
    axes.tick_params(length=0, labelsize=7)
    axes.grid(False)
    return image


def draw_matrices(plot: Matrix, rows: Sequence[Row]) -> Figure:
    """One heat map for each condition, all on one scale of colours."""
    panels, tall = by_condition(rows), len({row["row"] for row in rows})
    figure = panel_grid(list(map(readable, panels)), across=3 if plot.shares else None)
    width, height = (3.5, 0.3 * tall + 1.2) if plot.shares else (2.6, 0.15 * tall + 1.3)
    height = min(height, 2.7) if plot.value_label else height  # These thin out their ticks.
    down, across = grid_shape(figure)
    figure.set_size_inches(0.8 + width * across, height * down)
    colours = _colour_scale(plot, [float(row["mean"]) for row in rows])
    for axes, cells in zip(figure.axes, panels.values(), strict=True):
        image = draw_matrix(axes, plot, cells, colours)
    if not plot.shares:
        clipped = "neither" if plot.value_label else "both"
        bar = figure.colorbar(image, ax=figure.axes, extend=clipped, aspect=30)
        bar.set_label(plot.value_label, **as_typed(plot.value_label))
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
        x, y = regions.examples[regions.labels == label][:, :2].T
        marker = MARKERS[label % len(MARKERS)]
        axes.scatter(x, y, 11, color=colours[label], marker=marker, edgecolors="white", lw=0.4)
    axes.set_title(readable(learner), **as_typed(learner))
    axes.set(xticks=[], yticks=[], frame_on=False)


def region_rows(regions: Regions, condition: str) -> Iterator[Row]:
    """A table's rows for one prompt: its examples, the grid's extent, and each learner's grid."""
    parts = [(part, "", getattr(regions, part)) for part in _PROMPT_PARTS]
    parts += [("grid", name, line) for name, grid in regions.classes.items() for line in grid]
    for part, learner, values in parts:
        # The bracket keeps a spreadsheet from reading a leading minus sign as a formula.
        joined = "[" + " ".join(f"{value:.5g}" for value in np.ravel(values)) + "]"
        yield {"condition": condition, "part": part, "learner": learner, "values": joined}


def _read_regions(rows: Sequence[Row]) -> Regions:
    parts: dict[tuple[str, str], list[np.ndarray]] = {}
    for row in rows:
        values = np.array(row["values"].strip("[]").split(), float)
        parts.setdefault((row["part"], row["learner"]), []).append(values)
    examples, labels, extent = (parts.pop((part, ""))[0] for part in _PROMPT_PARTS)
    grids = {learner: np.array(lines, int) for (_, learner), lines in parts.items()}
    return Regions(examples.reshape(-1, 2), labels.astype(int), tuple(extent), grids)


def draw_boundaries(plot: Boundaries, rows: Sequence[Row]) -> Figure:
    """A row of panels for each prompt, with one for each learner."""
    prompts = {name: _read_regions(cells) for name, cells in by_condition(rows).items()}
    across = max(len(regions.classes) for regions in prompts.values())
    figure = panel_grid([""] * (len(prompts) * across), across)
    figure.set_size_inches(0.3 + 1.4 * across, 1.55 * len(prompts))
    for i, (condition, regions) in enumerate(prompts.items()):
        panels = figure.axes[i * across : (i + 1) * across]
        panels[0].set_ylabel(readable(condition), **as_typed(condition))
        for axes, learner in zip(panels, regions.classes, strict=False):
            draw_regions(axes, regions, learner)
            axes.title.set_fontsize(8)
        for axes in panels[len(regions.classes) :]:
            axes.set_visible(False)
    return figure
