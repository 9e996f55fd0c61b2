"""Learners, and adapters for the trainable ones."""

from icljax.learners.adapters import Adapter, Full, LoRA, Prefix
from icljax.learners.bayes import Bayes
from icljax.learners.estimators import (
    Averaging,
    CopyLast,
    Estimator,
    LeastSquares,
    Mean,
    NearestNeighbours,
    Zero,
)
from icljax.learners.gaussian_process import GaussianProcess
from icljax.learners.in_context import InContext
from icljax.learners.network import Network
from icljax.learners.penalised import AffineRidge, Lasso, PolynomialRidge, Ridge
from icljax.learners.sizing import count_parameters, sized
from icljax.learners.trees import GreedyTree, SignTree

__all__ = [
    "Adapter",
    "AffineRidge",
    "Averaging",
    "Bayes",
    "CopyLast",
    "Estimator",
    "Full",
    "GaussianProcess",
    "GreedyTree",
    "InContext",
    "Lasso",
    "LeastSquares",
    "LoRA",
    "Mean",
    "NearestNeighbours",
    "Network",
    "PolynomialRidge",
    "Prefix",
    "Ridge",
    "SignTree",
    "Zero",
    "count_parameters",
    "sized",
]
