"""Learners, and adapters for the trainable ones."""

from icljax.learners.adapters import Adapter, Full, LoRA, Prefix
from icljax.learners.amortized import CNP, MeanRule
from icljax.learners.bayes import Bayes
from icljax.learners.bayes_classifier import BayesClassifier
from icljax.learners.constructions import (
    Constructed,
    construct_amortized,
    construct_gradient_step,
    construct_matchnet,
    construct_protonet,
)
from icljax.learners.discrete_bayes import DiscreteBayes
from icljax.learners.estimators import (
    Averaging,
    CopyLast,
    Estimator,
    Mean,
    NearestNeighbours,
    Zero,
)
from icljax.learners.gaussian_process import GaussianProcess
from icljax.learners.gradient_based import MAML
from icljax.learners.in_context import InContext
from icljax.learners.least_squares import LeastSquares
from icljax.learners.logistic import LogisticRegression
from icljax.learners.metric_based import FixedMatchNet, FixedProtoNet, MatchNet, ProtoNet
from icljax.learners.network import Network
from icljax.learners.penalised import AffineRidge, Lasso, PolynomialRidge, Ridge
from icljax.learners.selector import Selector
from icljax.learners.similarity import SimilarityInContext, Standardised
from icljax.learners.sizing import count_parameters, sized
from icljax.learners.trees import GreedyTree, SignTree

__all__ = [
    "CNP",
    "MAML",
    "Adapter",
    "AffineRidge",
    "Averaging",
    "Bayes",
    "BayesClassifier",
    "Constructed",
    "CopyLast",
    "DiscreteBayes",
    "Estimator",
    "FixedMatchNet",
    "FixedProtoNet",
    "Full",
    "GaussianProcess",
    "GreedyTree",
    "InContext",
    "Lasso",
    "LeastSquares",
    "LoRA",
    "LogisticRegression",
    "MatchNet",
    "Mean",
    "MeanRule",
    "NearestNeighbours",
    "Network",
    "PolynomialRidge",
    "Prefix",
    "ProtoNet",
    "Ridge",
    "Selector",
    "SignTree",
    "SimilarityInContext",
    "Standardised",
    "Zero",
    "construct_amortized",
    "construct_gradient_step",
    "construct_matchnet",
    "construct_protonet",
    "count_parameters",
    "sized",
]
