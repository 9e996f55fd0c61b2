"""The kernel task and six dynamical systems: "Probing In-Context Learning", Figures 4 and 5."""

from ml_collections import ConfigDict

from icljax import Task, choose_preset, node
from icljax.configs._study import nonlinear, study
from icljax.experiments import FunctionFamilies
from icljax.models import Attention
from icljax.tasks import (
    Duffing,
    GaussianKernel,
    LogisticMap,
    Lorenz,
    PolynomialMap,
    TanhMap,
    VanDerPol,
)

SOURCE = "Probing In-Context Learning"
PLACE = 8  # In the report of all.py.


_FAMILIES: dict[str, type[Task]] = {
    "kernel": GaussianKernel,
    "polynomial": PolynomialMap,
    "tanh": TanhMap,
    "logistic": LogisticMap,
    "duffing": Duffing,
    "van_der_pol": VanDerPol,
    "lorenz": Lorenz,
}


def get_config(preset: str = "small") -> ConfigDict:
    """`smoke` is a quick trial, `small` suits two CPU cores, and `paper` needs an accelerator."""
    fields = study(preset)
    gpt2 = fields["architectures"][0]
    gpt2.update(fused=False, mixers=(node(Attention, backend="xla"),))
    names = ("kernel", "lorenz") if preset == "smoke" else _FAMILIES
    fields |= {
        "architectures": (gpt2,),
        "problems": tuple(nonlinear(preset, name, _FAMILIES[name]) for name in names),
        "dims": choose_preset(preset, smoke=(2,), small=(1, 12), paper=(1, 10, 50, 100)),
        "seeds": 3 if preset == "paper" else 1,
    }
    return node(FunctionFamilies, **fields)
