import html
import json
import re

import numpy as np
import pytest

from icljax import InputError
from icljax.evaluation import Claim, estimate
from icljax.reporting import Findings, Line, Plot, Report, Table, render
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


def test_names_stay_as_typed_on_the_page_in_print_and_in_frames(folder, names):
    page = render(folder).read_text(encoding="utf-8")
    cells = [html.unescape(cell) for cell in re.findall("<td>(.*?)</td>", page)]
    assert cells[3::3] == names
    assert cells[4:6] == ["1,234", "0.123"]
    assert "<th>a_b</th>" in page
    report = Report(folder)
    table = repr(report).split("\n\n")[0]
    assert [line.split()[0] for line in table.splitlines()[2:]] == names
    assert report.to_frame("summary")["learner"].tolist() == names
    assert set(report.to_frame()["condition"]) == {"007"}
    assert (folder / "summary.tex").read_text(encoding="utf-8") == report.to_latex("summary")
    assert not (folder / "results.tex").exists()

    (folder / "report.html").write_text(page[:1000], encoding="utf-8")
    with pytest.raises(InputError, match=r"report\.html .*cut short.*render"):
        report._repr_html_()


DAMAGE = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "noise": lambda path: path.write_bytes(np.random.default_rng(0).bytes(300)),
    "other content": lambda path: path.write_text('[{"a": 1}]\n'),
}


@pytest.mark.parametrize("name", ["results.csv", "summary.csv", "report.json", "claims.json"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_named_in_one_line(folder, name, damage):
    DAMAGE[damage](folder / name)
    for read in (render, lambda path: (repr(Report(path)), Report(path).to_frame())):
        with pytest.raises(InputError, match=re.escape(name)) as caught:
            read(folder)
        assert "\n" not in str(caught.value)


def test_a_figure_that_does_not_fit_its_table_is_named(folder):
    layout = json.loads((folder / "report.json").read_bytes())
    layout["plots"][0]["x"] = "step"
    (folder / "report.json").write_text(json.dumps(layout))
    for read in (render, lambda path: Report(path).plot()):
        with pytest.raises(InputError, match=r"figure 'curves'.*lacks 'step'"):
            read(folder)
