"""Attention against Mamba on linear regression, also with doubled inputs. Copy it for your own."""

from ml_collections import ConfigDict

from icljax import choose_preset, node
from icljax.experiments import Beats, Comparison, Entry, Scenario
from icljax.learners import InContext
from icljax.runs import RateSearch
from icljax.tasks import Linear, ScaleInputs
from icljax.training import Train

SOURCE = "icljax"
PLACE = 13.5  # In the report of all.py.


def get_config(preset: str = "small") -> ConfigDict:
    """From `medium` on, each entry's learning rate is tuned."""
    seeds, dim, parameters, layers, steps = choose_preset(
        preset,
        smoke=(2, 2, 2000, 1, 20),
        small=(3, 3, 40_000, 3, 1000),
        medium=(5, 5, 60_000, 3, 4000),
        paper=(5, 20, 9_500_000, 12, 100_000),
    )
    model = {"layers": layers, "heads": 1}
    return node(
        Comparison,
        title="Attention against Mamba",
        seeds=seeds,
        task=node(Linear, dim=dim, points=2 * dim + 1),
        entries=tuple(
            node(Entry, name=mixer, model=node(InContext, mixers=(mixer,), **model))
            for mixer in ("attention", "mamba")
        ),
        conditions=(node(Scenario, name="doubled", shift=node(ScaleInputs, factor=2)),),
        claims=(node(Beats, winner="mamba", loser="attention", condition="doubled"),),
        parameters=parameters,
        train=node(Train, steps=steps),
        rate_search=node(RateSearch) if preset in ("medium", "paper") else None,
    )
