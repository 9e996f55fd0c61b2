"""The rules of the token experiments, on made-up scores, and their smallest runs."""

import numpy as np
import pytest

import icljax
from icljax.core import build
from icljax.experiments import Experiment
from icljax.launching import read_config

NOISE = np.array([[-0.001], [0.0], [0.001]])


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
    stages = study.stages(kl + NOISE, np.full(3, 0.09))
    assert {c.id: c.verdict for c in study.claims(stages, strength * (1 + NOISE))} == {
        "rests_at_the_unigram": rests,
        "head_forms_as_the_kl_falls": forms,
    }


def test_mixers_are_ranked_at_like_states():
    study = experiment("recall", order="attention,gated_deltanet")
    object.__setattr__(study, "order", ("attention", "gated_deltanet", "gla"))
    by_name = {"attention": [1.0], "gated_deltanet": [0.2, 0.9], "gla": [0.5, 0.8]}
    claims = study.claims({k: [a * (1 + NOISE) for a in own] for k, own in by_name.items()})
    assert {c.id: (c.verdict, round(c.effect.mean, 3)) for c in claims} == {
        "attention_beats_gated_deltanet": ("supported", 0.1),
        "gated_deltanet_beats_gla": ("contradicted", -0.1),
        "state_buys_recall": ("supported", 0.5),
    }


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "figures"),
    [("recall", {"state", "pairs"}), ("induction", {"course", "induction", "attention", "curves"})],
)
def test_the_smallest_run_draws_its_figures(name, figures, tmp_path):
    report = icljax.run(f"{name}:smoke", workdir=tmp_path)
    assert {path.stem for path in report.folder.glob("figures/*.png")} == figures
    assert np.isfinite(report.to_frame()["mean"]).all()
