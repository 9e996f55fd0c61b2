"""Curves, intervals and claims."""

from icljax.evaluation.claims import Claim
from icljax.evaluation.curves import curves
from icljax.evaluation.domains import Adaptation
from icljax.evaluation.intervals import Estimate, estimate

__all__ = ["Adaptation", "Claim", "Estimate", "curves", "estimate"]
