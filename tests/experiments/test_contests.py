"""The classification experiments: their claims on made-up scores, then from config to report."""

import numpy as np
import pytest

import icljax
from icljax.core import build
from icljax.evaluation import Agreement
from icljax.experiments import Experiment
from icljax.launching import launch, read_config
from icljax.reporting.tables import read_table

SIZES = (0, 1, 2, 4, 8, 16, 32)


def experiment(name):
    return build(Experiment, read_config(f"configs/{name}.py"))


def scores(icl_agrees=1.0, **accuracies):
    names = (*accuracies, "truth")
    shares = np.full((1, 40, len(SIZES), len(names), len(names)), icl_agrees)
    noise = np.random.default_rng(0).normal(0, 1e-3, shares.shape[:-1])
    for i, value in enumerate(accuracies.values()):
        shares[..., i, -1] = value + noise[..., i]
    return Agreement(names, SIZES, shares)


def verdicts(claims):
    return {claim.id: claim.verdict for claim in claims}


def test_single_type_claims():
    found = scores(0.9, icl=0.9, protonet=0.895, fixed=0.94, bayes=0.95)
    assert verdicts(experiment("single_type").claims("prototype", found)) == {
        "icl_matches_named_prototype": "supported",
        "icl_is_named_prototype": "inconclusive",
        "named_is_optimal_prototype": "supported",
        "icl_is_optimal_prototype": "contradicted",
    }


@pytest.mark.parametrize(("twins_agree", "verdict"), [(0.88, "supported"), (0.99, "contradicted")])
def test_one_algorithm_is_judged_against_two_seeds_of_one(twins_agree, verdict):
    found = scores(0.9, icl=0.9, cnp=0.9, icl_twin=0.9, cnp_twin=0.9)
    found.shares[..., [0, 1], [2, 3]] = twins_agree
    claim = experiment("single_type").one_algorithm("", "", found, "cnp")
    assert (claim.verdict, claim.effect.mean) == (verdict, pytest.approx(twins_agree - 0.9))


@pytest.mark.long
def test_rivals_can_be_given_the_models_size():
    study = build(Experiment, read_config("configs/single_type.py:medium"))
    sizes = [spec.parameters for spec in list(study.models().values())[:4]]
    assert sizes == pytest.approx([sizes[0]] * 4, rel=0.02)


def test_mixed_types_claims():
    mixed = experiment("mixed_types")
    usual = {"icl": 0.9, "matchnet": 0.9, "protonet": 0.95, "cnp": 0.9, "specialist": 0.9}
    found = {kind: scores(**usual) for kind in mixed.types}
    found["amortized"] = scores(**usual | {"icl": 0.95, "matchnet": 0.8})
    got = verdicts(mixed.claims(found))
    assert (got["icl_matches_prototype"], got["icl_matches_amortized"]) == (
        "supported",
        "contradicted",
    )
    assert (got["matchnet_falls_short"], got["protonet_falls_short"]) == (
        "supported",
        "contradicted",
    )

    rising = np.linspace(0.3, 0.6, len(SIZES))
    shifted = {1.0: scores(icl=0.9, selector=0.8), 5.0: scores(icl=0.7, selector=0.9)}
    assert verdicts(mixed.transfer_claims(scores(icl=rising[::-1], selector=rising), shifted)) == {
        "icl_unseen_type": "contradicted",
        "selector_unseen_type": "contradicted",
        "icl_shift": "supported",
        "selector_shift": "supported",
    }
    unseen = scores(icl=rising, cnp=0.3, matchnet=rising, trained_selector=rising, bayes=0.9)
    shifted = {
        1.0: scores(icl=0.9, trained_selector=0.8),
        5.0: scores(icl=0.7, trained_selector=0.8),
    }
    assert verdicts(mixed.transfer_claims(unseen, shifted)) == {
        "cnp_cannot_learn_unseen_type": "supported",
        "matchnet_cannot_learn_unseen_type": "contradicted",
        "icl_is_not_optimal_unseen_type": "supported",
        "icl_is_not_selection_unseen_type": "contradicted",
        "icl_is_not_selection_shift": "supported",
        "icl_unseen_type": "supported",
        "icl_shift": "supported",
        "trained_selector_unseen_type": "contradicted",
        "trained_selector_shift": "supported",
    }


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
