"""The part of a report that shows what an experiment's models scored while they trained."""

from icljax.experiments.experiment import Experiment, Models
from icljax.reporting import Findings, Table
from icljax.reporting.history import history_plot, history_rows


def with_history(findings: Findings, experiment: Experiment, models: Models) -> Findings:
    """The findings with the table `history`, and a figure for each metric of the field `watch`."""
    rows = [
        row
        for label, seeds in models.items()
        if experiment.watches(label)
        for row in history_rows(seeds, label)
    ]
    if not rows:
        return findings
    metrics = dict.fromkeys(row["metric"] for row in rows) if experiment.watch else {}
    plots = [history_plot(rows, metric, f"history{i}") for i, metric in enumerate(metrics)]
    tables = findings.tables | {"history": Table(rows)}
    return findings._replace(tables=tables, plots=[*findings.plots, *plots])
