"""Rows that are not examples: a file's totals, and copies of other rows."""

import re
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from icljax.core import InputError

_SUMMARY = re.compile(
    r"(?i)(?:grand |sub-?)?(?:totals?|totale|sum|summe|gesamt|average|mean)\b|.* total$"
)
_TOO_RARE = 1e-3  # A repeat with less than this chance is taken for a copy.
_MIN_ROWS_TO_COUNT = 32
_MIN_ROWS_TO_SUM = 4
_MAX_NAMED_ROWS = 16  # To look at. One total is enough to refuse a file.


def require_no_totals(table: Any) -> None:
    """Raises `InputError` if a row of a typed frame sums up, or averages, the rows above it."""
    numbers = table.select_dtypes("float").to_numpy()
    text = table.select_dtypes(exclude=["float", "datetimetz", "timedelta"]).astype(object)
    named = text.map(lambda cell: bool(_SUMMARY.match(str(cell)))).to_numpy(bool).any(axis=1)
    last = len(table) - 1
    for row in sorted({*np.flatnonzero(named)[:_MAX_NAMED_ROWS], last} - {0, 1}):
        values = numbers[row]
        filled = ~np.isnan(values) & (values != 0)
        # Line k has the sums of the k + 2 rows just above, so the last line is of all of them.
        with np.errstate(over="ignore", invalid="ignore"):
            sums = np.nancumsum(numbers[row - 1 :: -1], axis=0)[1:]
            is_sum = np.isclose(sums, values, 1e-4, 0) & filled
            is_mean = np.isclose(sums[-1] / row, values, 5e-3, 0) & filled
        all_sums = (is_sum == filled).all(axis=1) & filled.any()
        if not named[row]:  # With no word to say so, the evidence must rule out chance.
            telling = filled.sum() > 1 or table.iloc[row].isna().any()
            is_total = telling and row >= _MIN_ROWS_TO_SUM and all_sums[-1]
        else:
            at_the_end = row >= last - 1 and (is_sum[-1].any() or is_mean.any())
            is_total = at_the_end or all_sums.any()
        if is_total:
            raise InputError(f"row {table.index[row]} sums up the rows above it. Delete it.")


def without_copies(cells: Float[np.ndarray, "N F"], labels: np.ndarray) -> Int[np.ndarray, "M"]:
    """The numbers of the rows to learn from, in their order.

    A join or oversampling copies rows, and each copy then seems to confirm its twin's noise. But
    where columns have few values, separate examples also come out equal, and their number is
    evidence. So repeats are dropped only if chance cannot explain them.
    """
    table = np.c_[np.nan_to_num(cells, nan=np.inf), np.unique(labels, return_inverse=True)[1]]
    distinct, first, which = np.unique(table, axis=0, return_index=True, return_inverse=True)
    which = which.ravel()
    # How often another row would equal each one, if the columns were unrelated.
    by_chance = np.full(len(distinct), float(len(table)))
    for column in distinct.T:
        _, values, counts = np.unique(column, return_inverse=True, return_counts=True)
        by_chance *= (counts[values] - 1) / len(distinct)
    # Related columns agree more often than that, but then equal inputs often differ in label.
    inputs_tell = len(np.unique(distinct[:, :-1], axis=0)) >= 0.9 * len(distinct)
    labels_tell = len(np.unique(distinct[:, -1])) >= 0.5 * len(distinct)
    is_copy = (by_chance[which] < _TOO_RARE) & (inputs_tell or labels_tell)
    # Nor does chance make every one of many rows come a multiple of some number of times.
    if len(distinct) >= _MIN_ROWS_TO_COUNT and (times := np.gcd.reduce(np.bincount(which))) > 1:
        is_copy[np.argsort(which, kind="stable")] |= np.arange(len(table)) % times > 0
    is_copy[first] = False
    return np.flatnonzero(~is_copy)
