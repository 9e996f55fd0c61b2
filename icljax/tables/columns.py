"""A data frame's columns as float32 numbers, on scales that the training rows set."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from icljax.core import InputError
from icljax.tables.cell_types import MISSING


class Scale(NamedTuple):
    """Brings numbers near 1 in float64, so that a large offset or unit loses no digits."""

    centre: float
    size: float

    @classmethod
    def of(cls, values: Float[np.ndarray, "N"]) -> "Scale":
        """The scale that puts the known values in [−1, 1]."""
        known = values[~np.isnan(values)]
        centre = float(np.median(known)) if len(known) else 0.0
        return cls(centre, float(np.abs(known - centre).max(initial=0)) or 1.0)

    def __call__(self, values: Float[np.ndarray, "N"]) -> Float[np.ndarray, "N"]:
        return ((values - self.centre) / self.size).clip(-1e12, 1e12)


def _numbers(column: Any) -> Float[np.ndarray, "N"] | None:
    """None if the column holds text."""
    import pandas

    cells = column.astype(object).where(column.notna(), np.nan)
    held = pandas.api.types.infer_dtype(cells.dropna())
    if held in ("date", "datetime", "datetime64", "period"):
        dates = pandas.to_datetime(cells.map(str, na_action="ignore"), utc=True, format="mixed")
        return (dates - pandas.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy(float)
    if held in ("timedelta", "timedelta64"):
        return pandas.to_timedelta(cells).dt.total_seconds().to_numpy(float)
    if column.dtype.kind not in "fiub":
        cells = cells.mask(cells.map(lambda cell: str(cell).strip().casefold() in MISSING))
    try:
        values = cells.to_numpy(float)
    except (TypeError, ValueError):
        return None
    if np.isinf(values).any():
        raise InputError(f"column {column.name!r} holds infinity. Use NaN for a missing value.")
    return values


def _level(cell: Any) -> str:
    """pandas turns 1 into 1.0 beside a missing cell, and it must stay the same category."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


class Columns:
    """Text becomes the number of its level. A level that training never saw counts as missing.

    Attributes:
      codings: For each column, its scale or its levels.
    """

    def __init__(self, frame: Any) -> None:
        self.codings = [self._coding(column) for _, column in frame.items()]

    @staticmethod
    def _coding(column: Any) -> Scale | dict[str, int]:
        if (values := _numbers(column)) is not None:
            return Scale.of(values)
        ordered = getattr(column.dtype, "ordered", False)
        levels = column.cat.categories if ordered else sorted(set(map(_level, column.dropna())))
        return {_level(level): i for i, level in enumerate(levels)}

    @property
    def text(self) -> tuple[int, ...]:
        """The positions of the columns of text."""
        return tuple(i for i, own in enumerate(self.codings) if isinstance(own, dict))

    def encode(self, frame: Any) -> Float[np.ndarray, "N F"]:
        """With NaN for a missing cell."""
        cells = np.empty(frame.shape, np.float32)
        for i, (coding, (name, column)) in enumerate(zip(self.codings, frame.items(), strict=True)):
            if isinstance(coding, dict):
                codes = [coding.get(_level(value), np.nan) for value in column]
                cells[:, i] = np.where(column.notna(), codes, np.nan)
            elif (values := _numbers(column)) is not None:
                cells[:, i] = coding(values)
            else:
                raise InputError(f"column {name!r} held numbers in fit, and now text. Convert it.")
        return cells
