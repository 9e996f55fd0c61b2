"""Transformers built by hand to perform meta-learners: Wu et al. 2025, theorems 3.1 to 3.4."""

from ml_collections import ConfigDict

from icljax import choose_preset, node
from icljax.experiments import Constructions
from icljax.tasks import Prototype

SOURCE = "Wu et al. 2025"
PLACE = 1  # In the report of all.py.


def get_config(preset: str = "small") -> ConfigDict:
    """Nothing is trained, so every preset runs on a CPU."""
    classes, points, prompts = choose_preset(
        preset, smoke=(2, 6, 8), small=(3, 33, 1024), medium=(3, 33, 1024), paper=(4, 50, 10_000)
    )
    task = node(Prototype, classes=classes, points=points)
    seeds = 3 if preset == "medium" else 1
    return node(Constructions, task=task, test_prompts=prompts, seeds=seeds)
