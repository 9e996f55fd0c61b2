"""Is a bare Gaussian kernel solved by local smoothing? "Probing In-Context Learning", 6.2."""

from ml_collections import ConfigDict

from icljax import choose_preset, node
from icljax.configs._study import plain_gpt2, study
from icljax.experiments import FunctionFamilies, Problem
from icljax.tasks import BareKernel

SOURCE = "Probing In-Context Learning"
PLACE = 8.25  # In the report of all.py.


def get_config(preset: str = "small") -> ConfigDict:
    """One dimension makes the examples dense, as the paper's account needs."""
    points = choose_preset(preset, smoke=6, small=41, medium=41, paper=101)
    # The outputs' deviation is 0.08, and the paper's noise is a tenth of that.
    task = node(BareKernel, dim=1, points=points, noise=0.008)
    problem = node(Problem, name="bare_kernel", task=task)
    fields = study(preset) | {"architectures": (plain_gpt2(preset),), "problems": (problem,)}
    if preset == "medium":
        fields |= {"first_seed": 100, "group_size": 64}
    return node(FunctionFamilies, **fields)
