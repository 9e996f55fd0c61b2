"""Plots for a notebook. Each draws on the given axes, or on new ones, and returns them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from icljax.analysis import Probes
from icljax.core import InputError
from icljax.core.errors import unknown
from icljax.core.limits import checked_count
from icljax.evaluation import Agreement, Regions, estimate
from icljax.evaluation.agreements import SAME_CLASS, TRUTH
from icljax.reporting.curves import Curves
from icljax.reporting.figures import add_legend
from icljax.reporting.findings import Line, Matrix, Plot, interval_columns
from icljax.reporting.models import history_plot, history_rows, watched_table
from icljax.reporting.names import readable
from icljax.reporting.pictures import draw_matrix, draw_regions
from icljax.reporting.scales import set_y_scale
from icljax.reporting.style import MARKERS, PALETTE, as_typed
from icljax.runs import Trained

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

FIGURE_SIZE = (6.4, 3.6)


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt  # It picks a window system, which the command line never needs.

    return plt.subplots(figsize=FIGURE_SIZE, layout="constrained")[1]


def _legend_beside(ax: Axes, lines: list[Line2D]) -> None:
    """A legend to the right of the axes, for these lines and for whatever was labelled before."""
    from matplotlib import rcParams

    before = ax.get_legend()
    listed = [entry.get_text() for entry in before.get_texts()] if before else []
    ours = [line for line in ax.lines if line in lines or line.get_label() in listed]
    handles = list(dict.fromkeys([*ours, *ax.get_legend_handles_labels()[0]]))
    labels = [str(handle.get_label()) for handle in handles]
    place = {"loc": "upper left", "bbox_to_anchor": (1.02, 1), "borderaxespad": 0}
    legend = add_legend(ax, handles, labels, frameon=False, fontsize="small", **place)
    for entry, handle in zip(legend.get_texts(), handles, strict=True):
        if handle not in ours:  # A user's own label may well be mathematics.
            entry.set(parse_math=rcParams["text.parse_math"], usetex=rcParams["text.usetex"])
    if before is None and ax.figure.figure.get_layout_engine() is None:
        # Nothing else will make room, and the legend would leave the figure or cover a neighbour.
        share = 1 - legend.get_window_extent().width / ax.get_window_extent().width
        ax.set_position(ax.get_position().shrunk(max(share, 0.4), 1))
        ax.set_in_layout(True)


def plot_rows(rows: Iterable[Mapping[str, Any]], plot: Plot, ax: Axes | None = None) -> Axes:
    """One panel of a `Plot`, from rows like those of `results.csv`."""
    curves, ax = Curves(plot, rows), _axes(ax)
    lines = curves.draw(ax)
    curves.label_y(ax)
    set_y_scale(ax, curves.log)
    _legend_beside(ax, lines)
    return ax


def plot_regions(regions: Regions, learner: str, ax: Axes | None = None) -> Axes:
    """The decision regions of one learner, or of "truth", under the examples."""
    if learner not in regions.classes:
        raise InputError(unknown("learner", learner, regions.classes))
    draw_regions(ax := _axes(ax), regions, learner)
    return ax


def plot_agreement(agreement: Agreement, ax: Axes | None = None) -> Axes:
    """A heat map of the measure between each two learners, over all the context sizes."""
    ax, measure = _axes(ax), agreement.measure
    names = agreement.names[: -1 if measure == "residual_cosine" else None]  # Truth has no errors.
    rows = [
        {"row": a, "column": b}
        | interval_columns(estimate(np.atleast_2d(agreement.overall(a, b)), "prompts"))
        for a in names
        for b in names
    ]
    label = "" if measure == SAME_CLASS else readable(measure)
    image = draw_matrix(ax, Matrix("", "", "", shares=not label, value_label=label), rows)
    if label:
        ax.figure.colorbar(image, ax=ax, label=label)
    return ax


def plot_attention(
    pattern: Float[np.ndarray, "*heads T T"],
    head: int | None = None,
    ax: Axes | None = None,
    *,
    tokens: Sequence[object] | None = None,
) -> Axes:
    """One head of an activation such as `block0.attention`, or by default the mean of its heads.

    `tokens` names each position.
    """
    pattern = np.asarray(pattern)
    heads = pattern[None] if pattern.ndim == 2 else pattern
    if heads.ndim != 3 or len(tokens if tokens is not None else heads[0]) != heads.shape[1]:
        raise InputError(
            f"a pattern is [heads, tokens, tokens] with a name for each token, not "
            f"{list(pattern.shape)}. Pass an activation such as 'block0.attention'."
        )
    if head is not None:
        heads = heads[[checked_count("head", head, 0, len(heads) - 1)]]
    ax, shown = _axes(ax), heads.mean(axis=0)
    image = ax.imshow(shown, vmin=min(0, np.nanmin(shown)))
    ax.figure.colorbar(image, ax=ax, label="Attention")
    ax.set(xlabel="Token attended to", ylabel="Token attending")
    ax.grid(False)
    ax.locator_params(integer=True)
    for axis, turn in ((ax.xaxis, 90), (ax.yaxis, 0)):
        if tokens is not None:
            names = list(map(str, tokens))
            axis.set_ticks(range(len(names)), names, rotation=turn, **as_typed(*names))
    return ax


def plot_implied_weights(
    weights: Mapping[str, np.ndarray], against: str = TRUTH, ax: Axes | None = None
) -> Axes:
    """Each learner's `implied_weights` against one learner's, coordinate by coordinate."""
    if against not in weights:
        raise InputError(unknown("learner", against, weights))
    ax, handles = _axes(ax), []
    ax.axline((0, 0), slope=1, color="0.6", linewidth=1)
    for i, name in enumerate(name for name in weights if name not in (against, TRUTH)):
        look: dict[str, Any] = {"color": PALETTE[i % len(PALETTE)], "markersize": 3, "alpha": 0.6}
        points = (weights[against].ravel(), weights[name].ravel(), MARKERS[i % len(MARKERS)])
        handles += ax.plot(*points, label=readable(name), markeredgewidth=0, **look)
    ax.set_xlabel(f"Implied weights of {readable(against)}", **as_typed(against))
    ax.set_ylabel("Implied weights")
    _legend_beside(ax, handles)
    return ax


def plot_probes(probes: Probes, ax: Axes | None = None) -> Axes:
    """Each layer's R² on held-out prompts, beside the control's. Layer 0 is the embedding."""
    rows = [
        {"learner": name, "layer": layer} | interval_columns(score)
        for name, scores in probes._asdict().items()
        for layer, score in enumerate(scores)
    ]
    lines = [Line("model", "Model", 0), Line("control", "Control", 1, "--")]
    return plot_rows(rows, Plot("", "", lines, "Held-out R²", "", "layer", "Layer", False), ax)


def plot_history(
    models: Trained | Sequence[Trained], metric: str | None = None, ax: Axes | None = None
) -> Axes:
    """The scores of a model's watches by step, or their means over a list of seeds."""
    seeds = [models] if isinstance(models, Trained) else models
    rows = history_rows(watched_table({"": seeds}, range(len(seeds))))
    if not (metrics := [row["metric"] for row in rows]):
        raise InputError("the model was not watched. Pass watch=task to icljax.train.")
    if (metric := metric or metrics[0]) not in metrics:
        raise InputError(unknown("metric", metric, set(metrics)))
    return plot_rows([r for r in rows if r["metric"] == metric], history_plot(rows, metric), ax)
