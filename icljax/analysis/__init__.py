"""What is inside a model: activations, patches, probes, read-outs and attention heads."""

from icljax.analysis.heads import ablated, head_scores
from icljax.analysis.order import order_sensitivity
from icljax.analysis.probes import Probes, probe, read_outs
from icljax.learners.neural.inspection import activations, patched

__all__ = [
    "Probes",
    "ablated",
    "activations",
    "head_scores",
    "order_sensitivity",
    "patched",
    "probe",
    "read_outs",
]
