"""In-context against in-weights learning on bursty classes, and the head that tells them apart."""

import functools

from ml_collections import ConfigDict

from icljax import choose_preset, node
from icljax.experiments import Emergence
from icljax.learners import InContext
from icljax.runs import RateSearch
from icljax.tasks import BurstyClasses
from icljax.training import Train

SOURCE = "Chan et al. 2022; Reddy 2024"
PLACE = 15  # In the report of all.py.


def get_config(preset: str = "small") -> ConfigDict:
    """`medium` is `small` with 5 seeds and tuned rates, and `paper` has Reddy's sizes."""
    model = functools.partial(node, InContext, layers=2, encoding="interleaved")
    smoke = {
        "seeds": 2,
        "task": node(BurstyClasses, dim=4, points=5, classes=4),
        "model": model(width=8, heads=1),
        "bursts": (0, 2),
        "item_classes": (8,),
        "train": node(Train, steps=20, batch_size=8, optimizer="adam"),
        "scored_at": 10,
        "test_prompts": 32,
    }
    small = {
        "seeds": 3,
        "task": node(BurstyClasses, dim=8, classes=8),
        "model": model(width=32, heads=2),
        "bursts": (0, 1, 2),
        "item_classes": (64, 16_384),
        "train": node(Train, steps=2500, batch_size=64, learning_rate=0.007),
    }
    medium = small | {"seeds": 5, "rate_search": node(RateSearch)}
    adam = {"optimizer": "adam", "learning_rate": 1e-4, "schedule": "constant"}
    paper = {
        "seeds": 5,
        "task": node(BurstyClasses),
        "model": model(width=128, heads=1),
        "bursts": (0, 1, 2, 4),
        "item_classes": (128, 512, 2048),
        "train": node(Train, steps=200_000, batch_size=128, checkpoint_every=10_000, **adam),
        "scored_at": 2000,
    }
    fields = choose_preset(preset, smoke=smoke, small=small, medium=medium, paper=paper)
    return node(Emergence, main_claims=(), **fields)
