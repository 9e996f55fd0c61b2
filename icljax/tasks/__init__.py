"""Pure samplers of prompts, and shifts of them."""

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

__all__ = [
    "Amortized",
    "BareKernel",
    "BurstyClasses",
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
    "NoisyLinear",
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
