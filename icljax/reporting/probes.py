"""The picture of what probes read from each layer."""

from __future__ import annotations

from typing import TYPE_CHECKING

from icljax.analysis import Probes
from icljax.reporting.findings import Line, Plot, interval_columns
from icljax.reporting.plots import plot_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_probes(probes: Probes, ax: Axes | None = None) -> Axes:
    """Each layer's R² on held-out prompts, beside the control's. Layer 0 is the embedding."""
    rows = [
        {"learner": name, "layer": layer} | interval_columns(score)
        for name, scores in probes._asdict().items()
        for layer, score in enumerate(scores)
    ]
    lines = [Line("model", "Model", 0), Line("control", "Control", 1, "--")]
    return plot_rows(rows, Plot("", "", lines, "Held-out R²", "", "layer", "Layer", False), ax)
