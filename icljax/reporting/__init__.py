"""Tables, figures and the report page."""

from icljax.reporting.findings import Boundaries, Findings, Line, Matrix, Plot, Table
from icljax.reporting.history import plot_history
from icljax.reporting.page import render
from icljax.reporting.plots import (
    plot_agreement,
    plot_attention,
    plot_implied_weights,
    plot_probes,
    plot_regions,
)
from icljax.reporting.results import Report, Results

__all__ = [
    "Boundaries",
    "Findings",
    "Line",
    "Matrix",
    "Plot",
    "Report",
    "Results",
    "Table",
    "plot_agreement",
    "plot_attention",
    "plot_history",
    "plot_implied_weights",
    "plot_probes",
    "plot_regions",
    "render",
]
