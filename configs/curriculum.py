"""Linear regression with and without a curriculum: Wu et al. 2025, Figure 8."""

from ml_collections import ConfigDict

from icljax import choose_preset, node
from icljax.experiments import Arm, Curricula
from icljax.learners import InContext
from icljax.runs import RateSearch
from icljax.tasks import Linear
from icljax.training import Curriculum, Train

SOURCE = "Wu et al. 2025; Probing In-Context Learning"
PLACE = 6  # In the report of all.py.


def get_config(preset: str = "small") -> ConfigDict:
    """`python -m icljax.main --list` describes the presets."""
    fields = choose_preset(preset, smoke=_smoke, small=_small, medium=_medium, paper=_paper)()
    return node(Curricula, **fields)


def arms(dims: int, slow: int, fast: int) -> tuple[ConfigDict, ...]:
    """Wu et al. grow the dimension alone. "Probing In-Context Learning" grows the prompt too."""
    alone = node(Curriculum, first_dims=dims, first_points=None, stage_steps=slow)
    both = node(Curriculum, first_dims=dims, first_points=2 * dims + 1, stage_steps=fast)
    return (
        node(Arm, name="dimension", curriculum=alone),
        node(Arm, name="dimension_and_length", curriculum=both),
    )


def _smoke() -> dict[str, object]:
    sizes = {"batch_size": 8, "log_every": 5, "validate_every": 5, "validation_size": 16}
    return {
        "seeds": 2,
        "task": node(Linear, dim=3, points=7),
        "model": node(InContext, width=16, heads=2, layers=1),
        "arms": arms(1, 5, 5)[:1],
        "train": node(Train, steps=20, optimizer="adam", **sizes),
        "test_prompts": 32,
    }


def _small() -> dict[str, object]:
    sizes = {"batch_size": 32, "microbatch": 16, "validate_every": 100, "validation_size": 256}
    return {
        "seeds": 3,
        "task": node(Linear, dim=10, points=21),
        "model": node(InContext, width=48, heads=2, layers=3),
        "arms": arms(3, 200, 40),
        "train": node(Train, steps=5000, learning_rate=0.007, checkpoint_every=2500, **sizes),
    }


def _medium() -> dict[str, object]:
    """With Adam, as in both papers."""
    sizes = {"batch_size": 32, "validate_every": 100, "validation_size": 256}
    adam = {"optimizer": "adam", "learning_rate": 0.002}
    return {
        "first_seed": 100,
        "seeds": 8,
        "rate_search": node(RateSearch, factor=2),
        "task": node(Linear, dim=10, points=21),
        "model": node(InContext, width=40, heads=2, layers=3, encoding="interleaved"),
        "arms": arms(3, 300, 300),
        "train": node(Train, steps=12_000, checkpoint_every=12_000, **adam, **sizes),
        "group_size": 64,
    }


def _paper() -> dict[str, object]:
    adam = {"optimizer": "adam", "learning_rate": 1e-4, "schedule": "constant", "clip": 0.0}
    every = {"log_every": 500, "validate_every": 2500, "checkpoint_every": 10_000}
    return {
        "seeds": 3,
        "task": node(Linear, dim=20, points=41),
        "model": node(
            InContext, width=256, heads=8, layers=12, encoding="interleaved", initializer="gpt2"
        ),
        "arms": arms(5, 10_000, 2000),
        "train": node(Train, steps=500_000, **adam, **every),
        "test_prompts": 10_000,
    }
