"""Pure samplers of prompts, and shifts of them."""

# Importing a class registers its kind. `__all__` lists those that are also used by name.
# ruff: noqa: F401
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
from icljax.tasks.recorded.arrays import from_arrays
from icljax.tasks.recorded.task import RealTable, Recorded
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
from icljax.tasks.text import TextExamples
from icljax.tasks.tokens.markov import MarkovChain
from icljax.tasks.tokens.recall import (
    AssociativeRecall,
    FuzzyRecall,
    NoisyRecall,
    Recall,
    RepeatedTokens,
    SelectiveCopying,
    Solvable,
)
from icljax.tasks.tokens.regular import RegularLanguage

__all__ = [
    "AssociativeRecall",
    "BareKernel",
    "BurstyClasses",
    "Classification",
    "Duffing",
    "Dynamics",
    "Episodes",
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
    "MarkovChain",
    "Mixture",
    "Orthant",
    "OrthogonalQuery",
    "PolynomialMap",
    "Pooled",
    "Prototype",
    "Radial",
    "RealTable",
    "Recorded",
    "ReluNetwork",
    "RepeatedQuery",
    "RepeatedTokens",
    "ScaleFunction",
    "ScaleInputs",
    "Shift",
    "Solvable",
    "TablePrior",
    "TanhMap",
    "TextExamples",
    "VanDerPol",
    "from_arrays",
    "standard_shifts",
]
