"""Learners, and adapters for the trainable ones."""

from icljax.learners.adapters import Adapter, Full, LoRA, Prefix
from icljax.learners.bayes import Bayes
from icljax.learners.estimators import LeastSquares
from icljax.learners.in_context import InContext

__all__ = ["Adapter", "Bayes", "Full", "InContext", "LeastSquares", "LoRA", "Prefix"]
