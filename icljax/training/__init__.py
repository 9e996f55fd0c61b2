"""Objectives, optimizers and the training loop."""

from icljax.training.adaptation import Adapted, adapt
from icljax.training.curriculum import Curriculum
from icljax.training.loop import DivergenceError
from icljax.training.meta_maml import MetaMAML, meta_loss
from icljax.training.objectives import Objective, Plain, Staged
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
    "meta_loss",
]
