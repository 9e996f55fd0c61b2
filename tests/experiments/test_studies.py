"""The regression experiments from config to report, at their smallest."""

import json

import numpy as np
import pytest

from icljax.core import build
from icljax.experiments import Experiment
from icljax.launching import launch, read_config
from icljax.reporting.tables import read_table
from icljax.runs import Store

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("runs")

    def run(name, **overrides):
        folder = launch(read_config(f"configs/{name}.py:smoke", overrides), workdir)
        rows = read_table(folder, "results")
        means = {
            (r["learner"], r["condition"], r["metric"], int(r["n"])): float(r["mean"]) for r in rows
        }
        assert len(means) == len(rows)
        claims = {claim["id"]: claim for claim in json.loads((folder / "claims.json").read_text())}
        return folder, means, claims

    return run


def test_architectures_and_shifts_score_the_same_models(run):
    folder, plain, claims = run("architectures")
    for n in range(6):
        exact, fused = (
            plain[name, "dynamics", "squared_error", n] for name in ("gpt2", "gpt2_fused")
        )
        assert fused == pytest.approx(exact, rel=1e-4)
        assert plain["zero", "dynamics", "relative_error", n] == pytest.approx(1)
    study = build(Experiment, read_config("configs/architectures.py:smoke"))
    models = {label: [Store(folder.parent).get(spec)] for label, spec in study.models().items()}
    ((twin, _),) = next(study.evaluations()).entries(models)["gpt2_fused"]
    assert twin.mixers[0].backend == "interpret"
    assert "has not learned" in claims["mamba_wins_on_dynamics"]["statement"]
    assert "interpreted kernel" in (folder / "report.html").read_text()
    assert all(float(row["ms_per_step"]) > 0 for row in read_table(folder, "models"))

    stored = set(folder.parent.glob("models/*"))
    _, shifted, claims = run("shifts")
    assert set(folder.parent.glob("models/*")) == stored
    assert (
        shifted["mamba", "no shift", "squared_error", 5]
        == plain["mamba", "dynamics", "squared_error", 5]
    )
    assert (
        shifted["zero", "inputs × 2", "squared_error", 5]
        > shifted["zero", "no shift", "squared_error", 5]
    )
    assert set(claims) == {
        f"doubling_helps_dynamics_{k}" for k in ("raw", "relative", "renormalised")
    }
    zero = [
        np.mean([shifted["zero", label, "squared_error", n] for n in range(6)])
        for label in ("no shift", "inputs × 2, renormalised", "inputs × 2")
    ]
    assert zero[0] / 2 < zero[1] < 2 * zero[0] < zero[2]


def test_function_families(run):
    problems = "({'name': 'kernel', 'task': {'kind': 'bare_kernel', 'dim': 2, 'points': 6}},)"
    folder, means, claims = run("function_families", problems=problems)
    smoothing = np.mean(
        [means["nearest_neighbours", "kernel, d = 2", "relative_error", n] for n in (3, 4, 5)]
    )
    constant = np.mean([means["mean", "kernel, d = 2", "relative_error", n] for n in (3, 4, 5)])
    assert claims["smoothing_solves_bare_kernel"]["effect"] == pytest.approx(
        0.1 - smoothing / constant, abs=1e-4
    )
    assert {row["learner"] for row in read_table(folder, "dimensions")} == {
        "gpt2",
        "best_reference",
    }


def test_curriculum(run):
    folder, _, claims = run("curriculum")
    rows = read_table(folder, "training")
    dims = [float(r["mean"]) for r in rows if (r["learner"], r["metric"]) == ("dimension", "dims")]
    assert dims == [1, 2, 3, 3]
    assert {row["metric"] for row in rows} == {"loss", "grad_norm", "validation_loss", "dims"}
    assert claims["dimension_converges_sooner"]["count"] == 2
