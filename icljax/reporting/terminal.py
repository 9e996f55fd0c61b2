"""What the terminal shows when a run ends."""

from pathlib import Path

from icljax.reporting import text, verdicts
from icljax.reporting.findings import Findings, learner_labels
from icljax.reporting.names import labelled


def closing_screen(findings: Findings, folder: Path) -> str:
    """A table, the main verdicts, and the path of the report."""
    tables, labels = findings.tables, learner_labels(findings.plots)
    shown = [tables.get("overview") or tables["summary"], tables.get("differences")]
    parts = [
        f"{verdicts.wrapped(table.caption)}\n{text.table(labelled(table.rows, labels))}".strip()
        for table in shown
        if table
    ]
    parts.append(verdicts.for_terminal([claim.record() for claim in findings.claims]))
    return "\n" + "\n\n".join([*filter(None, parts), f"Report: {folder / 'report.html'}"])
