import html
import json
import re

import numpy as np
import pytest

from icljax import InputError
from icljax.evaluation import Claim, Scores, Series, estimate, judge, no_worse
from icljax.reporting import Findings, Line, Plot, Report, Table, render, result_rows
from icljax.reporting.figures import draw_effects
from icljax.reporting.findings import save
from icljax.reporting.page import closing_screen
from icljax.reporting.tables import read_table

NAME = "<script>$\\bad{$é"


@pytest.mark.parametrize("value", [1.0, 0.0, np.nan])
def test_a_page_is_self_contained_and_keeps_text_as_text(tmp_path, value):
    scores = value * np.random.default_rng(0).uniform(size=(1, 4, 3))
    tables = {
        "results": Table(result_rows(Scores({(NAME, NAME, "error"): Series(scores, range(3))}))),
        "summary": Table([{"learner": "=1+1", "mean": -0.5}], NAME),
    }
    claim = Claim("id", NAME, estimate(scores[..., 0], "prompts"))
    plot = Plot("curves", NAME, [Line(NAME, NAME, 0)], NAME)
    save(Findings(NAME, [NAME], [claim], tables, [plot]), tmp_path)
    (tmp_path / "config.json").write_text('{"kind": "</pre><script>"}')

    page = render(tmp_path).read_text()
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert re.findall(r'(?:src|href)="(.{5})', page) == ["data:"] * 2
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


def test_a_report_opens_with_its_main_verdicts_and_names_learners_as_its_figure_does(tmp_path):
    def lead(mean):
        return estimate(mean + np.array([[-0.1], [0.0], [0.1], [0.0]]), "prompts")

    claims = judge(
        [
            Claim("aside", "An aside holds.", lead(1), main=False),
            Claim("wins", "A beats B.", lead(2)),
            no_worse("keeps_up", "C keeps up with B.", lead(-3), 0.5),
        ]
    )
    series = Series(np.ones((1, 2, 3)), range(3), "units")
    rows = result_rows(Scores({(name, "", "error"): series for name in ("bayes", "gpt2")}))
    summary = [{"learner": name, "metric": "relative_error"} for name in ("bayes", "gpt2")]
    tables = {"results": Table(rows), "summary": Table(summary, "Errors.")}
    plot = Plot("curves", "", [Line("bayes", "Bayes, told all"), Line("gpt2", "gpt2", 0)], "error")
    findings = Findings("Who wins?", [], claims, tables, [plot])
    save(findings, tmp_path)
    (tmp_path / "config.json").write_text("{}")

    page = render(tmp_path).read_text(encoding="utf-8")
    answer = "The results support “A beats B”, and contradict “C keeps up with B”."
    order = ["</h1>", answer, 'alt="main_claims"', "A beats B.", 'alt="curves"', "An aside holds."]
    assert [page.index(part) for part in order] == sorted(page.index(part) for part in order)
    report = Report(tmp_path)
    assert [(c["id"], c["main"]) for c in report.claims] == [
        ("wins", True),
        ("keeps_up", True),
        ("aside", False),
    ]
    _, strip = draw_effects(report.claims[:2]).axes
    threshold, interval, point = (list(line.get_xdata()) for line in strip.lines)
    assert (threshold, point) == ([-0.5, -0.5], [pytest.approx(-3)])
    assert interval == pytest.approx(lead(-3)[1:3])

    screen = closing_screen(findings, tmp_path)
    assert "Supported: A beats B." in screen and "Contradicted: C keeps up with B." in screen
    assert "An aside" not in screen and "The one exploratory claim is supported." in screen
    for shown in (page, screen, report.to_latex()):
        assert all(name in shown for name in ("Bayes, told all", "GPT-2", "Relative error"))
    assert report.to_frame("summary")["learner"].tolist() == ["bayes", "gpt2"]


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
