"""One measurement of a task's audit."""

from typing import NamedTuple


class Check(NamedTuple):
    """A measurement, which is `flagged` as a fault if it is on the wrong side of `limit`."""

    name: str
    value: float
    limit: float
    flagged: bool
    meaning: str


def at_most(name: str, value: float, limit: float, meaning: str) -> Check:
    """A check that is flagged above its limit."""
    return Check(name, float(value), limit, bool(value > limit), f"{meaning}; at most {limit:g}")


def at_least(name: str, value: float, limit: float, meaning: str) -> Check:
    """A check that is flagged below its limit."""
    return Check(name, float(value), limit, bool(value < limit), f"{meaning}; at least {limit:g}")
