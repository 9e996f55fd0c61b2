"""The kernel task and six dynamical systems: "Probing In-Context Learning", Figures 4 and 5."""

from ml_collections import ConfigDict

from icljax import choose_preset, node
from icljax.configs._study import SYSTEMS, nonlinear, plain_gpt2, study
from icljax.experiments import FunctionFamilies
from icljax.tasks import BareKernel, GaussianKernel

SOURCE = "Probing In-Context Learning"
PLACE = 8  # In the report of all.py.


def get_config(preset: str = "small") -> ConfigDict:
    """`python -m icljax.main --list` describes the presets."""
    fields = study(preset)
    families = {"kernel": GaussianKernel} | SYSTEMS
    names = ("kernel", "lorenz") if preset == "smoke" else families
    problems = [nonlinear(preset, name, families[name]) for name in names]
    if preset in ("medium", "paper"):  # The controls of the claims about the kernel task.
        problems += [nonlinear(preset, "bare_kernel", BareKernel), fields["problems"][0]]
    dims = choose_preset(preset, smoke=(2,), small=(1, 12), medium=(6,), paper=(1, 10, 50, 100))
    fields |= {"architectures": (plain_gpt2(preset),), "problems": tuple(problems), "dims": dims}
    if preset == "small":
        fields["seeds"] = 1
    return node(FunctionFamilies, **fields)
