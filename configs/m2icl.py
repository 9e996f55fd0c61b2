"""ICL against M²-ICL on unseen linear-regression domains: Wu et al. 2025, Figure 7."""

from typing import Any

from ml_collections import ConfigDict

from icljax import choose_preset, node, sweep
from icljax.configs._m2icl_tuned import TUNED
from icljax.evaluation import Adaptation
from icljax.experiments import M2ICL
from icljax.learners import InContext
from icljax.runs import RateSearch
from icljax.tasks import LinearDomains
from icljax.training import MetaMAML, Train

SOURCE = "Wu et al. 2025"
PLACE = 4  # In the report of all.py.

# M²-ICL beats adapted ICL with 64 tasks, and its lead shrinks from 64 tasks to 1,024.
MAIN_CLAIMS = ("m2icl_beats_icl_adapted_64", "advantage_shrinks")


def get_config(preset: str = "small") -> ConfigDict:
    """`search` finds the winners that `small` keeps. `medium` varies what a domain explains."""
    config = one_setting(preset)
    return sweep(config, {"task.domain_share": [0.9, 0.5, 0.1]}) if preset == "medium" else config


def one_setting(preset: str) -> ConfigDict:
    """The experiment at the task's default `domain_share`."""
    presets = {"smoke": _smoke, "search": _search, "small": _small, "medium": _medium}
    fields = choose_preset(preset, **presets, paper=_paper)()
    return node(M2ICL, **{"task": node(LinearDomains), "main_claims": MAIN_CLAIMS} | fields)


def _smoke() -> dict[str, object]:
    return {
        "model": node(InContext, width=16, heads=2, layers=1),
        "warm_start": False,
        "pretrain": node(Train, batch_size=16, optimizer="adam"),
        "maml": node(MetaMAML, inner_steps=1, support_tasks=8, query_tasks=8),
        "train": node(Train, steps=10, batch_size=2, optimizer="adam"),
        "adaptation": node(
            Adaptation, optimizers=("sgd",), sgd_rates=(0.01, 0.1), steps=(1, 2), batch_size=16
        ),
        "validation_domains": 2,
        "prompts": 16,
    }


def _search() -> dict[str, Any]:
    """The default setting, at the rates from which its search starts."""
    batch = {"batch_size": 32, "microbatch": 32}
    every = {"log_every": 100, "checkpoint_every": 10_000}
    inner = {"inner_steps": 2, "inner_rate": 0.1, "inner_clip": 1.0}
    return {
        "seeds": 5,
        "task": node(LinearDomains, covariance="wishart"),
        "model": node(InContext, width=24, heads=2, layers=2),
        "warm_start_rate": 0.01,
        "pretrain": node(Train, steps=1000, learning_rate=0.01, **batch, **every),
        "maml": node(MetaMAML, support_tasks=16, query_tasks=16, **inner),
        "train": node(Train, steps=600, batch_size=2, microbatch=2, learning_rate=0.01),
        "adaptation": node(Adaptation, schedules=("constant", "cosine"), batch_size=16),
        "rate_search": node(RateSearch, factor=2, most_rates=16, validation_prompts=512),
        "validation_domains": 4,
        "test_domains": 4,
        "prompts": 128,
    }


def _small() -> dict[str, object]:
    fields, winners = _search(), TUNED[0]
    fields["pretrain"].learning_rate = winners["icl_rate"]
    fields["train"].learning_rate = winners["m2icl_rate"]
    fields["maml"].inner_rate = winners["inner_rate"]
    return fields | {"recipes": winners["recipes"], "tuned": TUNED}


def _medium() -> dict[str, object]:
    return _small() | {"seeds": 10, "test_domains": 16}


def _paper() -> dict[str, object]:
    adam = {"optimizer": "adam", "learning_rate": 1e-4, "schedule": "constant", "clip": 0.0}
    return {
        "model": node(
            InContext, width=256, heads=8, layers=12, encoding="interleaved", initializer="gpt2"
        ),
        "warm_start": False,
        "pretrain": node(Train, checkpoint_every=10_000, log_every=500, **adam),
        "maml": node(MetaMAML, inner_steps=5, inner_rate=0.01, support_tasks=64, query_tasks=64),
        "train": node(Train, steps=100_000, batch_size=1, **adam),
        "adaptation": node(
            Adaptation,
            schedules=("constant", "cosine"),
            sgd_rates=(0.001, 0.003, 0.01, 0.03),
            adam_rates=(1e-5, 3e-5, 1e-4, 3e-4),
            steps=(1, 2, 5, 10, 20, 50, 100, 200, 500),
            clip=0.0,
        ),
        "validation_domains": 16,
        "test_domains": 64,
        "prompts": 1024,
    }
