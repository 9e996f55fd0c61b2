"""A data frame's columns as float32 numbers, on scales that the training rows set."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from icljax.core import InputError
from icljax.tables.cell_types import CellType, cell_types, words

_DATES = ("date", "datetime", "datetime64", "period")
_TEXT = ("string", "bytes", "empty", "mixed", "mixed-integer", "interval")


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


def _as_text(column: Any) -> Any:
    """Each cell as text. 1.0 becomes "1", since pandas makes floats of integers beside a NaN."""

    def text(cell: Any) -> str:
        return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()

    return column.astype(object).map(text, na_action="ignore").astype(object)


def _inferred_type(column: Any) -> str:
    import pandas

    return pandas.api.types.infer_dtype(column.dropna().astype(object))


def _is_text(column: Any) -> bool:
    """Whether its cells still have to be read, as those of a file do."""
    return _inferred_type(column) in _TEXT


def _numbers(column: Any) -> Float[np.ndarray, "N"]:
    """A column that is not text. Dates and durations become seconds."""
    import pandas

    cells = column.astype(object).where(column.notna(), np.nan)
    if (held := _inferred_type(column)) in _DATES:
        starts = cells.map(lambda cell: getattr(cell, "start_time", cell))
        dates = pandas.to_datetime(starts, utc=True).dt.tz_localize(None).to_numpy("datetime64[us]")
        return (dates - np.datetime64(0, "us")) / np.timedelta64(1, "s")
    if held in ("timedelta", "timedelta64", "time"):
        spans = cells.map(str, na_action="ignore") if held == "time" else cells
        return pandas.to_timedelta(spans).dt.total_seconds().to_numpy(float)
    try:
        values = cells.to_numpy(float)
    except (TypeError, ValueError):
        raise InputError(
            f"column {column.name!r} holds {held} values. Convert them to numbers or text."
        ) from None
    if np.isinf(values).any():
        raise InputError(f"column {column.name!r} holds infinity. Use NaN for a missing value.")
    return values


def _levels(column: Any) -> dict[str, int]:
    """Numbers the categories: in their declared order, or else numbers by size and then words."""
    if getattr(column.dtype, "ordered", False):
        return {level: i for i, level in enumerate(_as_text(column.cat.categories.to_series()))}
    levels = words(_as_text(column)).dropna().drop_duplicates()
    sizes = CellType("numbers").parsed(levels).fillna(np.inf)
    return {level: i for i, (_, level) in enumerate(sorted(zip(sizes, levels, strict=True)))}


class Columns:
    """A category becomes the number of its level. One that training never saw counts as missing.

    Attributes:
      types: For each column, how any text in it is read.
      codings: For each column, its scale or its levels.
    """

    def __init__(self, frame: Any) -> None:
        columns = [column for _, column in frame.reset_index(drop=True).items()]
        declared = [column.dtype.name == "category" for column in columns]
        text = {i: _as_text(c) for i, c in enumerate(columns) if not declared[i] and _is_text(c)}
        found = dict(zip(text, cell_types(list(text.values())), strict=True))
        self.types = [
            CellType("categories") if declared[i] else found.get(i, _type_of(column))
            for i, column in enumerate(columns)
        ]
        self.codings = [
            _levels(column) if kind.kind == "categories" else Scale.of(_values(column, kind))
            for column, kind in zip(columns, self.types, strict=True)
        ]

    @property
    def text(self) -> tuple[int, ...]:
        """The positions of the columns of categories."""
        return tuple(i for i, coding in enumerate(self.codings) if isinstance(coding, dict))

    def encode(self, frame: Any) -> Float[np.ndarray, "N F"]:
        """The cells of a frame with the same columns as numbers, with NaN for a missing one."""
        cells, columns = np.empty(frame.shape, np.float32), frame.reset_index(drop=True).items()
        for i, (coding, (_, column)) in enumerate(zip(self.codings, columns, strict=True)):
            if isinstance(coding, dict):
                cells[:, i] = [coding.get(level, np.nan) for level in _as_text(column)]
            else:
                cells[:, i] = coding(_values(column, self.types[i], fitted=True))
        return cells


def _type_of(column: Any) -> CellType:
    """The type of a column that is not text, in case its queries later come as text."""
    return CellType("dates", "ISO8601") if _inferred_type(column) in _DATES else CellType("numbers")


def _values(column: Any, kind: CellType, fitted: bool = False) -> Float[np.ndarray, "N"]:
    return _numbers(kind.read(_as_text(column), fitted) if _is_text(column) else column)
