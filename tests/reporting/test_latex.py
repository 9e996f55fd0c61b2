import shutil
import subprocess

import numpy as np
import pytest

from icljax import InputError
from icljax.evaluation import Scores, Series
from icljax.reporting import Report, Results, latex
from icljax.tasks import Linear


def test_text_is_escaped_and_only_numbers_are_set_as_numbers():
    values = {"least_squares": 1.234e-12, "1e5": 2048, "[a_b] 5% & $x$ --": -0.5}
    assert latex.table([{"learner": k, "a_b": v} for k, v in values.items()]).splitlines() == [
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"learner & a\_b \\",
        r"\midrule",
        r"Least squares & $1.23 \times 10^{-12}$ \\",
        r"1e5 & $2{,}048$ \\",
        r"{[}a\_b] 5\% \& \$x\$ -{}- & $-0.5$ \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


def test_results_give_each_score_with_its_interval():
    series = Series(np.array([[[1.0] * 3, [3.0] * 3]]), range(3))
    results = Results(Linear(dim=2, points=3), Scores({("a_b", "", "relative_error"): series}))
    # With two scores, the t quantile is 12.7, and here the standard error is 1.
    assert r"a\_b & $2$ [$-10.7$, $14.7$] \\" in results.to_latex([2]).splitlines()
    with pytest.raises(InputError, match="n must be from 0 to 2"):
        results.to_latex([3])


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex, with booktabs")
def test_tables_compile(folder):
    signs = "".join(map(chr, range(32, 127))) + "±²×−σ≤é"
    rows = [{"learner": sign, "mean": np.inf} for sign in ("*", "[", r"$\frac$", signs)]
    body = latex.table(rows, signs) + Report(folder).to_latex("claims")
    document = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}"
    (folder / "paper.tex").write_text(document + r"\end{document}", encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-draftmode", "-interaction=nonstopmode", "paper.tex"]
    run = subprocess.run(command, cwd=folder, capture_output=True)
    assert run.returncode == 0, run.stdout.decode(errors="replace")
