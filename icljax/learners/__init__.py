"""Learners, and adapters for the trainable ones."""

# Importing a class registers its kind. `__all__` lists those that are also used by name.
# ruff: noqa: F401
from icljax.learners.adapters import Adapter, Full, LoRA, Prefix
from icljax.learners.bayes.boolean import Elimination, VersionSpace
from icljax.learners.bayes.classifier import BayesClassifier
from icljax.learners.bayes.discrete import DiscreteBayes
from icljax.learners.bayes.gaussian_process import GaussianProcess
from icljax.learners.bayes.linear import Bayes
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
from icljax.learners.classical.next_token import (
    Backoff,
    BackoffBigram,
    BackoffTrigram,
    Bigram,
    NGram,
    Solver,
    TokenRule,
    Trigram,
    Uniform,
    Unigram,
)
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
from icljax.learners.neural.gradient_based import MAML
from icljax.learners.neural.in_context import InContext
from icljax.learners.neural.metric_based import FixedMatchNet, FixedProtoNet, MatchNet, ProtoNet
from icljax.learners.neural.network import Network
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
