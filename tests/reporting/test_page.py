import re

import numpy as np
import pytest

from icljax.evaluation import Claim, estimate
from icljax.reporting import Findings, Line, Plot, Table, render
from icljax.reporting.findings import curve_rows, read_table, save

NAME = "<script>$\\bad{$é"


@pytest.mark.parametrize("value", [1.0, 0.0, np.nan])
def test_a_page_is_self_contained_and_keeps_text_as_text(tmp_path, value):
    scores = value * np.random.default_rng(0).uniform(size=(1, 4, 3))
    tables = {
        "results": Table(list(curve_rows(NAME, NAME, "error", scores, "prompts"))),
        "summary": Table([{"learner": "=1+1", "mean": -0.5}], NAME),
    }
    claim = Claim("id", NAME, estimate(scores[..., 0], "prompts"))
    plot = Plot("curves", NAME, [Line(NAME, NAME, 0)], NAME)
    save(Findings(NAME, [NAME], [claim], tables, [plot]), tmp_path)
    (tmp_path / "config.json").write_text('{"kind": "</pre><script>"}')

    page = render(tmp_path).read_text()
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert re.findall(r'(?:src|href)="(.{5})', page) == ["data:"]
    assert (tmp_path / "figures" / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert b"Type3" not in (tmp_path / "figures" / "curves.pdf").read_bytes()
    assert read_table(tmp_path, "summary") == [{"learner": "=1+1", "mean": "-0.5"}]
    assert "'=1+1" in (tmp_path / "summary.csv").read_text()
