"""Figures, drawn from saved tables."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from icljax.reporting.curves import OPEN_INTERVAL, Curves
from icljax.reporting.damage import reading
from icljax.reporting.findings import Boundaries, Matrix, Plot
from icljax.reporting.names import distinct_labels
from icljax.reporting.pictures import draw_boundaries, draw_matrices
from icljax.reporting.scales import SHADE, set_y_scale
from icljax.reporting.style import as_typed, grid_shape, panel_grid
from icljax.reporting.tables import Row, read_table

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.legend import Legend

REFERENCE_STYLES = ("--", "-", ":", "-.", "long dashes")
_AXIS_NOTES = {
    SHADE: "Where it is shaded, the log axis is compressed, or runs linearly to zero.",
    OPEN_INTERVAL: "An arrowhead under a point says that its interval reaches far lower.",
}


def add_legend(
    owner: Axes | Figure, handles: Sequence[Artist], labels: Sequence[str], **options: Any
) -> Legend:
    """A legend with every label as typed. Matplotlib would drop one that starts with `_`."""
    legend = owner.legend(handles, ["label"] * len(labels), handlelength=2.6, **options)
    for entry, label in zip(legend.get_texts(), labels, strict=True):
        entry.set(text=label, **as_typed(label))
    return legend


def draw(plot: Plot, rows: Sequence[Row]) -> Figure:
    """One panel for each condition, over one legend. The figure grows to fit its text."""
    curves = Curves(plot, rows)
    titles = distinct_labels(dict.fromkeys(str(row["condition"]) for row in rows))
    figure = panel_grid(list(titles.values()), sharey=True)
    panels, (down, across) = figure.axes, grid_shape(figure)
    for axes, condition in zip(panels, titles, strict=True):
        handles = curves.draw(axes, condition)
    for axes in panels[::across]:
        curves.label_y(axes)
    set_y_scale(panels[0], curves.log)

    def inches(artist: Artist) -> tuple[float, float]:
        box = artist.get_window_extent()
        return box.width / figure.dpi, box.height / figure.dpi

    widest = max(inches(axes.title)[0] for axes in figure.axes)
    panel = max(widest + 0.2, 0.3 * len(curves.categories))
    width = max(2.2 + 1.6 * across, 0.7 + panel * across)
    for columns in range(min(len(handles), 6), 0, -1):
        figure.legends.clear()
        legend = add_legend(
            figure, handles, curves.labels, loc="outside lower center", ncols=columns
        )
        if inches(legend)[0] < width - 0.1:
            break
    legend_width, legend_height = inches(legend)
    ticks = max(inches(tick)[1] for tick in panels[0].get_xticklabels())
    figure.set_size_inches(max(width, legend_width + 0.1), legend_height + (2.4 + ticks) * down)
    return figure


def axis_notes(figure: Figure) -> str:
    """Sentences for the caption, which explain any marks that the log axis needed."""
    marks = {artist.get_gid() for axes in figure.axes for artist in axes.get_children()}
    return " ".join(note for mark, note in _AXIS_NOTES.items() if mark in marks)


def figure_rows(folder: Path, plot: Plot | Matrix | Boundaries) -> list[dict[str, str]]:
    """The saved rows that a figure shows."""
    where = {column: str(value) for column, value in (getattr(plot, "where", None) or {}).items()}
    rows = [row for row in read_table(folder, plot.table) if where.items() <= row.items()]
    if not rows:
        raise ValueError(f"no row has {where}" if where else "it has no rows")
    return rows


def drawing(folder: Path, plot: Plot | Matrix | Boundaries) -> AbstractContextManager[None]:
    """Names the files if a figure's entry in `report.json` does not fit its table."""
    return reading(f"{folder / plot.table}.csv as figure {plot.name!r} of report.json")


def draw_saved(folder: Path, plot: Plot | Matrix | Boundaries) -> Figure:
    """A figure of `report.json`, from the saved rows of its table."""
    painters: dict[type, Any] = {Plot: draw, Matrix: draw_matrices, Boundaries: draw_boundaries}
    with drawing(folder, plot):
        return painters[type(plot)](plot, figure_rows(folder, plot))
