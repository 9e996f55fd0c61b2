"""Tables, figures and the report page."""

from icljax.reporting.findings import Boundaries, Findings, Line, Matrix, Plot, Table
from icljax.reporting.models import Models
from icljax.reporting.page import render
from icljax.reporting.plots import (
    plot_agreement,
    plot_attention,
    plot_history,
    plot_implied_weights,
    plot_probes,
    plot_regions,
)
from icljax.reporting.results import Report, Results
from icljax.reporting.rows import interval_note, lines, mean_row, result_rows

__all__ = [
    "Boundaries",
    "Findings",
    "Line",
    "Matrix",
    "Models",
    "Plot",
    "Report",
    "Results",
    "Table",
    "interval_note",
    "lines",
    "mean_row",
    "plot_agreement",
    "plot_attention",
    "plot_history",
    "plot_implied_weights",
    "plot_probes",
    "plot_regions",
    "render",
    "result_rows",
]
