"""Learners, and adapters for the trainable ones."""

# Importing a module registers its kinds. `__all__` lists the classes that are also used by name.
# ruff: noqa: F401
from icljax.learners.adapters import Adapter, Full, LoRA, Prefix
from icljax.learners.bayes.classifier import BayesClassifier
from icljax.learners.bayes.discrete import DiscreteBayes, Elimination, VersionSpace
from icljax.learners.bayes.gaussian import Bayes, GaussianProcess
from icljax.learners.classical.estimators import (
    Averaging,
    CopyLast,
    Estimator,
    Mean,
    NearestNeighbours,
    Zero,
)
from icljax.learners.classical.iterative import (
    GDPlusPlus,
    GradientDescent,
    Newton,
    OnlineGradientDescent,
)
from icljax.learners.classical.linear import (
    AffineRidge,
    Lasso,
    LeastSquares,
    PolynomialRidge,
    Ridge,
)
from icljax.learners.classical.logistic import LogisticRegression
from icljax.learners.classical.next_token import Bigram, NGram, Solver, TokenRule, Uniform
from icljax.learners.classical.pooling import EmpiricalBayes, WhitenedLogistic
from icljax.learners.classical.selector import Selector
from icljax.learners.classical.trees import GreedyTree, SignTree
from icljax.learners.neural.amortized import CNP, MeanRule
from icljax.learners.neural.constructions import (
    Constructed,
    construct_amortized,
    construct_gradient_step,
    construct_matchnet,
    construct_protonet,
)
from icljax.learners.neural.flax_learner import FlaxLearner
from icljax.learners.neural.gradient_based import MAML, Network
from icljax.learners.neural.in_context import InContext
from icljax.learners.neural.metric_based import FixedMatchNet, FixedProtoNet, MatchNet, ProtoNet
from icljax.learners.neural.similarity import SimilarityInContext, Standardised
from icljax.learners.neural.tabular import Tabular
from icljax.learners.sizing import count_parameters, sized

__all__ = [
    "CNP",
    "MAML",
    "Adapter",
    "Bayes",
    "BayesClassifier",
    "Constructed",
    "DiscreteBayes",
    "EmpiricalBayes",
    "Estimator",
    "FixedMatchNet",
    "FixedProtoNet",
    "FlaxLearner",
    "Full",
    "GradientDescent",
    "InContext",
    "LeastSquares",
    "LoRA",
    "LogisticRegression",
    "MatchNet",
    "Mean",
    "Newton",
    "ProtoNet",
    "Ridge",
    "Selector",
    "SimilarityInContext",
    "Standardised",
    "Tabular",
    "Uniform",
    "WhitenedLogistic",
    "Zero",
    "construct_amortized",
    "construct_gradient_step",
    "construct_matchnet",
    "construct_protonet",
    "count_parameters",
    "sized",
]
