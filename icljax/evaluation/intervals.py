"""Means with 95% intervals."""

from typing import NamedTuple

import numpy as np
import scipy.stats
from jaxtyping import Float


class Estimate(NamedTuple):
    """A mean, its 95% interval, and the `count` independent things that the interval is `over`."""

    mean: float
    low: float
    high: float
    over: str
    count: int  # type: ignore[assignment]


def estimate(scores: Float[np.ndarray, "seeds units"], unit: str) -> Estimate:
    """Student's t interval over seeds, or over the units of a lone seed.

    Each seed has its own test units, so an interval over seeds covers both sources of variation.
    An interval over units holds for the one trained model only. For a paired comparison, pass the
    difference of two learners' scores.
    """
    scores = np.asarray(scores, np.float64)
    with np.errstate(invalid="ignore"):
        values, over = (scores.mean(axis=1), "seeds") if len(scores) > 1 else (scores[0], unit)
        mean, count = values.mean(), len(values)
        if count < 2:
            return Estimate(float(mean), np.nan, np.nan, over, count)
        half = scipy.stats.t.ppf(0.975, count - 1) * values.std(ddof=1) / np.sqrt(count)
        return Estimate(float(mean), float(mean - half), float(mean + half), over, count)
