"""A report's figures, drawn from its saved tables and claims."""

from __future__ import annotations

import contextlib
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from icljax.reporting.curves import OPEN_INTERVAL, Curves
from icljax.reporting.findings import Boundaries, Matrix, Plot
from icljax.reporting.names import distinct_labels
from icljax.reporting.pictures import draw_boundaries, draw_matrices
from icljax.reporting.scales import SHADE, set_y_scale
from icljax.reporting.style import as_typed, grid_shape, panel_grid
from icljax.reporting.tables import Row, read_table, reading
from icljax.reporting.verdicts import Record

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
_MAX_DRAWN = 12
_COLOURS = {"supported": "#00694d", "contradicted": "#b33c00", "inconclusive": "#666666"}
_TITLE_WIDTH = 95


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


@contextlib.contextmanager
def figure_rows(folder: Path, plot: Plot | Matrix | Boundaries) -> Iterator[list[dict[str, str]]]:
    """The saved rows that a figure shows. It names the files if the block cannot draw those."""
    with reading(f"{folder / plot.table}.csv as figure {plot.name!r} of report.json"):
        where = {name: str(value) for name, value in (getattr(plot, "where", None) or {}).items()}
        rows = [row for row in read_table(folder, plot.table) if where.items() <= row.items()]
        if not rows:
            raise ValueError(f"no row has {where}" if where else "it has no rows")
        yield rows


def draw_saved(folder: Path, plot: Plot | Matrix | Boundaries) -> Figure:
    """A figure of `report.json`, from the saved rows of its table."""
    painters: dict[type, Any] = {Plot: draw, Matrix: draw_matrices, Boundaries: draw_boundaries}
    with figure_rows(folder, plot) as rows:
        return painters[type(plot)](plot, rows)


def draw_effects(claims: Sequence[Record]) -> Figure:
    """A strip for each main claim, with its own axis since effects need not have one unit."""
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


def effects_caption(claims: Sequence[Record]) -> str:
    """What to print under `draw_effects`."""
    return (
        "The effect of each main claim, with its 95% interval. The dashed line is the value that "
        "the effect must exceed, or a pair of them is its margin. Each claim has its own axis."
    ) + f" These are the first {_MAX_DRAWN} of {len(claims)}." * (len(claims) > _MAX_DRAWN)
