"""The part of a report that shows what an experiment's models scored while they trained."""

from icljax.reporting import Findings, Table
from icljax.reporting.history import history_plot


def with_history(findings: Findings, drawn: bool) -> Findings:
    """The findings with the table "history", and if `drawn` a figure for each watched metric."""
    if "watched" not in findings.tables:
        return findings
    import numpy as np

    from icljax.reporting.rows import mean_row

    by = {}
    for r in findings.tables["watched"].rows:
        by.setdefault((r["watch"], r["model"], int(r["step"]), r["metric"]), []).append(r["score"])
    rows = [
        mean_row(np.array([v]), "seeds", **dict(zip(("learner", "condition", "step", "metric"), k)))
        for k, v in by.items()
    ]
    metrics = dict.fromkeys(row["metric"] for row in rows if drawn)
    plots = [history_plot(rows, metric, f"history{i}") for i, metric in enumerate(metrics)]
    tables = findings.tables | {"history": Table(rows)}
    return findings._replace(tables=tables, plots=[*findings.plots, *plots])
