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
    """`medium` is `small` with 8 seeds, and `paper` has the published model and learning rate."""
    tuned = {"rate_search": node(RateSearch, rates=4, validation_prompts=1024), "test_prompts": 512}
    published = {"steps": 4000, "batch_size": 64, "learning_rate": 5e-4, "schedule": "constant"}
    # With one head, a few seeds stay on the plateau for longer than `small` can wait.
    fields, points, heads, train = choose_preset(
        preset,
        smoke=({"seeds": 2, "test_prompts": 32}, 12, 1, {"steps": 20, "batch_size": 8}),
        small=({"seeds": 3} | tuned, 100, 2, {}),
        medium=({"seeds": 8} | tuned, 100, 2, {}),
        paper=({"seeds": 10}, 100, 1, published | {"keep": 50}),
    )
    mixer = node(Attention, positions="relative", mlp=False)
    sizes = {"width": 16, "heads": heads, "layers": 2}
    shared = {"steps": 600, "batch_size": 32, "learning_rate": 0.02, "keep": 10}
    return node(
        Induction,
        task=node(MarkovChain, points=points),
        model=node(InContext, mixers=(mixer,), learned_positions=False, **sizes),
        train=node(Train, optimizer="adam", **shared | train),
        **fields,
    )
