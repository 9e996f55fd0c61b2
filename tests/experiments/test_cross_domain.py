import json

import numpy as np
import pytest

import icljax
from icljax.experiments.meta_learners.cross_domain import claims
from icljax.images.domains import made_up
from icljax.launching import launch, read_config
from icljax.reporting.tables import read_table

MEANS = {("icl", 0): 0.7, ("icl", 8): 0.6, ("icl", 32): 0.9, ("m2icl", 8): 0.65, ("m2icl", 32): 0.8}
MEANS |= {("icl_as_published", 8): 0.68, ("icl_as_published", 32): 0.71}
MEANS |= {("nearest_prototype", 0): 0.75, ("logistic_regression", 32): 0.83}


def test_claims_compare_the_right_rows():
    scores = {row: np.full((1, 1, 4), mean) for row, mean in MEANS.items()}
    assert {claim.id: round(claim.effect.mean, 2) for claim in claims(scores, 0.02)} == {
        "adapting_hurts": 0.02,
        "adapting_helps": 0.01,
        "m2icl_beats_icl_8": -0.05,
        "m2icl_beats_icl_adapted_8": 0.05,
        "m2icl_beats_icl_32": 0.1,
        "m2icl_beats_icl_adapted_32": -0.1,
        "gain_grows": 0.15,
        "m2icl_gains_as_published_8": 0.05,
        "m2icl_gains_as_published_32": -0.1,
        "icl_is_comparable": 0.01,
        "m2icl_is_comparable": -0.05,
        "m2icl_beats_prototype": 0.05,
        "m2icl_beats_logistic": -0.03,
    }


def test_a_gain_that_one_domain_makes_is_not_a_verdict():
    values = {row: np.full((3, 4, 8), mean) for row, mean in MEANS.items()}
    values["m2icl", 8] = values["icl", 0] + np.array([0.2, 0.0, 0.0, 0.01])[:, None]
    found = {claim.id: claim for claim in claims(values, 0.02)}
    assert found["m2icl_beats_icl_8"].verdict == "inconclusive"
    assert found["m2icl_beats_icl_32"].verdict == "supported"


@pytest.mark.long
def test_a_users_folder_from_config_to_report(tmp_path):
    (tmp_path / "data").mkdir()
    for i, name in enumerate(("birds", "flowers", "=2 <i>é", "101")):
        features, labels, _ = made_up(i)[:3]
        kept = labels < (6 if name == "101" else 12)
        np.savez(tmp_path / f"data/{name}.npz", features=features[kept], labels=labels[kept])
    flags = {"data": str(tmp_path / "data"), "domains.test": "=2 <i>é,101"}
    config = read_config("configs/cross_domain.py:smoke", flags)
    launch(config, tmp_path / "runs", dry_run=True)
    assert not (tmp_path / "runs").exists()

    folder = launch(config, tmp_path / "runs")
    rows = read_table(folder, "results")
    means = {(r["learner"], r["condition"], r["disjoint"]): float(r["mean"]) for r in rows}
    assert means["nearest_prototype", "101", "images"] > 0.6
    assert means["m2icl_adapted", "101", "images"] > 0.3
    assert {key[1] for key in means if key[2] == "classes"} == {"=2 <i>é", "mean of all"}
    assert "<i>" not in (folder / "report.html").read_text()
    assert len(json.loads((folder / "claims.json").read_text())) == 2 * 5
    model = icljax.load(next(tmp_path.glob("runs/models/*_maml-*")))
    assert model.predict(features[:100], labels[:100], features[:3]).shape == (3, 5)
