"""In-context learning research in JAX."""

from icljax import (
    evaluation,
    experiments,
    images,
    kernels,
    learners,
    models,
    reporting,
    runs,
    tasks,
    training,
)
from icljax.core import (
    ConformanceError,
    IcljaxError,
    InputError,
    Learner,
    Prompt,
    Task,
    check,
    choose_preset,
    node,
    register,
    registered,
)
from icljax.core.version import __version__
from icljax.runs import load
from icljax.training import adapt

__all__ = [
    "ConformanceError",
    "IcljaxError",
    "InputError",
    "Learner",
    "Prompt",
    "Task",
    "__version__",
    "adapt",
    "check",
    "choose_preset",
    "evaluation",
    "experiments",
    "images",
    "kernels",
    "learners",
    "load",
    "models",
    "node",
    "register",
    "registered",
    "reporting",
    "runs",
    "tasks",
    "training",
]
