"""Curves over the steps of training, from the scores of watches."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from icljax.core import InputError
from icljax.core.errors import unknown
from icljax.reporting.findings import Findings, Line, Plot, Row, Table
from icljax.reporting.models import watched_table
from icljax.reporting.names import is_error
from icljax.reporting.plots import plot_rows
from icljax.reporting.rows import mean_row
from icljax.runs import Trained

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _rows(watched: Table) -> list[Row]:
    """A row for each watch, metric and step, with an interval over the seeds that reached it."""
    by_seed = defaultdict(list)
    for row in watched.rows:
        by_seed[row["watch"], row["model"], int(row["step"]), row["metric"]].append(row["score"])
    return [
        mean_row(np.array(scores), learner=watch, condition=model, step=step, metric=metric)
        for (watch, model, step, metric), scores in by_seed.items()
    ]


def _plot(rows: Sequence[Row], metric: str, name: str = "history") -> Plot:
    """The figure of one metric, with a line for each watch."""
    watches = dict.fromkeys(row["learner"] for row in rows if row["metric"] == metric)
    lines = [Line(watch, watch, i) for i, watch in enumerate(watches)]
    caption = "Scores during training, on fixed prompts. Bands are 95% t intervals over the seeds."
    axes = (metric, "history", "step", "Step", is_error(metric))
    return Plot(name, caption, lines, *axes, where={"metric": metric})


def with_history(findings: Findings, drawn: bool) -> Findings:
    """The findings with the table "history", and if `drawn` a figure for each watched metric."""
    if not (rows := _rows(findings.tables.get("watched", Table([])))):
        return findings
    metrics = dict.fromkeys(row["metric"] for row in rows if drawn)
    plots = [_plot(rows, metric, f"history{i}") for i, metric in enumerate(metrics)]
    tables = findings.tables | {"history": Table(rows)}
    return findings._replace(tables=tables, plots=[*findings.plots, *plots])


def plot_history(
    models: Trained | Sequence[Trained], metric: str | None = None, ax: Axes | None = None
) -> Axes:
    """The scores of a model's watches by step, or their means over a list of seeds."""
    seeds = [models] if isinstance(models, Trained) else models
    rows = _rows(watched_table({"": seeds}, range(len(seeds))))
    if not (metrics := [row["metric"] for row in rows]):
        raise InputError("the model was not watched. Pass watch=task to icljax.train.")
    if (metric := metric or metrics[0]) not in metrics:
        raise InputError(unknown("metric", metric, set(metrics)))
    return plot_rows([r for r in rows if r["metric"] == metric], _plot(rows, metric), ax)
