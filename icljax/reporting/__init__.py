"""Tables, figures and the report page."""

from icljax.reporting.findings import Findings, Line, Plot, Table
from icljax.reporting.page import render

__all__ = ["Findings", "Line", "Plot", "Table", "render"]
