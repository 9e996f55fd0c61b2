"""Tables, figures and the report page."""

from icljax.reporting.findings import Boundaries, Findings, Line, Matrix, Plot, Table
from icljax.reporting.page import render
from icljax.reporting.plots import plot_agreement, plot_regions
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
    "plot_regions",
    "render",
]
