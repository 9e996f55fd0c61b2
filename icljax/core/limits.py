"""Bounds on config fields, attached to their types."""

import dataclasses
import math
from numbers import Integral
from typing import Annotated

from icljax.core.errors import InputError


@dataclasses.dataclass(frozen=True)
class Range:
    """Bounds for `Annotated[int, Range(...)]`. Both count, unless `strict` excludes `low`."""

    low: float
    high: float = math.inf
    strict: bool = False

    def __contains__(self, value: float) -> bool:
        return self.low <= value <= self.high and not (self.strict and value == self.low)

    def __str__(self) -> str:
        low = f"{'above' if self.strict else 'at least'} {self.low:,}"
        return low if self.high == math.inf else f"{low} and at most {self.high:,}"


def checked_count(name: str, value: object, low: int, high: int = 2**31 - 1) -> int:
    """An argument that must be a whole number from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low} to {high:,}, not {value!r}.")
    return int(value)


Size = Annotated[int, Range(1, 2**20)]
Dimension = Annotated[int, Range(1, 4096)]
Length = Annotated[int, Range(2, 16_384)]
Seed = Annotated[int, Range(0, 2**31 - 1)]
SampleSize = Annotated[int, Range(2, 2**20)]  # An interval needs two values.
Steps = Annotated[int, Range(1, 10**9)]
StepsOrZero = Annotated[int, Range(0, 10**9)]
Positive = Annotated[float, Range(0, strict=True)]
NonNegative = Annotated[float, Range(0)]
Deviation = Annotated[float, Range(0, 10**6)]
Fraction = Annotated[float, Range(0, 1)]
