"""ICL and M²-ICL on unseen image domains, from --config.data=FOLDER: Wu et al. 2025, Table 1."""

from ml_collections import ConfigDict

from icljax import choose_preset, node
from icljax.evaluation import Adaptation
from icljax.experiments import CrossDomain
from icljax.images import Embedder
from icljax.learners import InContext, SimilarityInContext
from icljax.runs import RateSearch
from icljax.tasks import Episodes
from icljax.training import MetaMAML, Train

SOURCE = "Wu et al. 2025"
PLACE = 5  # In the report of all.py.


def get_config(preset: str = "small") -> ConfigDict:
    """`python -m icljax.main --list` describes the presets."""
    fields = choose_preset(preset, smoke=_smoke, small=_small, medium=_medium, paper=_paper)()
    return node(CrossDomain, **fields)


def _smoke() -> dict[str, object]:
    grid = {"optimizers": ("sgd",), "sgd_rates": (0.1,), "steps": (1, 2)}
    return {
        "made_up": True,
        "images": node(Embedder, size=64, images_a_class=24),
        "model": node(SimilarityInContext, width=8, heads=1, layers=1, rank=4),
        "warm_start": False,
        "pretrain": node(Train, batch_size=8, optimizer="adam", learning_rate=0.01),
        "maml": node(MetaMAML, inner_steps=1, query_tasks=8, first_order=True),
        "train": node(Train, steps=40, batch_size=2, optimizer="adam", learning_rate=0.01),
        "adaptation": node(Adaptation, tasks=(8,), batch_size=8, **grid),
        "trials": 4,
        "episodes": 8,
    }


def _small() -> dict[str, object]:
    grid = {"sgd_rates": (0.03, 0.1, 0.3), "adam_rates": (0.0003, 0.001, 0.003)}
    steps = (2, 4, 8, 16, 32, 64)
    return {
        "images": node(Embedder, size=128, images_a_class=200),
        "task": node(Episodes, flip_signs=True),
        "model": node(SimilarityInContext, width=32, heads=2, layers=2, rank=64),
        "pretrain": node(Train, steps=1500, batch_size=16, microbatch=4, learning_rate=0.003),
        "maml": node(MetaMAML, inner_steps=2, inner_rate=0.3, inner_clip=1.0, query_tasks=16),
        "train": node(Train, steps=200, batch_size=2, learning_rate=0.003, checkpoint_every=100),
        "adaptation": node(Adaptation, tasks=(8, 16, 32), batch_size=8, steps=steps, **grid),
    }


def _medium() -> dict[str, object]:
    grid = {"sgd_rates": (0.1, 0.3, 1.0), "adam_rates": (0.001, 0.003, 0.01), "steps": (2, 8, 32)}
    return _small() | {
        "first_seed": 100,
        "seeds": 4,
        "rate_search": node(RateSearch, share=0.5, validation_prompts=2048),
        "adaptation": node(Adaptation, tasks=(8, 16, 32), batch_size=8, growth=3, **grid),
        "validation_trials": 1,
        "trials": 3,
        "episodes": 64,
    }


def _paper() -> dict[str, object]:
    adam = {"optimizer": "adam", "learning_rate": 1e-4, "schedule": "constant", "clip": 0.0}
    grid = {"sgd_rates": (1e-4,), "adam_rates": (1e-4,), "steps": (5,)}
    return {
        "images": node(Embedder, size=224, images_a_class=100),
        "model": node(InContext, width=512, heads=8, layers=8, encoding="set", initializer="gpt2"),
        "warm_start": False,
        "pretrain": node(Train, checkpoint_every=10_000, log_every=500, **adam),
        "maml": node(MetaMAML, inner_steps=5, inner_rate=1e-4, query_tasks=16),
        "train": node(Train, steps=50_000, batch_size=1, **adam),
        "adaptation": node(Adaptation, tasks=(8, 16, 32), batch_size=32, clip=0.0, **grid),
        "validation_trials": 8,
        "trials": 20,
        "episodes": 600,
    }
