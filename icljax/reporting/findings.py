"""What an experiment found, and its files."""

import csv
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from icljax.evaluation import Claim, Estimate, Match, estimate
from icljax.runs.files import write_atomically, write_json
from icljax.runs.provenance import environment
from icljax.runs.spec import FORMAT_VERSION

Row = dict[str, Any]


class Line(NamedTuple):
    """How one learner is drawn. `color` is a place in the palette, or None for a grey reference."""

    learner: str
    label: str
    color: int | None = None
    style: str = "-"


class Plot(NamedTuple):
    """A figure of `mean` against column `x` of a table, with one panel for each condition.

    `where` keeps only the rows that have these values in these columns.
    """

    name: str
    caption: str
    lines: list[Line]
    y_label: str
    table: str = "results"
    x: str = "n"
    x_label: str = "Examples in context"
    log_y: bool = True
    where: dict[str, str] | None = None


class Matrix(NamedTuple):
    """Heat maps of a table's `mean` by `row` and `column`, one for each condition.

    `shares` are written in their cells as percentages, with their intervals.
    """

    name: str
    caption: str
    table: str
    shares: bool = False
    where: dict[str, str] | None = None


class Boundaries(NamedTuple):
    """Decision regions, from a table of `pictures.region_rows`."""

    name: str
    caption: str
    table: str = "boundaries"


class Table(NamedTuple):
    """Rows for `NAME.csv`. A table with a caption also appears in the report."""

    rows: list[Row]
    caption: str = ""


class Findings(NamedTuple):
    """`tables` includes "results", with every curve, and "summary", which is printed."""

    title: str
    method: list[str]
    claims: Sequence[Claim | Match]
    tables: dict[str, Table]
    plots: Sequence[Plot | Matrix | Boundaries]


def interval_columns(value: Estimate) -> Row:
    """The columns that every table of estimates ends with."""
    mean, low, high, over, count = value
    return {"mean": mean, "low": low, "high": high, "interval_over": over, "count": count}


def curve_rows(
    learner: str, condition: str, metric: str, scores: Float[np.ndarray, "seeds units N"], unit: str
) -> Iterator[Row]:
    """The rows of `results.csv` for one curve."""
    for n in range(scores.shape[-1]):
        labels = {"learner": learner, "condition": condition, "n": n, "metric": metric}
        yield labels | interval_columns(estimate(scores[..., n], unit))


def save(findings: Findings, folder: Path) -> None:
    """Writes the tables, `claims.json`, and `report.json`, which lays out the page."""
    for name, table in findings.tables.items():
        write_atomically(folder / f"{name}.csv", _csv(table.rows))
    write_json(folder / "claims.json", [claim.record() for claim in findings.claims])
    layout = {
        "format_version": FORMAT_VERSION,
        "title": findings.title,
        "method": findings.method,
        "tables": {name: table.caption for name, table in findings.tables.items() if table.caption},
        "plots": [plot._asdict() | {"kind": type(plot).__name__} for plot in findings.plots],
        "environment": environment(),
    }
    write_json(folder / "report.json", layout)


def _csv(rows: list[Row]) -> str:
    def cell(value: Any) -> Any:
        formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{value}" if formula else value

    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writerow({name: cell(name) for name in rows[0]})
    writer.writerows({name: cell(value) for name, value in row.items()} for row in rows)
    return text.getvalue()


def read_table(folder: Path, name: str) -> list[dict[str, str]]:
    """The rows of `NAME.csv`, as text."""
    with (folder / f"{name}.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
