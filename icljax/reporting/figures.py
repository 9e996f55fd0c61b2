"""Figures, drawn from saved tables."""

from __future__ import annotations

import io
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from icljax.reporting.curves import OPEN_INTERVAL, Curves
from icljax.reporting.damage import reading
from icljax.reporting.effects import CAPTION, MAX_DRAWN, draw_effects
from icljax.reporting.findings import Boundaries, Matrix, Plot
from icljax.reporting.names import distinct_labels
from icljax.reporting.pictures import draw_boundaries, draw_matrices
from icljax.reporting.scales import is_shaded, set_y_scale
from icljax.reporting.style import STYLE, as_typed
from icljax.reporting.tables import Row, read_table
from icljax.reporting.verdicts import Record
from icljax.runs.files import write_atomically

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.legend import Legend

REFERENCE_STYLES = ("--", "-", ":", "-.", "long dashes")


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
    from matplotlib.figure import Figure

    curves = Curves(plot, rows)
    titles = distinct_labels(dict.fromkeys(str(row["condition"]) for row in rows))
    across = min(3 if len(titles) in (5, 6, 9) else 4, len(titles))
    down = -(-len(titles) // across)
    figure = Figure(layout="constrained")
    panels = figure.subplots(down, across, sharey=True, squeeze=False)
    for axes, (condition, title) in zip(panels.flat, titles.items(), strict=False):
        handles = curves.draw(axes, condition)
        axes.set_title(title, **as_typed(title))
    for axes in panels.flat[len(titles) :]:
        axes.remove()
    for axes in panels[:, 0]:
        curves.label_y(axes)
    set_y_scale(panels[0, 0], curves.log)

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
    ticks = max(inches(tick)[1] for tick in panels[0, 0].get_xticklabels())
    figure.set_size_inches(max(width, legend_width + 0.1), legend_height + (2.4 + ticks) * down)
    return figure


def axis_notes(figure: Figure) -> str:
    """Sentences for the caption, which explain any marks that the log axis needed."""
    notes = []
    if any(map(is_shaded, figure.axes)):
        notes.append("Where it is shaded, the log axis is compressed, or runs linearly to zero.")
    if any(marks.get_gid() == OPEN_INTERVAL for axes in figure.axes for marks in axes.collections):
        notes.append("An arrowhead under a point says that its interval reaches far lower.")
    return " ".join(notes)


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


def write_figure(folder: Path, plot: Plot | Matrix | Boundaries) -> tuple[bytes, str]:
    """Writes `figures/NAME.png` and `.pdf`, and gives the PNG and its caption."""
    import matplotlib

    with matplotlib.rc_context(STYLE):
        with drawing(folder, plot):
            rows = figure_rows(folder, plot)
            if isinstance(plot, Matrix):
                figure = draw_matrices(plot, rows)
            elif isinstance(plot, Boundaries):
                figure = draw_boundaries(plot, rows)
            else:
                figure = draw(plot, rows)
        return _save(figure, folder, plot.name), f"{plot.caption} {axis_notes(figure)}".strip()


def write_effects(folder: Path, claims: Sequence[Record]) -> tuple[bytes, str]:
    """`write_figure` for the effects of the main claims."""
    import matplotlib

    rest = f" These are the first {MAX_DRAWN} of {len(claims)}." * (len(claims) > MAX_DRAWN)
    with matplotlib.rc_context(STYLE):
        with reading(folder / "claims.json"):
            figure = draw_effects(claims[:MAX_DRAWN])
        return _save(figure, folder, "main_claims"), CAPTION + rest


def _save(figure: Figure, folder: Path, name: str) -> bytes:
    (folder / "figures").mkdir(exist_ok=True)
    for suffix, metadata in (("pdf", {"CreationDate": None}), ("png", None)):
        image = io.BytesIO()
        figure.savefig(image, format=suffix, dpi=300, metadata=metadata)
        write_atomically(folder / "figures" / f"{name}.{suffix}", image.getvalue())
    return image.getvalue()
