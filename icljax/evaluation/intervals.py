"""Means and medians with 95% intervals."""

from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Float

from icljax.core import InputError
from icljax.core.errors import unknown

Statistic = Literal["mean", "median"]
Interval = Literal["t", "bootstrap"]

_STATISTICS: dict[str, Any] = {"mean": np.mean, "median": np.median}
SHARED_UNITS = ("tables", "groups", "datasets", "examples")  # Every seed meets the same ones.
_RESAMPLES = 1999
_VALUES_AT_ONCE = 2**20
# The bias correction leaves out each value in turn, so its cost grows with the square of the count.
_MAX_VALUES_FOR_BCA = 5000


class Estimate(NamedTuple):
    """A mean, its 95% interval, and the `count` independent things that the interval is `over`.

    `mean` holds the median if that statistic was asked for.
    """

    mean: float
    low: float
    high: float
    over: str
    count: int  # type: ignore[assignment]


def estimate(
    scores: Float[np.ndarray, "seeds units"],
    unit: str,
    *,
    statistic: Statistic = "mean",
    interval: Interval | None = None,
    seed: int = 0,
) -> Estimate:
    """A mean or median score, with a 95% interval over seeds, or over the units of a lone seed.

    Each seed has its own test units, so an interval over seeds covers both sources of variation.
    An interval over units holds for the one trained model only. For a paired comparison, pass the
    difference of two learners' scores.

    Args:
      scores: One row for each training seed.
      unit: What the columns are, such as "prompts". `SHARED_UNITS` get a `crossed_estimate`.
      statistic: How each seed's units are summarised. Several seeds' summaries are then averaged.
      interval: Student's "t" or "bootstrap". The default is "t", except for a lone seed's median,
        which has no t interval. A few seeds are too few to resample, so a bootstrap interval over
        seeds is widened to contain the t interval.
      seed: Seeds the bootstrap's resampling.
    """
    if statistic not in tuple(_STATISTICS):
        raise InputError(unknown("statistic", statistic, _STATISTICS))
    if interval not in (None, "t", "bootstrap"):
        raise InputError(unknown("interval", interval, ("t", "bootstrap")))
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"seed must be a whole number from 0 up, not {seed!r}.")
    scores = np.asarray(scores, np.float64)
    if scores.ndim != 2:
        raise InputError(
            f"scores must have the shape [seeds, {unit}], not {list(scores.shape)}. "
            "For one seed, pass scores[None]."
        )
    with np.errstate(invalid="ignore", over="ignore"):
        if unit in SHARED_UNITS and min(scores.shape) > 1:
            if (statistic, interval) not in (("mean", None), ("mean", "t")):
                raise InputError(f"seeds share these {unit}, so only a mean has an interval here.")
            return crossed_estimate(scores, unit)
        values, over = scores[0], unit
        if several := len(scores) > 1:
            values, over, statistic = _STATISTICS[statistic](scores, axis=1), "seeds", "mean"
        if statistic == "median" and interval == "t":
            raise InputError("one seed's median has no t interval. Pass interval='bootstrap'.")
        centre, count = float(_STATISTICS[statistic](values)), len(values)
        if count < 2 or not np.isfinite(centre):
            return Estimate(centre, np.nan, np.nan, over, count)
        student = _student(values, scores if several else values)
        if statistic == "mean" and interval != "bootstrap":
            return Estimate(centre, *student, over, count)
        ends = _bootstrap(values, statistic, seed) + (student if several else ())
        return Estimate(centre, min(ends), max(ends), over, count)


def _student(values: Float[np.ndarray, "count"], units: np.ndarray) -> tuple[float, float]:
    """Seeds can tie by chance on a count, such as of errors. Their units then give the spread."""
    from scipy.special import stdtrit  # The t quantile, without the slow import of scipy.stats.

    spread = values if np.ptp(values) else units
    half = stdtrit(len(values) - 1, 0.975) * spread.std(ddof=1) / np.sqrt(spread.size)
    return float(values.mean() - half), float(values.mean() + half)


def _bootstrap(
    values: Float[np.ndarray, "count"], statistic: Statistic, seed: int
) -> tuple[float, float]:
    """The bias-corrected and accelerated (BCa) interval of a mean, or else the percentile one."""
    import scipy.stats

    if np.allclose(values, values[0], rtol=1e-12, atol=0):
        return float(values.min()), float(values.max())
    corrected = statistic == "mean" and len(values) <= _MAX_VALUES_FOR_BCA
    low, high = scipy.stats.bootstrap(
        (values,),
        _STATISTICS[statistic],
        n_resamples=_RESAMPLES,
        batch=max(1, _VALUES_AT_ONCE // len(values)),
        method="BCa" if corrected else "percentile",
        random_state=np.random.default_rng(seed),
    ).confidence_interval
    return float(low), float(high)


def crossed_estimate(scores: Float[np.ndarray, "seeds units"], unit: str) -> Estimate:
    """The mean, with a 95% interval over seeds and over test units that all the seeds share.

    Shared units, such as a few image domains, do not average out over seeds. So the squared
    standard errors of the seeds' means and of the units' means add. The smaller of the two counts
    sets the degrees of freedom, which errs on the wide side.
    """
    from scipy.special import stdtrit

    scores = np.asarray(scores, np.float64)
    if (count := min(scores.shape)) == 1:
        return estimate(scores, unit)
    variance = sum(scores.mean(axis).var(ddof=1) / scores.shape[1 - axis] for axis in (0, 1))
    mean, half = float(scores.mean()), float(stdtrit(count - 1, 0.975) * np.sqrt(variance))
    return Estimate(mean, mean - half, mean + half, f"seeds and {unit}", count)


def interval_of(values: Float[np.ndarray, "seeds *units"], unit: str = "prompts") -> Estimate:
    """The estimate that suits some scores, which may be just one for each seed."""
    return estimate(values[None], "seeds") if values.ndim == 1 else estimate(values, unit)
