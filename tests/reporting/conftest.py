import numpy as np
import pytest

from icljax.evaluation import Claim, Scores, Series, estimate
from icljax.reporting import Findings, Line, Plot, Table, result_rows
from icljax.reporting.findings import save


@pytest.fixture
def names():
    """Names that a CSV reader, matplotlib, a browser or LaTeX would each like to change."""
    numbers = ["007", "2024", "1e5", "0.12345", "-1", "NA", "None", "nan", "True"]
    return [*numbers, r"$\frac$", "$5_$10", "_base", "a_b", "<b>", "=1+1", "'=x", "'a", "Ωмега"]


@pytest.fixture
def folder(tmp_path, names):
    """A saved report, not yet rendered, in which each name is a learner."""
    scores = np.random.default_rng(0).uniform(1, 2, (1, 8, 3))
    rows = result_rows(Scores({(name, "007", "a_b"): Series(scores, range(3)) for name in names}))
    summary = [{"learner": name, "a_b": 1234 + i, "mean": 0.12345} for i, name in enumerate(names)]
    tables = {"results": Table(rows), "summary": Table(summary, "50% of a_b")}
    plot = Plot("curves", "", [Line(name, name, i) for i, name in enumerate(names)], r"$\frac$")
    claim = Claim("id", "It holds.", estimate(scores[..., 0], "prompts"))
    save(Findings("Title", [], [claim], tables, [plot]), tmp_path)
    (tmp_path / "config.json").write_text("{}")
    return tmp_path
