"""Each shipped config at its smallest, from the file to the report and back from its scores."""

import numpy as np
import pytest

import icljax
from icljax.launching import launch
from icljax.launching.suite import SOURCES

FIGURES = {
    "algorithms": {"iterations", "nearest_penalty", "ridge_distance", "curves"},
    "emergence": {"emergence", "induction", "attention"},
    "induction": {"course", "induction", "attention", "curves", "main_claims"},
    "recall": {"state", "pairs"},
}


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    """Configs that train the same model share it."""
    return tmp_path_factory.mktemp("runs")


@pytest.mark.slow
@pytest.mark.parametrize("name", SOURCES)
def test_it_writes_a_report_that_its_scores_alone_give_again(name, workdir, tmp_path, monkeypatch):
    report = icljax.run(f"{name}:smoke", workdir=workdir)
    assert (report.folder / "report.html").read_text().rstrip().endswith("</html>")
    assert len(report.to_frame()) and len(report.to_frame("summary"))
    if name == "audit":  # It scores no model, and makes no claim.
        return
    figures = {path.stem for path in report.folder.glob("figures/*.png")}
    assert figures and figures == FIGURES.get(name, figures)
    if name in FIGURES:
        for table in ("results", "summary"):
            assert np.isfinite(report.to_frame(table)["mean"]).all()
        assert {claim["scope"] for claim in report.claims} == {"these models"}

    monkeypatch.setitem(launch.__globals__, "render", lambda folder: None)
    again = icljax.run(f"{name}:smoke", workdir=tmp_path, scores=workdir)
    assert report.claims and again.claims == report.claims
    assert again.to_frame().equals(report.to_frame())
    assert not list(tmp_path.glob("models/*"))
