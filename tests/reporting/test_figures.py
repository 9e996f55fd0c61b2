import io

import numpy as np
import pytest
from matplotlib.figure import Figure

from icljax.evaluation import Scores, Series
from icljax.reporting import Line, Matrix, Plot, Report, Results
from icljax.reporting.figures import axis_notes, draw
from icljax.reporting.pictures import draw_matrices
from icljax.reporting.plots import plot_rows
from icljax.tasks import Linear

N = np.arange(11)
MODEL = 0.02 + np.exp(-0.4 * N)
LINES = [Line("icl", "icl", 0), Line("least_squares", "least squares", style="--")]
PLOT = Plot("", "", LINES, "relative_error")


def rows_of(learner, means, width=0.1):
    return [
        {"learner": learner, "condition": "", "n": n, "mean": mean}
        | {"low": mean * (1 - width), "high": mean * (1 + width)}
        for n, mean in enumerate(means)
    ]


def results(**scores):
    series = {(k, "", "relative_error"): Series(v[None], N) for k, v in scores.items()}
    return Results(Linear(dim=2, points=len(N)), Scores(series))


def heights(axes, values):
    """Where values lie, from 0 at the bottom of the axes to 1 at the top."""
    axes.get_ylim()  # This applies any automatic limits that are pending.
    points = np.column_stack([np.zeros(len(values)), values])
    return (axes.transData - axes.transAxes).transform(points)[:, 1]


def texts(artists):
    return [artist.get_text() for artist in artists]


@pytest.mark.parametrize(
    ("reference", "scale"),
    [
        (MODEL / 3, "log"),
        (np.where(N < 5, MODEL, 0), "symlog"),
        (np.where(N < 5, MODEL, 1e-12), "symlog"),
        (10.0 ** (-0.7 * N), "symlog"),
        (np.where(N == 5, 1e6, MODEL), "function"),
        (np.select([N == 5, N > 5], [1e30, 0], MODEL), "function"),
        (MODEL - 0.5, "linear"),
    ],
)
def test_no_curve_is_cropped_or_squashed(reference, scale):
    rows = rows_of("icl", MODEL) + rows_of("least_squares", reference)
    for axes in (draw(PLOT, rows).axes[0], plot_rows(rows, PLOT, Figure().subplots())):
        assert axes.get_yscale() == scale
        every = heights(axes, [*reference, *(0.9 * MODEL), *(1.1 * MODEL)])
        assert ((every > 0.01) & (every < 0.99)).all()
        assert np.ptp(heights(axes, MODEL)) > 0.4
        assert ("shaded" in axis_notes(axes.figure)) == (scale in ("symlog", "function"))
        assert sum(0 <= height <= 1 for height in heights(axes, axes.get_yticks())) >= 2
        if scale == "function":
            assert axes.get_yticks()[-1] == pytest.approx(reference.max())


def test_an_interval_that_reaches_zero_does_not_flood_a_log_axis():
    rows = rows_of("icl", MODEL, width=1.5) + rows_of("least_squares", np.zeros(len(N)))
    figure = draw(PLOT, rows)
    arrowheads, band = figure.axes[0].collections
    edge = band.get_paths()[0].vertices[:, 1]
    assert (edge.min(), edge.max()) == pytest.approx((MODEL.min(), 2.5 * MODEL.max()))
    np.testing.assert_allclose(arrowheads.get_offsets(), np.column_stack([N, MODEL]))
    assert "arrowhead" in axis_notes(figure)


def test_a_metric_that_can_be_negative_has_a_linear_axis():
    scores = np.stack([3 * MODEL, -MODEL])
    assert results(a=scores).plot(Figure().subplots()).get_yscale() == "linear"
    assert results(a=abs(scores)).plot(Figure().subplots()).get_yscale() == "log"


def test_a_second_plot_keeps_the_first_in_the_frame_and_the_legend():
    axes = results(_first=np.stack([MODEL] * 2)).plot(Figure().subplots())
    results(second=np.stack([MODEL * 1e4] * 2)).plot(axes)
    assert all(0 < height < 1 for height in heights(axes, [MODEL.min(), 1e4 * MODEL.max()]))
    assert texts(axes.get_legend().get_texts()) == ["_first", "second"]


