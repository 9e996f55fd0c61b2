"""Checks tasks for faults: yours, or the shipped ones beside those that the papers write."""

from ml_collections import ConfigDict

from icljax import choose_preset, node
from icljax.core import to_plain
from icljax.experiments import Audits
from icljax.tasks.literal import literal_tasks

SOURCE = "icljax"
PLACE = 12  # In the report of all.py.


_REGRESSION = "linear linear_domains sparse_linear relu_network decision_tree gaussian_kernel"
_DYNAMICS = "polynomial_map tanh_map logistic_map duffing van_der_pol lorenz"
_CLASSIFICATION = "pair_wise prototype amortized radial mixture"


def get_config(preset: str = "small") -> ConfigDict:
    """`--config.task.kind=...` audits one task in place of these."""
    prompts, dims = choose_preset(
        preset, smoke=(256, ()), small=(1024, (10,)), medium=(4096, (10,)), paper=(8192, (10, 100))
    )
    tasks = {name: to_plain(task) for name, task in literal_tasks().items()}
    for kind in f"{_REGRESSION} {_DYNAMICS}".split():
        tasks |= {f"{kind}, d = {d}": {"kind": kind, "dim": d, "points": 4 * d + 1} for d in dims}
    tasks |= {kind: {"kind": kind} for kind in _CLASSIFICATION.split() if dims}
    subjects = tuple({"name": name, "task": task} for name, task in tasks.items())
    return node(Audits, subjects=subjects, prompts=prompts)
