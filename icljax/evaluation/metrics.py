"""How answers are scored: against the truth or another predictor, raw or relative."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float

from icljax.core import InputError, Task
from icljax.core.errors import unknown
from icljax.core.shapes import Outputs
from icljax.core.targets import Metric, choices, squared_error


class Measure(NamedTuple):
    """A metric, and what it compares each predictor with.

    Attributes:
      metric: A JAX function of `[rows, E]` answers and labels, which gives a score for each row.
      against: The name of a predictor whose answers stand in for the labels.
      relative: Divides by the mean score of predicting zero, on the same questions.
    """

    metric: Metric
    against: Hashable | None = None
    relative: bool = False


RELATIVE = Measure(squared_error, relative=True)


def same_class(first: Outputs, second: Outputs) -> Float[Array, "N"]:
    """Whether two classifiers pick the same class. Ties count as broken at random."""
    return (choices(first) * choices(second)).sum(axis=-1)


def relative_to(
    scores: Float[np.ndarray, "... units S"], zero: Float[np.ndarray, "... units S"]
) -> Float[np.ndarray, "... units S"]:
    """Scores over the mean score of predicting zero, on the same units and at the same size."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return scores / zero.mean(axis=-2, keepdims=True)


def default_metric(task: Task) -> str:
    """The task's own metric, unless that has the scale of another task, as after a shift."""
    return "relative_error" if task.metric_name == "normalised_error" else task.metric_name


def measure_named(task: Task, name: str) -> Measure:
    """One of the metrics that a task offers.

    "relative_error" is the squared error over that of predicting zero on what is scored. A task
    that knows the latter in closed form uses it, and for any other it is measured.
    """
    target = task.target
    known = {listed: Measure(metric) for listed, metric in target.metrics.items()}
    if not target.categorical:
        known["relative_error"] = RELATIVE
    known[task.metric_name] = Measure(task.metric)
    if name not in known:
        raise InputError(unknown("metric", name, known))
    return known[name]
