"""Associative recall against the size of the state, for attention and every recurrent mixer."""

import functools
from typing import Any

from ml_collections import ConfigDict

from icljax import choose_preset, node
from icljax.configs._study import SHORT_HYENA
from icljax.experiments import Contender, RecallSetting, RecallStudy
from icljax.models import GLA, Attention, DeltaNet, GatedDeltaNet, Hyena, Mamba, Mamba2
from icljax.runs import RateSearch
from icljax.tasks import AssociativeRecall
from icljax.training import Train

SOURCE = "Arora et al. 2023; Arora et al. 2024"
PLACE = 16  # In the report of all.py.

_ORDER = ("attention", "gated_deltanet", "gla", "mamba", "hyena")


def get_config(preset: str = "small") -> ConfigDict:
    """`medium` has 5 seeds, more sizes of state and more steps. `paper` has Zoology's sizes."""
    small = {
        "seeds": 3,
        "rate_search": node(RateSearch, rates=4, most_rates=6, validation_prompts=1024),
        "study": _study((4, 16), (16,)),
        "published": _published(),
        "order": _ORDER,
        "train": node(Train, steps=1200, batch_size=32, learning_rate=0.02),
    }
    longer = node(Train, steps=4000, batch_size=32, learning_rate=0.02)
    medium = small | {"seeds": 5, "study": _study((2, 4, 8, 16), (8, 16, 32)), "train": longer}
    paper = small | _paper()
    fields = choose_preset(preset, smoke=_smoke(), small=small, medium=medium, paper=paper)
    return node(RecallStudy, main_claims=(), **fields)


def _contenders(key_sizes: tuple[int, ...], windows: tuple[int, ...]) -> tuple[ConfigDict, ...]:
    """All have a short convolution and no MLP. At one key size, recurrent states are alike."""
    bare: dict[str, Any] = {"mlp": False, "taps": 4}
    family: dict[str, Any] = {"gla": GLA, "deltanet": DeltaNet, "gated_deltanet": GatedDeltaNet}
    mixers = [
        ("attention", node(Attention, **bare)),
        *(("sliding_window", node(Attention, window=size, **bare)) for size in windows),
        ("hyena", node(Hyena, **bare, **SHORT_HYENA)),
        *(("mamba", node(Mamba, state=size // 2, **bare)) for size in key_sizes),
        *(("mamba2", node(Mamba2, key_size=size // 2, **bare)) for size in key_sizes),
        *((k, node(cls, key_size=size, **bare)) for k, cls in family.items() for size in key_sizes),
    ]
    return tuple(node(Contender, name=name, mixer=mixer) for name, mixer in mixers)


def _published() -> ConfigDict:
    """Zoology's figure 2: a vocabulary of 8,192, 4 pairs in 64 tokens, and a width of 64.

    The two are not rivals here, so each has the steps that it needs.
    """
    contender = functools.partial(node, Contender, batch_size=64, learning_rate=0.004)
    attention, deltanet = node(Attention, mlp=False), node(DeltaNet, mlp=False)
    contenders = (
        contender(name="attention", mixer=attention, learned_positions=True, steps=2500),
        contender(name="deltanet", mixer=deltanet, steps=900),
    )
    return node(RecallSetting, task=node(AssociativeRecall), contenders=contenders)


def _smoke() -> dict[str, Any]:
    task = node(AssociativeRecall, vocabulary=16, points=8, pairs=2)
    every = _contenders((2,), ())
    sizes = {"width": 8, "layers": 1, "pairs": (1, 2), "longer": (2,)}
    return {
        "seeds": 2,
        "study": node(RecallSetting, task=task, contenders=(every[0], every[-1]), **sizes),
        "order": _ORDER[:2],
        "train": node(Train, steps=20, batch_size=8, optimizer="adam"),
        "test_prompts": 32,
    }


def _study(key_sizes: tuple[int, ...], windows: tuple[int, ...]) -> ConfigDict:
    return node(
        RecallSetting,
        task=node(AssociativeRecall, vocabulary=128, points=48),
        contenders=_contenders(key_sizes, windows),
        width=32,
        layers=1,  # The convolution does the work of a first layer: it puts a value beside its key.
        pairs=(3, 6, 12),
        longer=(2,),
    )


def _paper() -> dict[str, Any]:
    study = node(
        RecallSetting,
        task=node(AssociativeRecall, points=256),
        contenders=_contenders((8, 16, 32, 64, 128), (16, 64, 128)),
        width=128,
        pairs=(4, 8, 16, 32, 64),
        longer=(2, 4),
    )
    train = node(Train, steps=25_000, batch_size=256, optimizer="adamw", weight_decay=0.1)
    return {"study": study, "train": train, "rate_search": node(RateSearch)}
