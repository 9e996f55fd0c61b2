"""Curves over the steps of training, from the scores of watches."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from icljax.core import InputError
from icljax.core.errors import unknown
from icljax.evaluation import estimate
from icljax.reporting.findings import Line, Plot, Row, interval_columns
from icljax.reporting.names import is_error
from icljax.reporting.plots import plot_rows
from icljax.runs import Trained

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def history_rows(seeds: Sequence[Trained], condition: str = "") -> Iterator[Row]:
    """A row for each watch, metric and step, with an interval over the seeds that reached it."""
    import pandas

    scores = pandas.concat([model.history for model in seeds])
    for (watch, metric, step), group in scores.groupby(["watch", "metric", "step"], sort=False):
        labels = {"learner": watch, "condition": condition, "step": int(step), "metric": metric}
        yield labels | interval_columns(estimate(group["score"].to_numpy()[None], "seeds"))


def history_plot(rows: Sequence[Row], metric: str, name: str = "history") -> Plot:
    """The figure of one metric, with a line for each watch."""
    watches = dict.fromkeys(row["learner"] for row in rows if row["metric"] == metric)
    lines = [Line(watch, watch, i) for i, watch in enumerate(watches)]
    caption = "Scores during training, on fixed prompts. Bands are 95% t intervals over the seeds."
    axes = (metric, "history", "step", "Step", is_error(metric))
    return Plot(name, caption, lines, *axes, where={"metric": metric})


def plot_history(
    models: Trained | Sequence[Trained], metric: str | None = None, ax: Axes | None = None
) -> Axes:
    """The scores of a model's watches by step, or their means over a list of seeds."""
    rows = list(history_rows([models] if isinstance(models, Trained) else models))
    if not (metrics := [row["metric"] for row in rows]):
        raise InputError("the model was not watched. Pass watch=task to icljax.train.")
    if (metric := metric or metrics[0]) not in metrics:
        raise InputError(unknown("metric", metric, set(metrics)))
    return plot_rows([r for r in rows if r["metric"] == metric], history_plot(rows, metric), ax)
