"""The rows of tables and the lines of figures that most reports make from their scores."""

from collections.abc import Iterable, Mapping
from typing import Any

from icljax.evaluation import ByUnit, Scores
from icljax.evaluation.intervals import SHARED_UNITS, estimate, interval_of
from icljax.reporting.figures import REFERENCE_STYLES
from icljax.reporting.findings import Line, interval_columns
from icljax.reporting.tables import Row


def mean_row(values: ByUnit, unit: str = "prompts", /, **labels: Any) -> Row:
    """Some labels, and then a mean with its interval."""
    return labels | interval_columns(interval_of(values, unit))


def result_rows(
    scores: Scores, options: Mapping[str, Any] | None = None, **labels: Any
) -> list[Row]:
    """Every curve, in the columns of `results.csv`.

    `options` go to `estimate`, and `labels` add columns or overwrite them.
    """
    rows, options = [], options or {}
    for (learner, condition, metric), (values, sizes, unit) in scores.series.items():
        for column, n in enumerate(sizes):
            row = {"learner": learner, "condition": condition, "n": int(n), "metric": metric}
            value = estimate(values[..., column], unit, **options)
            rows.append(row | interval_columns(value, options.get("statistic", "mean")) | labels)
    return rows


def interval_note(scores: Scores, count: int = 0) -> str:
    """Says what the intervals are over: by default, all the units of the first series."""
    values, _, unit = next(iter(scores.series.values()))
    seeds, count = len(values), count or values.shape[1]
    if seeds > 1 and unit in SHARED_UNITS:
        return f"95% t intervals over {seeds} seeds and the {count:,} test {unit} that they share."
    if seeds > 1:
        return f"95% t intervals over {seeds} seeds, each with its own {count:,} test {unit}."
    return f"95% t intervals over {count:,} test {unit}, for one training seed."


def lines(trained: Iterable[str], references: Iterable[str] = ()) -> list[Line]:
    """Trained learners in colour, references in grey. A fused model overlaps, so is dotted."""
    coloured = {name: ":" if name.endswith("_fused") else "-" for name in trained}
    grey = [name for name in references if name not in coloured]
    return [Line(name, name, i, style) for i, (name, style) in enumerate(coloured.items())] + [
        Line(name, name, style=REFERENCE_STYLES[i % len(REFERENCE_STYLES)])
        for i, name in enumerate(grey)
    ]


def seed_lines(scores: Scores) -> list[Line]:
    """A line for each of the first six seeds, for curves that a mean over seeds would blur."""
    return [Line(f"seed {seed}", f"Seed {seed}", i) for i, seed in enumerate(scores.seeds[:6])]
