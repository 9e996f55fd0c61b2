"""Trains a classifier and a regressor on synthetic tables, and scores them on real ones."""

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
    tiny = node(Tabular, width=4, heads=1, rounds=0, layers=0, components=2)
    large = node(Tabular, width=64, heads=8, rounds=4, layers=2, components=8)
    brief = (node(Stage, points=24, dim=4, steps=10, batch_size=4),)
    fields = choose_preset(
        preset,
        smoke={"model": tiny, "stages": brief, "rows": (32,), "splits": 1},
        small={"model": node(Tabular), "stages": _stages(1), "seeds": 3},
        medium={"model": node(Tabular), "stages": _stages(2), "seeds": 3},
        paper={"model": large, "stages": _stages(100), "seeds": 5},
    )
    train = node(Train, batch_size=16, learning_rate=0.004)
    return node(RealTables, main_claims=(), task=node(TablePrior), train=train, **fields)


def _stages(longer: int) -> tuple[ConfigDict, ...]:
    """Small tables are cheap and teach the most, so the large ones come last and briefly."""
    return (
        node(Stage, points=96, dim=10, classes=4, steps=1400 * longer),
        node(Stage, points=144, dim=24, steps=400 * longer, learning_rate=0.002),
        node(Stage, points=384, dim=16, steps=120 * longer, learning_rate=0.0007, batch_size=8),
    )
