"""Squared errors of regression, raw and relative to predicting zero."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from icljax.evaluation.metrics import relative_to
from icljax.evaluation.scores import ByUnit, Scores

RELATIVE, SQUARED = "relative_error", "squared_error"
TRIVIAL = ("zero", "mean", "copy_last")  # The predictors that any model should beat.
_BATCH = 64


def errors(scores: Scores, metric: str = SQUARED) -> Scores:
    """The squared errors that `metric` names, relative to those of "zero" and then raw.

    A task or a shift that only shrinks the targets does not look easier by relative error.
    """
    series = {}
    for (name, condition, _), raw in scores.select(metric=metric).series.items():
        zero = scores.series["zero", condition, metric].values
        series[name, condition, RELATIVE] = raw._replace(values=relative_to(raw.values, zero))
        series[name, condition, SQUARED] = raw
    return dataclasses.replace(scores, series=series)


def share_above(values: ByUnit, baseline: ByUnit) -> ByUnit:
    """How far one error is above another, as a share of the other's mean in each seed."""
    return (values - baseline) / baseline.mean(axis=-1, keepdims=True)


def exponent(costs: Sequence[float] | np.ndarray, errors: Sequence[ByUnit]) -> ByUnit:
    """The slope of log error on log cost, which is the mean of each seed's values.

    The log of a mean is expanded to first order, so the values also give a lone seed its interval.
    """
    x, means = np.log(costs) - np.log(costs).mean(), np.mean(errors, axis=-1, keepdims=True)
    return np.tensordot(x, np.log(means) + np.asarray(errors) / means - 1, 1) / (x @ x)


def halved(scores: Scores, which: int) -> Scores:
    """The even or the odd prompts: one half to choose a rival on, and one to measure it."""
    series = {label: s._replace(values=s.values[:, which::2]) for label, s in scores.series.items()}
    return dataclasses.replace(scores, series=series)


def rises(scores: Scores, name: str, condition: str) -> Float[np.ndarray, "seeds groups"]:
    """How far a plotted curve goes up in all, if it is the mean of a batch of 64 prompts.

    A curve that falls smoothly has none. The squared error is divided by one number throughout,
    as dividing at each n would cancel some of the spikes.
    """
    curves = scores.of(name, condition, SQUARED) / scores.of("zero", condition, SQUARED).mean()
    seeds, prompts, points = curves.shape
    size = max(1, min(_BATCH // scores.group_size, prompts // 2))
    means = curves[:, : prompts - prompts % size].reshape(seeds, -1, size, points).mean(axis=2)
    return np.maximum(np.diff(means), 0).sum(axis=-1)


def best(scores: Scores, names: Sequence[str], condition: str) -> str:
    """Of those that were scored, the one with the least late error; "zero" if none was."""
    scored = scores.select(list(names), condition).predictors
    return min(scored, key=lambda name: scores.late(name, condition).mean(), default="zero")
