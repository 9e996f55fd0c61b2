"""Pretrained language models beside the Bayes rule. `:m2icl` adapts the smallest to domains."""

from ml_collections import ConfigDict

from icljax import choose_preset, node
from icljax.evaluation import Adaptation
from icljax.experiments import M2ICL, LanguageModels
from icljax.language import LanguageModel
from icljax.learners import LoRA
from icljax.runs import RateSearch
from icljax.tasks import Linear, MarkovChain
from icljax.training import MetaMAML, Train

# It states no SOURCE, so that all.py downloads nothing.
GPT2 = "hf:openai-community/gpt2@607a30d783dfa663caf39e06633721c8d4cfcd7e"
SMOLLM = "hf:HuggingFaceTB/SmolLM2-135M@93efa2f097d58c2a74874c7e644dbc9b0cee75a2"
PYTHIA = "hf:EleutherAI/pythia-70m@a39f36b100fe8a5377810d56c3f4789b9c53ac42"


def get_config(preset: str = "small") -> ConfigDict:
    """It needs the `language` extra, and fetches up to 1 GB."""
    if preset == "m2icl":
        return _m2icl()
    short = {"chains": node(MarkovChain, points=8), "regression": node(Linear, dim=1, points=3)}
    fields = choose_preset(
        preset,
        smoke={"sources": (PYTHIA,), "heads": 2, "repeats": 8, "test_prompts": 4, **short},
        small={"seeds": 5, "test_prompts": 24},
        medium={"seeds": 5, "test_prompts": 64},
        paper={"seeds": 5, "test_prompts": 1024},
        m2icl=None,
    )
    train = node(Train, steps=20 if preset == "smoke" else 2000, batch_size=32, learning_rate=0.01)
    shared = {"sources": (GPT2, SMOLLM, PYTHIA), "train": train, "first_seed": 100}
    return node(LanguageModels, **shared | fields)


def _m2icl() -> ConfigDict:
    """A domain is a table of transitions, and each of its chains is a variation on that table."""
    adam = {"optimizer": "adam", "learning_rate": 0.003, "log_every": 10}
    return node(
        M2ICL,
        first_seed=100,
        seeds=5,
        task=node(MarkovChain, vocabulary=4, points=24, domain_share=0.8),
        model=node(LanguageModel, source=PYTHIA),
        adapter=node(LoRA),
        warm_start=False,
        pretrain=node(Train, batch_size=8, **adam),
        maml=node(
            MetaMAML,
            inner_steps=2,
            inner_rate=0.1,
            inner_clip=1.0,
            support_tasks=8,
            query_tasks=8,
            first_order=True,
        ),
        train=node(Train, steps=100, batch_size=1, **adam),
        adaptation=node(Adaptation, tasks=(8,), steps=(2, 4, 8), batch_size=8),
        rate_search=node(RateSearch, most_rates=5, validation_prompts=64),
        trial_seeds=1,
        validation_domains=4,
        test_domains=12,
        prompts=16,
        main_claims=("m2icl_beats_icl_adapted_8",),
    )
