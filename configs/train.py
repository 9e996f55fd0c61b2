"""Any learner on any task. By default, a transformer on linear regression: Garg et al. 2022."""

from ml_collections import ConfigDict

from icljax import choose_preset, node
from icljax.experiments import Training
from icljax.learners import InContext
from icljax.runs import RateSearch
from icljax.tasks import Linear
from icljax.training import Train

SOURCE = "icljax"
PLACE = 13  # In the report of all.py.


def get_config(preset: str = "small") -> ConfigDict:
    """`python -m icljax.main --list` describes the presets."""
    smoke = {
        "task": node(Linear, dim=5),
        "model": node(InContext, width=16, heads=2, layers=1),
        "train": node(Train, steps=100, batch_size=16, log_every=10),
        "test_prompts": 256,
    }
    small = {
        "task": node(Linear, dim=5),
        "model": node(InContext, width=64, heads=4, layers=3),
        "train": node(Train, steps=4000, learning_rate=0.005),
    }
    medium = small | {"seeds": 5, "rate_search": node(RateSearch)}
    gpt2 = {"encoding": "interleaved", "initializer": "gpt2"}
    adam = {"optimizer": "adam", "learning_rate": 1e-4, "schedule": "constant", "clip": 0.0}
    paper = {
        "task": node(Linear, dim=20),
        "model": node(InContext, width=256, heads=8, layers=12, **gpt2),
        "train": node(Train, steps=500_000, log_every=100, checkpoint_every=5000, **adam),
        "test_prompts": 10_000,
    }
    fields = choose_preset(preset, smoke=smoke, small=small, medium=medium, paper=paper)
    config = node(Training, **fields)
    # Follows an override of task.dim, unless it is overridden too.
    config.task.points = 2 * config.task.get_ref("dim") + 1
    return config
