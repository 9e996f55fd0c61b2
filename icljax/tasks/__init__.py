"""Pure samplers of prompts, and shifts of them."""

from icljax.tasks.classification import Amortized, Classification, PairWise, Prototype, Radial
from icljax.tasks.dynamics import Dynamics, LogisticMap, PolynomialMap, System, TanhMap
from icljax.tasks.episodes import Episodes
from icljax.tasks.flows import Duffing, Lorenz, VanDerPol
from icljax.tasks.garg import DecisionTree, ReluNetwork, SparseLinear
from icljax.tasks.kernel import GaussianKernel
from icljax.tasks.linear import Gaussian, Linear, LinearDomains
from icljax.tasks.mixture import Mixture
from icljax.tasks.pooled import Pooled
from icljax.tasks.regression import Regression
from icljax.tasks.shifted import Shift, Shifted
from icljax.tasks.shifts import (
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

__all__ = [
    "Amortized",
    "Classification",
    "Covariance",
    "DecisionTree",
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
    "Mixture",
    "Orthant",
    "OrthogonalQuery",
    "PairWise",
    "PolynomialMap",
    "Pooled",
    "Prototype",
    "Radial",
    "Regression",
    "ReluNetwork",
    "RepeatedQuery",
    "ScaleFunction",
    "ScaleInputs",
    "Shift",
    "Shifted",
    "SparseLinear",
    "System",
    "TanhMap",
    "VanDerPol",
    "standard_shifts",
]
