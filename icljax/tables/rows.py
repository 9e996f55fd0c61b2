"""Rows that are not examples: a file's totals, and copies of other rows."""

import re
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from icljax.core import InputError

_SUM = re.compile(r"(?i)(?:.* |sub-?)?(?:totals?|totale|sum|summe|gesamt):?|total .*")
_MEAN = re.compile(r"(?i)(?:average|mean|avg)[:.]?")
_MIN_ROWS_TO_SUM = 4
_MAX_NAMED_ROWS = 16  # Only this many rows that say "Total" are checked, which is enough.

_TOO_RARE = 1e-3  # A repeat with less than this chance is taken for a copy.
_MIN_DISTINCT_ROWS = 16
_MIN_COPIED_ROWS = 3


def require_no_totals(table: Any) -> None:
    """Raises `InputError` if a row of a typed frame sums up, or averages, the rows above it."""
    numbers, last = table.select_dtypes("float").to_numpy(), len(table) - 1
    text = table.select_dtypes(exclude=["float", "datetimetz", "timedelta"]).astype(object)
    sums, means = (
        np.flatnonzero(text.map(lambda cell, p=p: bool(p.fullmatch(str(cell)))).any(axis=1))
        for p in (_SUM, _MEAN)
    )
    examples = np.nan_to_num(numbers)
    examples[[*sums, *means]] = 0

    def summed(row: int, first: int) -> Bool[np.ndarray, "filled"]:
        """Which of a row's numbers are the sums of the examples from row `first` up to it."""
        filled = np.nan_to_num(numbers[row]) != 0
        found = np.isclose(examples[first:row].sum(axis=0), numbers[row], 1e-4, 0)
        return found[filled] & (row - first > 1)

    def is_mean(row: int) -> bool:
        above = np.ma.masked_invalid(np.delete(numbers[:row], sums[sums < row], axis=0))
        off = abs(above.mean(axis=0) - np.ma.masked_invalid(numbers[row])) - above.std(axis=0) / 20
        return len(above) > 1 and off.count() > 0 and bool((off <= 0).all())

    # A word such as "Total" may also be a name or a level, so every row that has it must add up.
    named = sums[:_MAX_NAMED_ROWS]
    starts = zip(named, [0, *(named + 1)], strict=False)
    with np.errstate(over="ignore", invalid="ignore"):
        rows = (
            [named[0]]
            if len(named) and all(summed(r, f).any() or summed(r, 0).any() for r, f in starts)
            else []
        )
        rows += [row for row in means if len(means) == 1 and row >= last - 1 and is_mean(int(row))]
        # With no word to say so, the evidence must rule out chance.
        if last >= _MIN_ROWS_TO_SUM and len(unnamed := summed(last, 0)) and unnamed.all():
            rows += [last] if len(unnamed) > 1 or table.iloc[last].isna().any() else []
    if rows:
        raise InputError(f"row {table.index[rows[0]]} sums up the rows above it. Delete it.")


def without_copies(cells: Float[np.ndarray, "N F"], labels: np.ndarray) -> Int[np.ndarray, "M"]:
    """The numbers of the rows to learn from, in their order.

    A join or oversampling copies rows, and each copy then seems to confirm its twin's noise. But
    where columns have few values, separate examples also come out equal, and their number is
    evidence. So repeats are dropped only if chance cannot explain them.
    """
    table = np.c_[np.nan_to_num(cells, nan=np.inf), np.unique(labels, return_inverse=True)[1]]
    distinct, first, which, times = np.unique(
        table, axis=0, return_index=True, return_inverse=True, return_counts=True
    )
    if len(distinct) < _MIN_DISTINCT_ROWS or (times > 1).sum() < _MIN_COPIED_ROWS:
        return np.arange(len(table))
    # A row that is far commoner than the other repeated ones, such as all zeros, is no copy.
    copied = _cannot_recur(distinct, len(table)) & (times <= 5 * np.median(times[times > 1]))
    is_copy = copied[which.ravel()]
    # Nor does chance make the count of every one of many rows a multiple of one number.
    if len(distinct) >= 2 * _MIN_DISTINCT_ROWS:
        in_runs = np.argsort(which.ravel(), kind="stable")
        is_copy[in_runs] |= np.arange(len(table)) % np.gcd.reduce(times) > 0
    is_copy[first] = False
    return np.flatnonzero(~is_copy)


def _cannot_recur(distinct: Float[np.ndarray, "D F+1"], rows: int) -> Bool[np.ndarray, "D"]:
    """Which of some distinct rows, with their labels last, would not come up twice by chance."""
    sharing = np.empty(distinct.shape)  # How many of the rows have each cell's value.
    for i, column in enumerate(distinct.T):
        _, values, counts = np.unique(column, return_inverse=True, return_counts=True)
        sharing[:, i] = counts[values]
    is_unique = sharing == 1
    if is_unique[:, -1].mean() >= 0.5:  # The labels are measurements.
        return is_unique[:, -1]
    unlikely = rows * np.prod(sharing / len(distinct), axis=1) < _TOO_RARE
    # Related columns agree more often than that, but then equal inputs often differ in label.
    inputs_tell = len(np.unique(distinct[:, :-1], axis=0)) >= 0.9 * len(distinct)
    return (unlikely | (is_unique.sum(axis=1) > 1)) & inputs_tell
