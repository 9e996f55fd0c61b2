"""On Markov chains, a transformer first counts tokens, and then forms an induction head."""

from ml_collections import ConfigDict

from icljax import choose_preset, node
from icljax.experiments import Induction
from icljax.learners import InContext
from icljax.models import Attention
from icljax.runs import RateSearch
from icljax.tasks import MarkovChain
from icljax.training import Train

SOURCE = "Edelman et al. 2024"
PLACE = 17  # In the report of all.py.


def get_config(preset: str = "small") -> ConfigDict:
    """`medium` is `small` with 8 seeds, and `paper` has the published learning rate."""
    fields, points, train = choose_preset(
        preset,
        smoke=({"seeds": 2, "test_prompts": 32}, 12, {"steps": 20, "batch_size": 8, "keep": 10}),
        small=({"seeds": 3, "rate_search": node(RateSearch)}, 100, {}),
        medium=({"seeds": 8, "rate_search": node(RateSearch)}, 100, {}),
        paper=({"seeds": 10}, 100, {"steps": 4000, "learning_rate": 5e-4, "schedule": "constant"}),
    )
    mixer = node(Attention, positions="relative", mlp=False)
    shared = {"steps": 1200, "optimizer": "adam", "learning_rate": 0.01, "keep": 20}
    return node(
        Induction,
        task=node(MarkovChain, points=points),
        model=node(
            InContext, width=16, heads=1, layers=2, mixers=(mixer,), learned_positions=False
        ),
        train=node(Train, **shared | train),
        **fields,
    )
