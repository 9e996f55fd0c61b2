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
from icljax.api import audit, evaluate, run, train
from icljax.core import (
    ConformanceError,
    Dataset,
    IcljaxError,
    InputError,
    Learner,
    Prompt,
    StorageError,
    Task,
    check,
    choose_preset,
    node,
    register,
    registered,
)
from icljax.core.version import __version__
from icljax.experiments import listing, sweep
from icljax.runs import load
from icljax.training import adapt

__all__ = [
    "ConformanceError",
    "Dataset",
    "IcljaxError",
    "InputError",
    "Learner",
    "Prompt",
    "StorageError",
    "Task",
    "__version__",
    "adapt",
    "audit",
    "check",
    "choose_preset",
    "evaluate",
    "evaluation",
    "experiments",
    "images",
    "kernels",
    "learners",
    "listing",
    "load",
    "models",
    "node",
    "register",
    "registered",
    "reporting",
    "run",
    "runs",
    "sweep",
    "tasks",
    "train",
    "training",
]
