"""The classification experiments: their claims on made-up scores, then from config to report."""

import numpy as np
import pytest

import icljax
from icljax.core import build
from icljax.evaluation import Scores, Series
from icljax.experiments import Experiment
from icljax.launching import launch, read_config
from icljax.reporting.tables import read_table

SIZES = (0, 1, 2, 4, 8, 16, 32)


def experiment(name):
    return build(Experiment, read_config(f"configs/{name}.py"))


def scores(kind, icl_agrees=1.0, twins_agree=1.0, **accuracies):
    """One condition's series."""
    rng, shape, series = np.random.default_rng(0), (1, 40, len(SIZES)), {}
    for name, accuracy in accuracies.items():
        series[name, kind, "truth"] = Series(accuracy + rng.normal(0, 1e-3, shape), SIZES)
        for other in accuracies:
            share = twins_agree if other == f"{name}_twin" else icl_agrees
            series[name, kind, other] = Series(np.full(shape, share), SIZES)
    return series


def verdicts(claims):
    return {claim.id: claim.verdict for claim in claims}


@pytest.mark.parametrize(
    ("icl", "as_good", "optimal"),
    [
        (0.9, "contradicted", "contradicted"),
        (0.925, "supported", "contradicted"),
        (0.99, "supported", "supported"),  # A lead does not count against it.
    ],
)
def test_icl_is_compared_with_the_best_meta_learner(icl, as_good, optimal):
    rivals = {"matchnet": 0.8, "protonet": 0.895, "cnp": 0.94, "fixed": 0.85}
    found = Scores(scores("prototype", 0.9, icl=icl, bayes=0.95, **rivals))
    study = experiment("single_type")
    claims = study.marked_claims(list(study.claims_from(found)))
    assert verdicts(claims) == {
        "icl_is_as_good_prototype": as_good,
        "icl_is_like_named_prototype": "inconclusive",
        "icl_is_nearest_named_prototype": "inconclusive",
        "named_is_optimal_prototype": "contradicted",
        "fixed_is_optimal_prototype": "contradicted",
        "icl_is_optimal_prototype": optimal,
    }
    (main,) = [claim for claim in claims if claim.main]
    assert main.effect.mean == pytest.approx(icl - 0.94, abs=1e-3)


@pytest.mark.parametrize(("with_cnp", "verdict"), [(0.85, "supported"), (0.95, "contradicted")])
def test_the_named_learner_must_agree_with_icl_more_than_the_others_do(with_cnp, verdict):
    found = scores("prototype", 0.9, **dict.fromkeys(("icl", "protonet", "fixed", "bayes"), 0.9))
    found |= scores("prototype", 0.9, matchnet=0.9, cnp=0.9)
    for rival, share in {"matchnet": 0.8, "cnp": with_cnp}.items():
        found["icl", "prototype", rival] = Series(np.full((1, 40, len(SIZES)), share), SIZES)
    got = verdicts(experiment("single_type").claims_from(Scores(found)))
    assert got["icl_is_nearest_named_prototype"] == verdict


@pytest.mark.parametrize(("twins_agree", "verdict"), [(0.88, "supported"), (0.99, "contradicted")])
def test_deciding_alike_is_judged_against_two_seeds_of_one(twins_agree, verdict):
    found = Scores(scores("", 0.9, twins_agree, icl=0.9, cnp=0.9, icl_twin=0.9, cnp_twin=0.9))
    claim = experiment("single_type").decide_alike("", "", found, "cnp")
    assert (claim.verdict, claim.effect.mean) == (verdict, pytest.approx(twins_agree - 0.9))


@pytest.mark.long
def test_rivals_can_be_given_the_models_size():
    study = build(Experiment, read_config("configs/single_type.py:medium"))
    sizes = [spec.parameters for spec in list(study.models().values())[:4]]
    assert sizes == pytest.approx([sizes[0]] * 4, rel=0.02)


def test_mixed_types_claims():
    mixed = experiment("mixed_types")
    usual = {"icl": 0.9, "matchnet": 0.9, "protonet": 0.95, "cnp": 0.9, "specialist": 0.9}
    seen = {k: v for kind in mixed.types for k, v in scores(kind, **usual).items()}
    seen |= scores("prototype", **usual | {"icl": 0.95})
    seen |= scores("amortized", **usual | {"icl": 0.85, "matchnet": 0.8})
    rising = np.linspace(0.3, 0.6, len(SIZES))

    def judged(unseen, near, far):
        series = seen | scores(
            "radial", **{"matchnet": rising, "protonet": 0.3, "cnp": 0.3} | unseen
        )
        series |= scores("input deviation × 1.0", **near) | scores("input deviation × 5.0", **far)
        return verdicts(mixed.claims_from(Scores(series)))

    got = judged(
        {"icl": rising[::-1], "selector": rising},
        {"icl": 0.9, "selector": 0.8},
        {"icl": 0.7, "selector": 0.9},
    )
    assert (got["icl_is_as_good_prototype"], got["icl_is_as_good_amortized"]) == (
        "supported",
        "contradicted",
    )
    assert (got["matchnet_falls_short"], got["protonet_falls_short"]) == (
        "supported",
        "contradicted",
    )

    assert (
        got.items()
        >= {
            "icl_unseen_type": "contradicted",
            "selector_unseen_type": "contradicted",
            "icl_shift": "supported",
            "selector_shift": "supported",
        }.items()
    )
    near, far = ({"icl": icl, "trained_selector": 0.8} for icl in (0.9, 0.7))
    assert (
        judged({"icl": rising, "trained_selector": rising, "bayes": 0.9}, near, far).items()
        >= {
            "cnp_cannot_learn_unseen_type": "supported",
            "matchnet_cannot_learn_unseen_type": "contradicted",
            "icl_is_not_optimal_unseen_type": "supported",
            "icl_is_not_selection_unseen_type": "contradicted",
            "icl_is_not_selection_shift": "supported",
            "icl_unseen_type": "supported",
            "icl_shift": "supported",
            "trained_selector_unseen_type": "contradicted",
            "trained_selector_shift": "supported",
        }.items()
    )


@pytest.mark.long
def test_both_contests_run_and_share_the_specialist(tmp_path):
    single = launch(read_config("configs/single_type.py:smoke"), tmp_path)
    mixed = launch(read_config("configs/mixed_types.py:smoke"), tmp_path)
    means = [
        {(r["learner"], r["condition"], r["n"]): r["mean"] for r in read_table(folder, "results")}
        for folder in (single, mixed)
    ]
    assert means[0]["cnp", "amortized", "8"] == means[1]["specialist", "amortized", "8"]
    assert float(means[1]["bayes", "radial", "8"]) > 0.9
    assert {path.stem for path in mixed.glob("figures/*")} == {
        "accuracy",
        "boundaries",
        "agreement",
        "shift",
    }

    model = icljax.load(next(tmp_path.glob("models/icl_mixture*")))
    x = np.random.default_rng(0).normal(size=(40, 2))
    probabilities = model.predict(x, np.arange(40) % 3, x[:5])
    assert probabilities.shape == (5, 3)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-5)
    backwards = model.predict(x[::-1], np.arange(40)[::-1] % 3, x[:5])
    np.testing.assert_allclose(backwards, probabilities, atol=1e-5)
