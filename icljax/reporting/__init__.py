"""Tables, figures and the report page."""

from icljax.reporting.findings import Boundaries, Findings, Line, Matrix, Plot, Table
from icljax.reporting.page import render

__all__ = ["Boundaries", "Findings", "Line", "Matrix", "Plot", "Table", "render"]
