"""What an experiment found, and its files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from icljax.evaluation import Estimate
from icljax.evaluation.claims import AnyClaim
from icljax.evaluation.intervals import Statistic
from icljax.evaluation.scores import Scores, Table
from icljax.reporting import verdicts
from icljax.reporting.names import line_labels
from icljax.reporting.tables import Row, reading, write_table
from icljax.runs.files import read_json, write_json
from icljax.runs.provenance import environment
from icljax.runs.spec import FORMAT_VERSION


class Line(NamedTuple):
    """How one learner is drawn. `color` is a place in the palette, or None for a grey reference."""

    learner: str
    label: str
    color: int | None = None
    style: str = "-"


class Plot(NamedTuple):
    """A figure of `mean` against column `x` of a table, with one panel for each condition.

    `where` keeps only the rows that have these values in these columns. A table may have a
    `median` column in place of `mean`, and a `tick` column that labels the values of `x`. Values or
    ticks that are not numbers are categories, which no line joins. `log_y` is ignored if a curve is
    negative.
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
    log_x: bool = False


class Matrix(NamedTuple):
    """Heat maps of a table's `mean` by `row` and `column`, one for each condition.

    `shares` are written in their cells as percentages, with their intervals. Otherwise the colours
    run from −2 to 2, unless a `value_label` names the values, whose own range then sets them.

    Attributes:
      marked: Puts a dot on the "max" or the "min" of each row.
      from_zero: The colours start at zero, as suits an attention pattern.
    """

    name: str
    caption: str
    table: str
    shares: bool = False
    where: dict[str, str] | None = None
    value_label: str = ""
    x_label: str = ""
    y_label: str = ""
    marked: str = ""
    from_zero: bool = False


class Boundaries(NamedTuple):
    """Decision regions, from a table of `pictures.region_rows`."""

    name: str
    caption: str
    table: str = "boundaries"


class Findings(NamedTuple):
    """What an experiment's report says.

    Attributes:
      tables: Includes "results", with every curve, and "summary". The terminal shows the summary,
        or else a smaller table called "overview" if there is one.
      headline: Each (learner, condition)'s one score for each `[seed, test unit]`, by which a sweep
        compares its settings. It is not saved.
      answer: What the report opens with. By default, it quotes the main claims by their verdicts.
      scores: What it was all computed from. The report stores them, seed by seed.
    """

    title: str
    method: list[str]
    claims: Sequence[AnyClaim]
    tables: dict[str, Table]
    plots: Sequence[Plot | Matrix | Boundaries]
    headline: Mapping[tuple[str, str], np.ndarray] | None = None
    answer: str = ""
    scores: Scores | None = None

    @property
    def unit(self) -> str:
        """What the headline's scores were measured on."""
        return self.scores.unit if self.scores and self.scores.series else "test units"


class Layout(NamedTuple):
    """What `report.json` says of the page. `tables` holds the captions by table name."""

    title: str
    method: list[str]
    tables: dict[str, str]
    plots: list[Plot | Matrix | Boundaries]
    environment: dict[str, Any]
    answer: str = ""


def learner_labels(plots: Sequence[Plot | Matrix | Boundaries]) -> dict[str, str]:
    """What each learner is called in the first legend that has it."""
    labels: dict[str, str] = {}
    for plot in plots:
        if isinstance(plot, Plot):
            labels = line_labels({line.learner: line.label for line in plot.lines}) | labels
    return labels


def interval_columns(value: Estimate, statistic: Statistic = "mean") -> Row:
    """The columns that every table of estimates ends with. The first is named for the statistic."""
    centre, low, high, over, count = value
    return {statistic: centre, "low": low, "high": high, "interval_over": over, "count": count}


def save(findings: Findings, folder: Path) -> None:
    """Writes the tables, `claims.json`, and `report.json`, which lays out the page."""
    schemas = {name: write_table(folder, name, rows) for name, (rows, _) in findings.tables.items()}
    main_first = sorted(findings.claims, key=lambda claim: not claim.main)
    write_json(folder / "claims.json", [claim.record() for claim in main_first])
    layout = {
        "format_version": FORMAT_VERSION,
        "title": findings.title,
        "answer": findings.answer,
        "method": findings.method,
        "tables": {name: table.caption for name, table in findings.tables.items() if table.caption},
        "plots": [plot._asdict() | {"kind": type(plot).__name__} for plot in findings.plots],
        "environment": environment(),
        "schemas": schemas,
    }
    write_json(folder / "report.json", layout)


def _read_plot(entry: dict[str, Any]) -> Plot | Matrix | Boundaries:
    fields = dict(entry)
    kind = {"Plot": Plot, "Matrix": Matrix, "Boundaries": Boundaries}[fields.pop("kind", "Plot")]
    if kind is Plot:
        fields["lines"] = [Line(*line) for line in fields["lines"]]
    return kind(**fields | {"name": str(fields["name"]), "table": str(fields["table"])})


def read_layout(folder: Path, fix: str = "Run the experiment again.") -> Layout:
    """Reads `report.json`."""
    saved = read_json(folder / "report.json", fix)
    with reading(folder / "report.json"):
        captions = {name: str(caption) for name, caption in saved["tables"].items()}
        plots = [_read_plot(entry) for entry in saved["plots"]]
        method, versions = list(saved["method"]), dict(saved["environment"])
        return Layout(saved["title"], method, captions, plots, versions, saved.get("answer", ""))


def read_claims(folder: Path) -> list[dict[str, Any]]:
    """Reads `claims.json`."""
    claims = read_json(folder / "claims.json", "Run the experiment again.")
    with reading(folder / "claims.json"):
        if not isinstance(claims, list):
            raise TypeError("it is not a list")
        for claim in claims:  # These read every field that a report shows.
            verdicts.for_terminal([claim])
            verdicts.effect(claim)
    return claims
