import html
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.stats
from matplotlib.figure import Figure

from icljax import InputError
from icljax.evaluation import Scores, Series
from icljax.reporting import Results
from icljax.tasks import Linear

TASK = Linear(dim=2, points=9)
A, B = np.random.default_rng(0).exponential(size=(2, 3, 40, 3))


def results_of(scores, metric="relative_error", sizes=range(3), **fields):
    series = {(name, "", metric): Series(values, sizes) for name, values in scores.items()}
    return Results(TASK, Scores(series), **fields)


def test_scores_with_seeds_have_intervals_over_seeds_at_their_own_sizes():
    results = results_of({"a": A, "b": B}, metric="my_metric", sizes=(1, 4, 8))
    rows = results.rows()
    assert [row["n"] for row in rows] == [1, 4, 8] * 2
    assert {(r["metric"], r["interval_over"], r["count"]) for r in rows} == {
        ("my_metric", "seeds", 3)
    }
    paired = scipy.stats.ttest_rel(A[..., 1].mean(1), B[..., 1].mean(1))
    assert results.difference("a", "b", 4)[1:3] == pytest.approx(paired.confidence_interval())
    assert " ".join(repr(results).splitlines()[0].split()) == "my_metric n = 1 n = 4 n = 8"
    axes = results.plot(Figure().subplots())
    assert (axes.get_ylabel(), axes.lines[0].get_xdata().tolist()) == ("my_metric", [1, 4, 8])
    with pytest.raises(InputError, match=r"one of \[1, 4, 8\], not 2"):
        results.difference("a", "b", 2)


def test_medians_reach_the_frame_the_figure_and_the_difference():
    results, medians = results_of({"a": A[:1], "b": B[:1]}), np.median(A[0], axis=0)
    np.testing.assert_allclose(results.to_frame(statistic="median")["median"][:3], medians)
    axes = results.plot(Figure().subplots(), statistic="median")
    np.testing.assert_allclose(axes.lines[0].get_ydata(), medians)
    assert axes.get_ylabel() == "Relative error (median)"
    assert results.difference("a", "b", 2, statistic="median").mean == np.median((A - B)[0, :, 2])
    assert results.rows(interval="bootstrap")[0]["high"] != results.rows()[0]["high"]


def test_prompts_and_predictions_are_there_only_if_kept():
    kept = results_of({"a": A}, kept=SimpleNamespace(prompts="p", predictions={"a": 1}))
    assert (kept.prompts, kept.predictions) == ("p", {"a": 1})
    for name in ("prompts", "predictions"):
        with pytest.raises(InputError, match="keep=True"):
            getattr(results_of({"a": A}), name)


def test_names_are_printed_as_typed():
    names = [r"$\frac$", "_base", "007", "2024", "0.12345", "1e5", "NA", "None", "<b>", "Жук"]
    results = results_of(dict.fromkeys(names, A[:1]))
    assert [line.split()[0] for line in repr(results).splitlines()[2:]] == names
    page = results._repr_html_()
    assert all(f"<td>{html.escape(name)}</td>" in page for name in names)
