"""One panel of curves, or of points over categories, with their intervals."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from icljax.reporting.findings import Line, Plot
from icljax.reporting.names import distinct_labels, line_labels, readable
from icljax.reporting.scales import REFERENCE, ROUNDING_ERROR
from icljax.reporting.style import MARKERS, PALETTE, as_typed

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


def _looks(lines: Sequence[Line]) -> list[dict[str, Any]]:
    """Each line's colour, dashes and marker. A line that would repeat another gets new ones."""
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
    """The rows of one figure, from which each of its panels is drawn in the same way.

    `points` has the numbers `x`, `y`, `low` and `high`, and `learner`, `condition` and `tick`.
    """

    def __init__(self, plot: Plot, rows: Iterable[Mapping[str, Any]]) -> None:
        import pandas

        table = pandas.DataFrame(list(map(dict, rows)), dtype=object)
        self.plot, self.is_median, self.has_ticks = plot, "median" in table, "tick" in table
        learners = table["learner"].map(str)
        self.lines = [line for line in plot.lines if (learners == line.learner).any()]
        labels = line_labels({line.learner: line.label for line in self.lines})
        self.labels = [labels[line.learner] for line in self.lines]
        table = table[learners.isin(labels)]
        numbers = table.reindex(columns=["low", "high"]).assign(
            x=table[plot.x], y=table["median" if self.is_median else "mean"]
        )
        texts = table.reindex(columns=["learner", "condition"]).assign(
            tick=table["tick" if self.has_ticks else plot.x]
        )
        self.points = points = numbers.map(_float).join(texts.map(str))
        self.log = plot.log_y and not (points.y < 0).any()
        is_numeric = (np.isfinite(points.x) & (points.tick.map(_float) == points.x)).all()
        self.categories = [] if is_numeric else list(points.tick.unique())

    def label_y(self, axes: Axes) -> None:
        """Names the metric, and says so if the curves are medians."""
        label = readable(self.plot.y_label) + " (median)" * self.is_median
        axes.set_ylabel(label, **as_typed(label))

    def draw(self, axes: Axes, condition: str | None = None) -> list[Line2D]:
        """Draws the rows of one condition, or all rows, and gives the lines for a legend."""
        from matplotlib.ticker import MaxNLocator

        panel = self.points[(self.points.condition == condition) | (condition is None)]
        handles = []
        for i, (line, look) in enumerate(zip(self.lines, _looks(self.lines), strict=True)):
            points = panel[panel.learner == line.learner]
            if self.categories:
                beside = 0.6 * ((i + 0.5) / len(self.lines) - 0.5)
                points = points.assign(x=[self.categories.index(t) + beside for t in points.tick])
            look["label"] = self.labels[i]
            handles.append(self._draw_line(axes, line, look, points.sort_values("x")))
        axes.set_xlabel(self.plot.x_label, **as_typed(self.plot.x_label))
        if self.categories:
            _tick_categories(axes, self.categories)
        elif self.has_ticks:
            _tick_values(axes, dict(zip(self.points.x, self.points.tick, strict=True)))
        elif self.plot.log_x:
            _tick_powers(axes, self.points.x.max() / self.points.x.min())
        else:
            whole = all(panel.x % 1 == 0)
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=whole, steps=[1, 2, 5, 10]))
        return handles

    def _draw_line(self, axes: Axes, line: Line, look: dict[str, Any], points: Any) -> Line2D:
        from matplotlib.markers import CARETDOWNBASE, CARETUP

        x, y, low, high = points[["x", "y", "low", "high"]].to_numpy(float).T
        colour = look["color"]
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


def _tick_categories(axes: Axes, names: Sequence[str]) -> None:
    labels = list(distinct_labels(names).values())
    slant: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
    is_crowded = len(labels) * max(map(len, labels)) > 30
    axes.set_xticks(range(len(labels)), labels, **as_typed(*labels), **slant if is_crowded else {})
    axes.set_xlim(-0.5, len(labels) - 0.5)
    axes.grid(False, axis="x")


def _tick_powers(axes: Axes, span: float) -> None:
    """A log axis with room for its labels, even if it spans no power of ten."""
    from matplotlib import ticker

    axes.set_xscale("log")
    axes.xaxis.set_minor_formatter(ticker.NullFormatter())
    if span < 15:
        few = ticker.MaxNLocator(3) if span < 5 else ticker.LogLocator(subs=(1, 2, 5))
        axes.xaxis.set(major_locator=few, major_formatter=ticker.EngFormatter(sep=""))


def _tick_values(axes: Axes, ticks: Mapping[float, str]) -> None:
    """Labels the swept values as they were typed, on a log axis if they span a wide range."""
    places = np.array(sorted(ticks))
    positive = places[places > 0]
    if places[0] >= 0 and len(positive) and positive[-1] >= 10 * positive[0]:
        axes.set_xscale("symlog", linthresh=positive[0], linscale=0.6)  # It has room for a zero.
        axes.minorticks_off()
    along = dict(zip(places, axes.xaxis.get_transform().transform(places), strict=True))
    label_width = np.ptp([*along.values()]) * (2 + max(map(len, ticks.values()))) / 36
    shown = [places[0]]
    for place in places[1:]:
        if along[place] - along[shown[-1]] >= label_width:
            shown.append(place)
    axes.set_xticks(shown, [ticks[place] for place in shown])
