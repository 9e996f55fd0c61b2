"""One panel of curves, or of points over categories, with their intervals."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from icljax.reporting.findings import Line, Plot
from icljax.reporting.names import distinct_labels, line_labels, readable
from icljax.reporting.scales import REFERENCE, ROUNDING_ERROR, Values, spaced
from icljax.reporting.style import MARKERS, PALETTE, as_typed
from icljax.reporting.tables import Row

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

OPEN_INTERVAL = "open interval"  # The `gid` of the arrowheads under intervals that reach too low.
_DASHES = {"long dashes": (0, (9, 2))}
# Points that no line joins show their line's dashes by how their markers are filled.
_FILLS = {"--": "none", ":": "left", "-.": "right", "long dashes": "bottom"}


def _float(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        return np.nan


def _column(rows: Sequence[Row], name: str) -> Values:
    return np.array([_float(row.get(name)) for row in rows])


def _centres(rows: Sequence[Row]) -> Values:
    return np.array([_float(row["median" if "median" in row else "mean"]) for row in rows])


def _tick(plot: Plot, row: Row) -> str:
    return str(row.get("tick", row[plot.x]))


def _looks(lines: Sequence[Line]) -> list[dict[str, Any]]:
    """Each line's colour, dashes and marker. A line that would repeat another gets its own."""
    looks: list[dict[str, Any]] = []
    taken = set()
    for line in lines:
        number = line.color or 0
        while (line.color is None, number, line.style) in taken:
            number += 1
        taken.add((line.color is None, number, line.style))
        look: dict[str, Any] = {"linestyle": _DASHES.get(line.style, line.style)}
        if line.color is None:
            grey = ("0.3", "0.62", "0.0")[number % 3]
            marker = MARKERS[sum("gid" in other for other in looks) % len(MARKERS)]
            look |= {"color": grey, "linewidth": 1.0, "zorder": 2, "gid": REFERENCE}
            looks.append(look | {"marker": marker, "markerfacecolor": "white"})
        else:
            marker = MARKERS[(number + number // len(PALETTE)) % len(MARKERS)]
            look |= {"color": PALETTE[number % len(PALETTE)], "linewidth": 1.4, "zorder": 3}
            looks.append(look | {"marker": marker, "fillstyle": _FILLS.get(line.style, "full")})
    return looks


class Curves:
    """The rows of one figure, from which each of its panels is drawn in the same way."""

    def __init__(self, plot: Plot, rows: Sequence[Row]) -> None:
        learners = {str(row["learner"]) for row in rows}
        self.plot = plot
        self.lines = [line for line in plot.lines if line.learner in learners]
        drawn = {line.learner for line in self.lines}
        self.rows = [row for row in rows if str(row["learner"]) in drawn]
        self.log = plot.log_y and not (_centres(self.rows) < 0).any()
        ticks = {_tick(plot, row): _float(row[plot.x]) for row in self.rows}
        numeric = all(np.isfinite(x) and _float(tick) == x for tick, x in ticks.items())
        self.categories = [] if numeric else list(ticks)

    @property
    def labels(self) -> list[str]:
        """Each line's label."""
        labels = line_labels({line.learner: line.label for line in self.lines})
        return [labels[line.learner] for line in self.lines]

    def label_y(self, axes: Axes) -> None:
        """Names the metric, and says so if the curves are medians."""
        label = readable(self.plot.y_label)
        label += " (median)" if any("median" in row for row in self.rows) else ""
        axes.set_ylabel(label, **as_typed(label))

    def draw(self, axes: Axes, condition: str | None = None) -> list[Line2D]:
        """Draws the rows of one condition, or all rows, and gives the lines for a legend."""
        from matplotlib.ticker import MaxNLocator

        rows = [r for r in self.rows if condition is None or str(r["condition"]) == condition]
        handles = []
        for i, (line, look) in enumerate(zip(self.lines, _looks(self.lines), strict=True)):
            own = [row for row in rows if str(row["learner"]) == line.learner]
            if self.categories:
                beside = 0.6 * ((i + 0.5) / len(self.lines) - 0.5)
                x = np.array([self.categories.index(_tick(self.plot, r)) + beside for r in own])
            else:
                own.sort(key=lambda row: float(row[self.plot.x]))
                x = _column(own, self.plot.x)
            handles.append(self._draw_line(axes, line, look, x, own))
            handles[-1].set_label(self.labels[i])
        axes.set_xlabel(self.plot.x_label, **as_typed(self.plot.x_label))
        if self.categories:
            self._tick_categories(axes)
        elif any("tick" in row for row in rows):
            self._tick_values(axes)
        else:
            whole = bool((_column(rows, self.plot.x) % 1 == 0).all())
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=whole, steps=[1, 2, 5, 10]))
        return handles

    def _draw_line(
        self, axes: Axes, line: Line, look: dict[str, Any], x: Values, rows: Sequence[Row]
    ) -> Line2D:
        from matplotlib.markers import CARETDOWNBASE, CARETUP

        y, colour = _centres(rows), look["color"]
        finite = np.pad(np.isfinite(y), 1)
        # A point with no neighbour has no line to it, and only a marker can show it.
        alone = finite[1:-1] & ~finite[:-2] & ~finite[2:]
        if self.categories:
            look = look | {"linestyle": "none"}
        elif not alone.any():
            marked = line.color is not None and len(x) <= 25 and line.style == "-"
            look = look | ({"markevery": 1 + (len(x) >= 15)} if marked else {"marker": "none"})
        (handle,) = axes.plot(x, y, markersize=4 if self.categories else 3, **look)
        if np.isposinf(y).any():
            at, edge = x[np.isposinf(y)], axes.get_xaxis_transform()
            caret: dict[str, Any] = {"marker": CARETUP, "lw": 0, "transform": edge}
            axes.scatter(at, np.ones_like(at), 70, colour, **caret)
        if line.color is None and not self.categories:
            return handle

        low, high = _column(rows, "low"), _column(rows, "high")
        if self.plot.y_label in ("accuracy", "auc") and not ((y < 0) | (y > 1)).any():
            low, high = low.clip(0), high.clip(max=1)  # A t interval knows no bounds.
        if self.log:
            # Such an interval would fill a log axis to its bottom, so only its upper half is drawn.
            is_open = low < y / 5
            low = np.where(is_open, y, low)
            if (is_open := is_open & (y > ROUNDING_ERROR)).any():
                arrow: dict[str, Any] = {"marker": CARETDOWNBASE, "lw": 0, "gid": OPEN_INTERVAL}
                axes.scatter(x[is_open], y[is_open], 90, colour, alpha=0.45, **arrow)
        if self.categories or alone.any():
            axes.vlines(x, low, high, color=colour, linewidth=0.9)
        else:
            axes.fill_between(x, low, high, color=colour, alpha=0.15, linewidth=0)
        return handle

    def _tick_categories(self, axes: Axes) -> None:
        labels = list(distinct_labels(self.categories).values())
        crowded = len(labels) * max(map(len, labels)) > 30
        slant: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
        slant = slant if crowded else {}
        axes.set_xticks(range(len(labels)), labels, **as_typed(*labels), **slant)
        axes.set_xlim(-0.5, len(labels) - 0.5)
        axes.grid(False, axis="x")

    def _tick_values(self, axes: Axes) -> None:
        """Labels the swept values as they were typed, on a log axis if they span a wide range."""
        ticks = {float(row[self.plot.x]): _tick(self.plot, row) for row in self.rows}
        places = np.array(sorted(ticks))
        positive = places[places > 0]
        if places[0] >= 0 and len(positive) and positive[-1] >= 10 * positive[0]:
            if places[0] == 0:
                axes.set_xscale("symlog", linthresh=positive[0], linscale=0.6)
            else:
                axes.set_xscale("log")
            axes.minorticks_off()
        along = axes.xaxis.get_transform().transform(places)
        share = (2 + max(map(len, ticks.values()))) / 36
        shown = spaced(list(places), along, share * (along[-1] - along[0]))
        axes.set_xticks(shown, [ticks[place] for place in shown])
