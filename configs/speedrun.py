"""Garg et al.'s linear regression at d = 20, in as little compute as we can manage."""

from ml_collections import ConfigDict

from icljax import choose_preset, node
from icljax.experiments import Training
from icljax.learners import InContext
from icljax.models import Attention
from icljax.tasks import Linear, ScaleInputs
from icljax.training import Curriculum, Plain, Train

SOURCE = "Garg et al. 2022"
PLACE = 11  # In the report of all.py.


def get_config(preset: str = "small") -> ConfigDict:
    """`medium` is `small` with 3 seeds, and `paper` spends 1.5 PFLOP."""
    model, train, stage_steps = choose_preset(
        "small" if preset == "medium" else preset,
        smoke=({"width": 16, "layers": 1}, {"steps": 40, "batch_size": 8}, 1),
        small=(
            {"width": 32, "layers": 24},
            {"steps": 30_000, "batch_size": 16, "microbatch": 8},
            150,
        ),
        paper=(
            {"width": 64, "layers": 48},
            {"steps": 42_000, "batch_size": 128},
            200,
        ),
    )
    curriculum = node(Curriculum, stage_steps=stage_steps, buckets=1 if preset == "smoke" else 2)
    mixer = node(Attention, normaliser="linear", mlp=False, taps=2)
    # Without decay the weights grow under Muon, until the loss jumps.
    train |= {"learning_rate": 0.005, "weight_decay": 0.05}
    return node(
        Training,
        first_seed=100,
        seeds=3 if preset == "medium" else 1,
        task=node(Linear, dim=20, points=41),
        model=node(InContext, mixers=(mixer,), heads=1, **model),
        objective=node(Plain, curriculum=curriculum, emphasis=4.0),
        train=node(Train, warmup=0.02, log_every=100, checkpoint_every=4000, **train),
        test_prompts=64 if preset == "smoke" else 10_000,
        shifts=(node(ScaleInputs),),
        count_operations=True,
    )