@pytest.mark.parametrize("owner", ["report", "constrained", "none"])
def test_the_legend_is_inside_the_figure_and_off_the_curves(owner):
    names = [f"a long name of a learner {i}" for i in range(8)]
    plot = PLOT._replace(lines=[Line(name, name, 0) for name in names])
    rows = [row for name in names for row in rows_of(name, MODEL)]
    if owner == "report":
        figure = draw(plot, rows)
    else:
        figure = plot_rows(rows, plot, Figure(layout=owner).subplots()).figure
    figure.draw_without_rendering()
    (axes,) = figure.axes
    box = (axes.get_legend() or figure.legends[0]).get_window_extent()
    assert not box.overlaps(axes.get_window_extent())
    assert all(figure.bbox.contains(*corner) for corner in box.corners())
    assert len({(line.get_color(), line.get_marker()) for line in axes.lines}) == len(names)


@pytest.mark.parametrize(
    ("ticks", "places", "joined"),
    [
        (["a_b", r"$\frac$", "007"], [0, 1, 2], False),
        (["-1", "0.50", "2"], ["-1", "0.50", "2"], True),
        (["0", "1e-3", "1"], [0, 1e-3, 1], True),
    ],
)
def test_only_numbers_are_joined_by_a_line(ticks, places, joined):
    rows = rows_of("icl", [1, 2, 3])
    rows = [row | {"tick": t, "n": x} for row, t, x in zip(rows, ticks, places, strict=True)]
    figure = draw(PLOT, rows)
    figure.draw_without_rendering()
    assert (figure.axes[0].lines[0].get_linestyle() != "None") == joined
    assert texts(figure.axes[0].get_xticklabels()) == ticks


@pytest.mark.parametrize(
    ("least", "span"), [(14_000, 1.6), (3500, 2.3), (1e12, 4.5), (13_000, 9), (1.1e12, 14), (2, 16)]
)
def test_a_short_log_axis_has_labels_that_do_not_overlap(least, span):
    rows = [
        row | {"condition": condition, "n": least * span ** row["n"]}
        for condition in "abcd"
        for row in rows_of("icl", [2, 1])
    ]
    figure = draw(PLOT._replace(log_x=True), rows)
    figure.draw_without_rendering()
    axes = figure.axes[0]
    low, high = axes.get_xlim()
    labels = [t for t in axes.get_xticklabels(which="both") if low <= t.get_position()[0] <= high]
    boxes = [label.get_window_extent() for label in labels if label.get_text()]
    assert len(boxes) >= 2 - (span > 15)
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_points_differ_where_only_dashes_would_tell_their_lines_apart():
    styles = ["-", "--", ":", "-.", "long dashes"]
    lines = [Line(f"learner {i}", f"learner {i}", 0, style) for i, style in enumerate(styles)]
    rows = [row | {"tick": "lora"} for line in lines for row in rows_of(line.learner, [1])]
    points = draw(PLOT._replace(lines=lines), rows).axes[0].lines
    assert len({(line.get_marker(), line.get_fillstyle()) for line in points}) == len(styles)


def test_names_stay_as_typed_on_axes_that_are_drawn_later(folder, names):
    axes = Report(folder).plot(ax=Figure(figsize=(8, 6)).subplots())
    axes.figure.savefig(io.BytesIO(), dpi=30)
    assert texts(axes.get_legend().get_texts()) == names
    assert (axes.get_title(), axes.get_ylabel()) == ("007", r"$\frac$")


def test_names_stay_as_typed_in_a_heat_map(names):
    rows = [{"condition": r"$\frac$", "row": name, "column": name, "mean": "1"} for name in names]
    figure = draw_matrices(Matrix("", "", ""), rows)
    figure.draw_without_rendering()
    axes = figure.axes[0]
    assert texts(axes.get_xticklabels()) == texts(axes.get_yticklabels()) == names


def test_built_in_names_are_readable_unless_two_would_look_alike():
    scores = dict.fromkeys(["icl", "least_squares", "my_model", "ridge", "Ridge"], np.ones((2, 11)))
    axes = results(**scores).plot(Figure().subplots())
    labels = ["ICL", "Least squares", "my_model", "ridge", "Ridge"]
    assert texts(axes.get_legend().get_texts()) == labels
    assert axes.get_ylabel() == "Relative error"


def test_results_offer_medians_and_bootstrap_intervals():
    a, b = np.random.default_rng(0).lognormal(0, 2, (2, 31, len(N)))
    found = results(a=a, b=b)
    axes = found.plot(Figure().subplots(), statistic="median")
    np.testing.assert_allclose(axes.lines[0].get_ydata(), np.median(a, axis=0))
    assert axes.get_ylabel() == "Relative error (median)"
    assert found.difference("a", "b", 3, statistic="median").mean == np.median((a - b)[:, 3])
    assert found.to_frame()["low"].min() < 0 < found.to_frame(interval="bootstrap")["low"].min()
