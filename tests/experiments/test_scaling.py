"""Power laws over a sweep, on errors whose exponents are known."""

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import icljax
from icljax.evaluation import Scores
from icljax.evaluation.errors import exponent
from icljax.evaluation.intervals import interval_of
from icljax.launching import read_config
from icljax.launching.contrasts import scaling
from icljax.launching.sweeps import build_experiment
from icljax.reporting import Findings, Table
from icljax.training.costs import training_operations

COSTS = np.array([1e3, 4e3, 5e4])


@given(st.integers(0, 2**32 - 1))
def test_each_seeds_exponent_is_the_regression_of_log_error_on_log_cost(seed):
    errors = np.random.default_rng(seed).lognormal(size=(3, 2, 7))
    want = [scipy.stats.linregress(np.log(COSTS), np.log(e)).slope for e in errors.mean(-1).T]
    np.testing.assert_allclose(exponent(COSTS, list(errors)).mean(-1), want, atol=1e-9)


@pytest.mark.parametrize("seeds", [1, 4])
def test_the_interval_covers_the_true_exponent_95_times_in_100(seeds):
    rng, covered = np.random.default_rng(0), []
    for _ in range(1000):
        errors = [cost**-0.3 * rng.exponential(size=(seeds, 200)) for cost in COSTS]
        found = interval_of(exponent(COSTS, errors))
        covered.append(found.low < -0.3 < found.high)
    assert np.mean(covered) == pytest.approx(0.95, abs=0.025)


def fitted(field, values, weights, scores, **flags):
    sweep = build_experiment(read_config("train:smoke", {f"sweep.{field}": values} | flags))
    studies, luck = list(sweep.parts.values()), np.array([[0.999], [1.001]])
    found = []
    for study, count, score in zip(studies, weights, scores, strict=True):
        (label,) = study.models()
        models = Table([{"model": label, "weights": count, "operations": count**2}])
        headline = {("model", "all"): np.tile(score * luck, 4)}
        found.append(Findings("", [], [], {}, [], headline, "", Scores(tables={"models": models})))
    tables, _ = scaling([{field: value} for value in values.split(",")], studies, found)
    return {row["against"]: row["mean"] for row in tables["exponents"].rows}


def test_a_sweep_fits_the_error_wherever_a_number_changes_a_cost():
    falling, both = 0.5 * COSTS**-0.2, pytest.approx({"weights": -0.2, "operations": -0.1}, 1e-2)
    assert fitted("model.width", "8,16,32", COSTS, falling) == both
    assert (
        fitted("model.width", "8,16,32", COSTS, 1 - falling, **{"task.kind": "prototype"}) == both
    )
    assert fitted("model.width", "8,16", [100, 150], [0.2, 0.1]).keys() == {"operations"}
    assert not fitted("model.width", "8,16", [100, 400], [0.2, 0.0])
    assert not fitted("task.points", "8,32", [100, 400], [0.2, 0.1])
    assert not fitted("model.mixers", "attention,mamba", [100, 400], [0.2, 0.1])


@pytest.mark.slow
def test_a_sweeps_report_has_the_operations_the_fit_and_the_effects(tmp_path):
    report = icljax.run("train:smoke", {"sweep.train.steps": "10,40"}, workdir=tmp_path)
    spec = icljax.load(tmp_path / report.to_frame("models")["folder"][0]).spec
    traced = training_operations(spec.learner, spec.objective, spec.train, 10)
    short, long = report.to_frame("models")["operations"]
    assert long == 4 * short and traced < short < 1.5 * traced
    errors = report.to_frame("scaling").query("learner == 'model'")["mean"].to_numpy()
    (power,) = report.to_frame("exponents")["mean"]
    assert power == pytest.approx(np.log(errors[1] / errors[0]) / np.log(4), rel=1e-4)
    effects = report.to_frame("effects").query("learner == 'effect'")["mean"]
    assert list(effects) == pytest.approx([claim["effect"] for claim in report.claims], rel=1e-4)
    assert {"scaling_operations", "effects"} < {p.stem for p in report.folder.glob("figures/*.png")}


def test_the_study_of_size_changes_width_alone():
    studies = build_experiment(read_config("scaling:medium")).parts.values()
    assert {spec.learner.layers for study in studies for spec in study.models().values()} == {3}
