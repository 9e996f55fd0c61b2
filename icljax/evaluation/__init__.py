"""The evaluator, intervals and claims."""

from icljax.evaluation.agreements import Agreement, agreement, implied_weights
from icljax.evaluation.baselines import references
from icljax.evaluation.claims import (
    Claim,
    Judged,
    Match,
    judge,
    no_worse,
    positive,
    reaches,
    undecided,
    within,
)
from icljax.evaluation.conditions import Domains, Prompts
from icljax.evaluation.decisions import Regions, regions
from icljax.evaluation.evaluator import compare, curves, score, seed_keys
from icljax.evaluation.fine_tuning import Adaptation, FineTuned, GivenTasks, Recipe
from icljax.evaluation.intervals import Estimate, estimate
from icljax.evaluation.metrics import Measure
from icljax.evaluation.scores import ByUnit, Scores, Series
from icljax.evaluation.task_audit import Audit, audit
from icljax.evaluation.thresholds import Thresholds
from icljax.evaluation.watch import Watch

__all__ = [
    "Adaptation",
    "Agreement",
    "Audit",
    "ByUnit",
    "Claim",
    "Domains",
    "Estimate",
    "FineTuned",
    "GivenTasks",
    "Judged",
    "Match",
    "Measure",
    "Prompts",
    "Recipe",
    "Regions",
    "Scores",
    "Series",
    "Thresholds",
    "Watch",
    "agreement",
    "audit",
    "compare",
    "curves",
    "estimate",
    "implied_weights",
    "judge",
    "no_worse",
    "positive",
    "reaches",
    "references",
    "regions",
    "score",
    "seed_keys",
    "undecided",
    "within",
]
