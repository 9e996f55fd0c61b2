"""Objectives, optimizers and the training loop."""

from icljax.runtime.devices import use_cpu_cores
from icljax.runtime.hosts import connect
from icljax.training.adaptation import Adapted, adapt
from icljax.training.curriculum import Curriculum
from icljax.training.loop import DivergenceError
from icljax.training.objectives import MetaMAML, Objective, Plain, Staged
from icljax.training.settings import Train

__all__ = [
    "Adapted",
    "Curriculum",
    "DivergenceError",
    "MetaMAML",
    "Objective",
    "Plain",
    "Staged",
    "Train",
    "adapt",
    "connect",
    "use_cpu_cores",
]
