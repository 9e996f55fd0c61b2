"""The rules of the token experiments, on made-up scores."""

import numpy as np
import pytest

from icljax.core import build
from icljax.evaluation import Scores, Series
from icljax.experiments import Experiment
from icljax.launching import read_config

NOISE = np.array([[-0.001], [0.0], [0.001]])


def scores_of(series):
    """From `[seeds, columns]` values."""
    return Scores({label: Series(values[:, None], []) for label, values in series.items()})


def experiment(name, **flags):
    return build(Experiment, read_config(f"{name}:smoke", flags))


@pytest.mark.parametrize(
    ("kl", "strength", "rests", "forms"),
    [
        ([0.2, 0.09, 0.09, 0.09, 0.05, 0.01], [0, 0, 0, 0.02, 0.2, 0.3], "supported", "supported"),
        (
            [0.2, 0.15, 0.1, 0.05, 0.02, 0.01],
            [0, 0.2, 0.3, 0.3, 0.3, 0.3],
            "contradicted",
            "contradicted",
        ),
    ],
)
def test_a_plateau_and_a_head_that_forms_after_it(kl, strength, rests, forms):
    study = experiment("induction", **{"train.steps": "50"})
    curves = {"icl": 0.01, "unigram": 0.09, "induction heads ablated": 0.06}
    series = {(name, "markov_chain", "kl"): [value] + NOISE for name, value in curves.items()}
    series["icl", "by kept step", "kl"] = kl + NOISE
    series["strongest head", "markov_chain", "strength"] = strength * (1 + NOISE)
    assert {c.id: c.verdict for c in study.claims_from(scores_of(series))} == {
        "falls_below_the_goal": "supported",
        "ablation_undoes_it": "supported",
        "rests_at_the_unigram": rests,
        "head_forms_as_the_kl_falls": forms,
    }


def test_mixers_are_ranked_at_like_states():
    mixers = [("attention", {})] + [
        (k, {"key_size": n}) for k in ("gated_deltanet", "gla") for n in (2, 4)
    ]
    contenders = [{"name": kind, "mixer": {"kind": kind} | sizes} for kind, sizes in mixers]
    study = experiment("recall")
    setting = study.study.replace(contenders=contenders)
    study = study.replace(study=setting, order=("attention", "gated_deltanet", "gla"))
    series = {
        (label, test, "accuracy"): accuracy * (1 + NOISE)
        for label, accuracy in zip(setting.models, (1.0, 0.2, 0.9, 0.5, 0.8), strict=True)
        for test in setting.tests
    }
    claims = study.claims_from(scores_of(series))
    assert {c.id: (c.verdict, round(c.effect.mean, 3)) for c in claims} == {
        "attention_beats_gated_deltanet": ("supported", 0.1),
        "gated_deltanet_beats_gla": ("contradicted", -0.1),
        "state_buys_recall": ("supported", 0.5),
    }
