"""Trains a classifier and a regressor on synthetic tables, and scores them on real ones."""

from typing import Any

from ml_collections import ConfigDict

from icljax import choose_preset, node
from icljax.experiments import RealTables, Stage
from icljax.learners import Tabular
from icljax.tasks import TablePrior
from icljax.training import Train

SOURCE = "Hollmann et al. 2023"
PLACE = 18  # In the report of all.py.


def get_config(preset: str = "small") -> ConfigDict:
    """Seed 0 of `small` gives the models that come with icljax. `medium` trains twice as long."""
    shared = {
        "task": node(TablePrior),
        "model": node(Tabular),
        "train": node(Train, batch_size=16, learning_rate=0.004),
    }
    sizes = choose_preset(preset, smoke=_smoke, small=_small, medium=_medium, paper=_paper)()
    return node(RealTables, main_claims=(), **shared | sizes)


def _smoke() -> dict[str, Any]:
    return {
        "model": node(Tabular, width=4, heads=1, rounds=0, layers=0, components=2),
        "stages": (node(Stage, points=24, dim=4, steps=10, batch_size=4),),
        "rows": (32,),
        "splits": 1,
    }


def _stages(longer: int) -> tuple[ConfigDict, ...]:
    """Small tables are cheap and teach the most, so the large ones come last and briefly."""
    return (
        node(Stage, points=96, dim=10, classes=4, steps=1400 * longer),
        node(Stage, points=144, dim=24, steps=400 * longer, learning_rate=0.002),
        node(Stage, points=384, dim=16, steps=120 * longer, learning_rate=0.0007, batch_size=8),
    )


def _small() -> dict[str, Any]:
    return {"seeds": 3, "stages": _stages(1)}


def _medium() -> dict[str, Any]:
    return {"seeds": 3, "stages": _stages(2)}


def _paper() -> dict[str, Any]:
    model = node(Tabular, width=64, heads=8, rounds=4, layers=2, components=8)
    return {"seeds": 5, "stages": _stages(100), "model": model}
