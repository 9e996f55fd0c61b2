"""Curves, intervals and claims."""

from icljax.evaluation.baselines import references
from icljax.evaluation.claims import Claim, Match
from icljax.evaluation.curves import compare, curves
from icljax.evaluation.decisions import Agreement, Regions, agreement, regions
from icljax.evaluation.domains import Adaptation
from icljax.evaluation.intervals import Estimate, estimate
from icljax.evaluation.task_audit import Audit, audit

__all__ = [
    "Adaptation",
    "Agreement",
    "Audit",
    "Claim",
    "Estimate",
    "Match",
    "Regions",
    "agreement",
    "audit",
    "compare",
    "curves",
    "estimate",
    "references",
    "regions",
]
