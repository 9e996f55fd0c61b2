"""Pure samplers of prompts, and shifts of them."""

from icljax.tasks.classification.boolean import Conjunction, Majority, SparseParity
from icljax.tasks.classification.bursty import BurstyClasses
from icljax.tasks.classification.episodes import Episodes
from icljax.tasks.classification.synthetic import (
    Amortized,
    Classification,
    PairWise,
    Prototype,
    Radial,
)
from icljax.tasks.dynamics.flows import Duffing, Lorenz, VanDerPol
from icljax.tasks.dynamics.maps import Dynamics, LogisticMap, PolynomialMap, System, TanhMap
from icljax.tasks.mixture import Mixture
from icljax.tasks.pooled import Pooled
from icljax.tasks.regression.base import Regression
from icljax.tasks.regression.garg import DecisionTree, ReluNetwork, SparseLinear
from icljax.tasks.regression.kernel import BareKernel, GaussianKernel
from icljax.tasks.regression.linear import Gaussian, Linear, LinearDomains, NoisyLinear
from icljax.tasks.shifts.catalogue import (
    Covariance,
    InputDeviation,
    InputNoise,
    LabelNoise,
    LongerContext,
    Orthant,
    OrthogonalQuery,
    RepeatedQuery,
    ScaleFunction,
    ScaleInputs,
    standard_shifts,
)
from icljax.tasks.shifts.shifted import Shift, Shifted
from icljax.tasks.tables.prior import TablePrior
from icljax.tasks.tables.real import RealTable
from icljax.tasks.tokens.markov import MarkovChain
from icljax.tasks.tokens.recall import (
    AssociativeRecall,
    FuzzyRecall,
    NoisyRecall,
    Recall,
    SelectiveCopying,
    Solvable,
)
from icljax.tasks.tokens.regular import RegularLanguage

__all__ = [
    "Amortized",
    "AssociativeRecall",
    "BareKernel",
    "BurstyClasses",
    "Classification",
    "Conjunction",
    "Covariance",
    "DecisionTree",
    "Duffing",
    "Dynamics",
    "Episodes",
    "FuzzyRecall",
    "Gaussian",
    "GaussianKernel",
    "InputDeviation",
    "InputNoise",
    "LabelNoise",
    "Linear",
    "LinearDomains",
    "LogisticMap",
    "LongerContext",
    "Lorenz",
    "Majority",
    "MarkovChain",
    "Mixture",
    "NoisyLinear",
    "NoisyRecall",
    "Orthant",
    "OrthogonalQuery",
    "PairWise",
    "PolynomialMap",
    "Pooled",
    "Prototype",
    "Radial",
    "RealTable",
    "Recall",
    "Regression",
    "RegularLanguage",
    "ReluNetwork",
    "RepeatedQuery",
    "ScaleFunction",
    "ScaleInputs",
    "SelectiveCopying",
    "Shift",
    "Shifted",
    "Solvable",
    "SparseLinear",
    "SparseParity",
    "System",
    "TablePrior",
    "TanhMap",
    "VanDerPol",
    "standard_shifts",
]
