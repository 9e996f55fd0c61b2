"""What each part of the prior over tables is worth, on tables that have it and on real ones."""

from ml_collections import ConfigDict

from icljax import choose_preset, node
from icljax.experiments import PriorAblation
from icljax.learners import Tabular
from icljax.tasks import TablePrior
from icljax.training import Train

SOURCE = "Wu et al. 2025; Hollmann et al. 2023"
PLACE = 19  # In the report of all.py.


def get_config(preset: str = "small") -> ConfigDict:
    """`medium` trains four times as long. `paper` has larger tables, and up to 10 classes."""
    small = {"points": 96, "dim": 10, "classes": 4}
    tiny = {"width": 4, "heads": 1, "rounds": 0, "layers": 0}
    once = {"parts": ("trees",), "rows": 32, "splits": 1, "test_prompts": 16}
    sizes, model, steps, others = choose_preset(
        preset,
        smoke=({"points": 24, "dim": 4, "classes": 2}, tiny, 10, once),
        small=(small, {}, 250, {"seeds": 3, "test_prompts": 512}),
        medium=(small, {}, 1000, {"seeds": 3}),
        paper=({"points": 144, "dim": 24, "classes": 10}, {}, 50_000, {"seeds": 5}),
    )
    return node(
        PriorAblation,
        task=node(TablePrior, **sizes),
        model=node(Tabular, **model),
        train=node(Train, steps=steps, batch_size=16, learning_rate=0.004),
        **others,
    )
