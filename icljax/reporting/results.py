"""Scores and reports as objects, which a notebook shows as a table and a figure."""

import base64
import dataclasses
import html
import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from icljax.core import InputError, Task, kind_of
from icljax.core.errors import unknown
from icljax.core.extras import optional
from icljax.evaluation import Estimate, estimate
from icljax.reporting import text
from icljax.reporting.figures import REFERENCE_STYLES, read_plot
from icljax.reporting.findings import Line, Plot, Row, curve_rows, interval_columns, read_table
from icljax.reporting.plots import plot_rows
from icljax.runs.files import read_json


def _choose(what: str, name: str, known: Mapping[str, Any]) -> Any:
    if name not in known:
        raise InputError(unknown(what, name, known))
    return known[name]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Results:
    """Each learner's score on the same prompts, at every context length.

    Attributes:
      references: The names among `scores` that are the task's reference learners.
    """

    task: Task
    scores: Mapping[str, Float[np.ndarray, "prompts N"]]
    references: tuple[str, ...] = ()

    def rows(self) -> list[Row]:
        """Means with 95% intervals, in the columns of `results.csv`."""
        condition, metric = kind_of(type(self.task)), self.task.metric_name
        return [
            row
            for name, values in self.scores.items()
            for row in curve_rows(name, condition, metric, values[None], "prompts")
        ]

    def to_frame(self) -> Any:
        """`rows` as a pandas data frame."""
        return optional("pandas", "notebook").DataFrame(self.rows())

    def difference(self, first: str, second: str, n: int | None = None) -> Estimate:
        """The first's score less the second's, paired, with n examples or averaged over all."""
        gap = _choose("learner", first, self.scores) - _choose("learner", second, self.scores)
        if n is not None and not 0 <= n < gap.shape[1]:
            raise InputError(f"n must be from 0 to {gap.shape[1] - 1}, not {n}.")
        return estimate((gap.mean(axis=1) if n is None else gap[:, n])[None], "prompts")

    def plot(self, ax: Axes | None = None) -> Axes:
        """Score by context length. References are grey."""
        own = [name for name in self.scores if name not in self.references]
        lines = [Line(name, name, i) for i, name in enumerate(own)] + [
            Line(name, name.replace("_", " "), style=REFERENCE_STYLES[i % len(REFERENCE_STYLES)])
            for i, name in enumerate(self.references)
        ]
        label = self.task.metric_name.replace("_", " ").capitalize()
        return plot_rows(
            self.rows(), Plot("", "", lines, label, log_y=self.task.lower_is_better), ax
        )

    def _summary(self) -> list[Row]:
        def cell(values: np.ndarray) -> str:
            row = interval_columns(estimate(values[None], "prompts"))
            return f"{row['mean']:.3g} ± {row['high'] - row['mean']:.2g}"

        last = self.task.points - 1
        return [
            {self.task.metric_name: name}
            | {f"n = {n}": cell(v[:, n]) for n in (0, last // 2, last)}
            for name, v in self.scores.items()
        ]

    def __repr__(self) -> str:
        return text.table(self._summary())

    def _repr_html_(self) -> str:
        figure, image = Figure(figsize=(5.5, 3.8), layout="constrained"), io.BytesIO()
        self.plot(figure.subplots())
        figure.savefig(image, format="png", dpi=200)
        rows = self._summary()
        grid = [("th", rows[0]), *(("td", row.values()) for row in rows)]
        lines = ["".join(f"<{tag}>{html.escape(c)}</{tag}>" for c in cells) for tag, cells in grid]
        data = base64.b64encode(image.getvalue()).decode()
        return (
            f"<table><tr>{'</tr><tr>'.join(lines)}</tr></table>"
            f'<img width="550" alt="Score by context length" src="data:image/png;base64,{data}">'
        )


class Report:
    """The results folder of an experiment. A notebook shows its page."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser()
        fix = "Pass a folder like WORKDIR/NAME-HASH."
        self._layout = read_json(self.folder / "report.json", fix)
        self.claims: list[dict[str, Any]] = read_json(self.folder / "claims.json", fix)

    def to_frame(self, table: str = "results") -> Any:
        """One of the CSV files, or "claims", as a pandas data frame."""
        pandas, paths = (
            optional("pandas", "notebook"),
            {p.stem: p for p in self.folder.glob("*.csv")},
        )
        if table == "claims":
            return pandas.DataFrame(self.claims)
        return pandas.read_csv(_choose("table", table, paths))

    def plot(
        self, condition: str | None = None, ax: Axes | None = None, *, name: str | None = None
    ) -> Axes:
        """One panel of a figure of curves; by default, the first of the first."""
        plots = {p["name"]: read_plot(p) for p in self._layout["plots"] if "lines" in p}
        plot = _choose("figure", name or next(iter(plots), ""), plots)
        panels: dict[str, list[dict[str, str]]] = {}
        for row in read_table(self.folder, plot.table):
            if (plot.where or {}).items() <= row.items():
                panels.setdefault(row["condition"], []).append(row)
        condition = next(iter(panels)) if condition is None else condition
        ax = plot_rows(_choose("condition", condition, panels), plot, ax)
        ax.set_title(condition.replace("_", " "))
        return ax

    def __repr__(self) -> str:
        summary = text.table(read_table(self.folder, "summary"))
        return f"{summary}\n\n{text.verdicts(self.claims)}".rstrip()

    def _repr_html_(self) -> str:
        page = html.escape((self.folder / "report.html").read_text(encoding="utf-8"))
        return (
            f'<iframe sandbox srcdoc="{page}" width="100%" height="720" style="border:0"></iframe>'
        )
