"""The presets that single_type.py and mixed_types.py share."""

from typing import Any

from icljax import choose_preset, node
from icljax.learners import CNP, InContext, MatchNet, ProtoNet
from icljax.runs import RateSearch
from icljax.tasks import Mixture
from icljax.training import Train


def fields(preset: str) -> dict[str, Any]:
    """The fields of a `ClassifierStudy`."""
    return choose_preset(preset, smoke=_smoke, small=_small, medium=_medium, paper=_paper)()


def _rivals(**sizes: int) -> tuple[dict[str, Any], ...]:
    return tuple(node(rival, **sizes).to_dict() for rival in (MatchNet, ProtoNet, CNP))


def _smoke() -> dict[str, Any]:
    return {
        "task": node(Mixture, tasks=("amortized",), points=12, classes=3),
        "model": node(InContext, width=16, heads=2, layers=1, encoding="set"),
        "rivals": _rivals(width=8, layers=1)[2:],
        "train": node(Train, steps=100, batch_size=16, optimizer="adam"),
        "sizes": (0, 4, 8),
        "judged": (4, 8),
        "test_prompts": 32,
    }


def _small() -> dict[str, Any]:
    every = {"log_every": 100, "checkpoint_every": 5000}
    batch = {"batch_size": 32, "microbatch": 16}
    return {
        "task": node(Mixture, points=36, classes=3),
        "model": node(InContext, width=32, heads=4, layers=4, encoding="set"),
        "rivals": _rivals(width=32, layers=2),
        "train": node(Train, steps=6000, learning_rate=0.004, **batch, **every),
    }


def _medium() -> dict[str, Any]:
    return _small() | {
        "first_seed": 100,
        "seeds": 5,
        "group_size": 32,
        "rate_search": node(RateSearch, share=0.25),
        "rivals": _rivals(layers=3),
        "equal_sizes": True,
        "particles": 4096,
        "sizes": (0, 4, 8, 16, 32),
        "test_prompts": 512,
    }


def _paper() -> dict[str, Any]:
    adam = {"optimizer": "adam", "learning_rate": 1e-4, "schedule": "constant", "clip": 0.0}
    return {
        "task": node(Mixture, points=50, classes=2),
        "model": node(InContext, width=256, heads=8, layers=12, encoding="set", initializer="gpt2"),
        "rivals": _rivals(width=256, layers=4),
        "equal_sizes": True,
        "train": node(Train, steps=100_000, checkpoint_every=10_000, log_every=500, **adam),
        "sizes": (0, 1, 2, 4, 8, 16, 32, 49),
        "test_prompts": 10_000,
        "drawn": 3,
    }
