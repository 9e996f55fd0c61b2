"""Rows of tables and lines of figures that several reports share."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from icljax.core import Task
from icljax.evaluation import estimate
from icljax.evaluation.conditions import context_sizes
from icljax.evaluation.errors import Errors, Scores
from icljax.reporting import Line
from icljax.reporting.figures import REFERENCE_STYLES
from icljax.reporting.findings import Row, curve_rows, interval_columns

RELATIVE = {"metric": "relative_error"}
Y_LABEL = "Relative error"


def error_rows(errors: Errors, condition: str, **labels: object) -> Iterator[Row]:
    """Every learner's curves for `results.csv`, relative and raw."""
    for name, raw in errors.raw.items():
        for metric, curves in (("relative_error", errors.relative(name)), ("squared_error", raw)):
            for row in curve_rows(name, condition, metric, curves, "prompts"):
                yield row | labels


def task_rows(
    learner: str, condition: str, metric: str, scores: np.ndarray, task: Task, unit: str = "prompts"
) -> Iterator[Row]:
    """A curve for `results.csv`. It is one point if the task scores only some of its rows."""
    return curve_rows(learner, condition, metric, scores, unit, sizes=context_sizes(task))


def summary_row(scores: Scores, unit: str = "prompts", /, **labels: object) -> Row:
    """A mean with its interval."""
    return labels | interval_columns(estimate(scores, unit))


def lines(trained: Sequence[str], references: Iterable[str] = ()) -> list[Line]:
    """Trained learners in colour, references in grey. A fused model overlaps, so is dotted."""
    styles = REFERENCE_STYLES
    return [
        Line(name, name, i, ":" if name.endswith("_fused") else "-")
        for i, name in enumerate(trained)
    ] + [Line(name, name, style=styles[i % len(styles)]) for i, name in enumerate(references)]
