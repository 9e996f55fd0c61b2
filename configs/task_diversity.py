"""A sweep over the number of training tasks: the threshold of Raventós et al. 2023."""

from ml_collections import ConfigDict

from icljax import choose_preset, node, sweep
from icljax.experiments import TaskDiversity
from icljax.learners import InContext
from icljax.runs import RateSearch
from icljax.tasks import Linear, Pooled
from icljax.training import Train

SOURCE = "Raventós et al. 2023"
PLACE = 10  # In the report of all.py.


def get_config(preset: str = "small") -> ConfigDict:
    """`python -m icljax.main --list` describes the presets."""
    fields = choose_preset(preset, smoke=_smoke, small=_small, medium=_medium, paper=_paper)()
    dim, points = choose_preset(preset, smoke=(2, 5), small=(6, 12), medium=(6, 12), paper=(8, 16))
    task = node(Pooled, base=node(Linear, dim=dim, points=points, noise=0.5))
    few, many = [4**i for i in range(1, 7)], [2**i for i in range(1, 21)]
    sizes = choose_preset(preset, smoke=[2, 64], small=few, medium=few, paper=many)
    return sweep(node(TaskDiversity, task=task, **fields), {"task.size": sizes})


def _smoke() -> dict[str, object]:
    model = node(InContext, width=16, heads=2, layers=1)
    train = node(Train, steps=200, batch_size=16, optimizer="adam", learning_rate=0.01)
    return {"model": model, "train": train, "test_prompts": 128}


def _small() -> dict[str, object]:
    model = node(InContext, width=48, heads=4, layers=3)
    return {"model": model, "train": node(Train, steps=3000, learning_rate=0.005)}


def _medium() -> dict[str, object]:
    return _small() | {"seeds": 5, "rate_search": node(RateSearch, share=0.5)}


def _paper() -> dict[str, object]:
    gpt2 = {"encoding": "interleaved", "initializer": "gpt2"}
    model = node(InContext, width=128, heads=2, layers=8, **gpt2)
    adam = {"optimizer": "adam", "learning_rate": 1e-3, "warmup": 0.5, "clip": 0.0}
    every = {"log_every": 500, "checkpoint_every": 10_000}
    train = node(Train, steps=500_000, batch_size=256, **adam, **every)
    return {"model": model, "train": train, "test_prompts": 10_000}
