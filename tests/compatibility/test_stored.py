"""What an earlier release stored is still found, opened and resumed."""

import json

import pytest

import icljax
from icljax.reporting import Report, render
from icljax.runs import Store

from . import probes
from .recorded import RELEASES, entries, read, unpack

RUNS = entries("runs")
FINISHED = [run for run in RUNS if not read(run[0], "runs")[run[1]]["resumed"]]
UNFINISHED = [
    pytest.param(*run, marks=() if run[1] == "muon" else pytest.mark.slow)
    for run in RUNS
    if run not in FINISHED
]
# These configs search for the widths that give their models equal sizes, which takes seconds.
SIZED = {
    f"{config}:{preset}": mark
    for config in ("architectures", "curriculum", "function_families", "shifts")
    for preset, mark in (("small", pytest.mark.slow), ("paper", pytest.mark.long))
} | {"architectures:paper": pytest.mark.slow}
PRESETS = [
    pytest.param(release, preset, marks=SIZED.get(preset, ()))
    for release, preset in entries("models")
]


@pytest.mark.parametrize(("release", "preset"), PRESETS)
def test_a_preset_finds_its_models_under_their_recorded_names(release, preset, tmp_path):
    specs = probes.preset_models(preset, tmp_path).values()
    sought = {name for spec in specs for name in getattr(spec, "names", (spec.name,))}
    assert not {
        k: name for k, name in read(release, "models")[preset].items() if name not in sought
    }


@pytest.mark.parametrize(("release", "label"), RUNS)
def test_a_run_loads_and_predicts_the_same(release, label, tmp_path):
    run = read(release, "runs")[label]
    model = icljax.load(unpack(release, tmp_path) / run["folder"])
    assert model.step == run["step"]
    assert probes.predictions(model) == pytest.approx(run["predictions"], abs=1e-5)


@pytest.mark.parametrize(("release", "label"), FINISHED)
def test_the_store_finds_a_finished_run_and_trains_nothing(release, label, tmp_path):
    run, store = read(release, "runs")[label], Store(unpack(release, tmp_path))
    model = store.get(probes.make_spec(run["spec"]))
    # Training again would give the same weights, but not the same time.
    assert (model.step, model.seconds) == (run["step"], run["seconds"])


@pytest.mark.parametrize(("release", "label"), UNFINISHED)
def test_an_unfinished_run_resumes_to_the_same_result(release, label, tmp_path):
    run, store = read(release, "runs")[label], Store(unpack(release, tmp_path))
    model = store.get(probes.make_spec(run["spec"]))
    starts = json.loads((model.folder / "provenance.json").read_text())
    assert [start["from_step"] for start in starts] == [0, run["step"]]
    assert probes.predictions(model) == pytest.approx(run["resumed"], abs=1e-4)


@pytest.mark.parametrize("release", RELEASES)
def test_a_report_opens_and_is_drawn_again(release, tmp_path):
    folder = unpack(release, tmp_path) / "report"
    assert "ridge" in render(folder).read_text(encoding="utf-8")
    assert list(folder.rglob("*.png"))
    report = Report(folder)
    assert report.claims == json.loads((report.folder / "claims.json").read_text())
    assert "ridge" in repr(report)
    assert "ridge" in set(report.to_frame()["learner"])
    assert report.plot().lines
