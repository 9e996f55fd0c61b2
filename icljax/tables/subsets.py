"""What a model reads of a table: no copies of a row, and of a large table a subset at a time."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from icljax.core import InputError
from icljax.runs import plain_inputs

MAX_ROWS, MAX_COLUMNS, MAX_CLASSES = 20_000, 1000, 100

_SUBSETS_OF_COLUMNS = 4
_MERGINGS = 8  # With 100 classes in 10, two classes stay together in all with a chance of 10⁻⁸.
_ROUNDS = 50
_TOO_RARE = 1e-3  # A repeat with less than this chance is taken for a copy.
_MIN_DISTINCT_ROWS = 16
_MIN_COPIED_ROWS = 3


class Subset(NamedTuple):
    """Some rows and columns. For classification, `codes` gives each class its label here."""

    rows: Int[np.ndarray, "n"]
    columns: Int[np.ndarray, "f"]
    codes: Int[np.ndarray, "classes"] | None


def require_within_limits(rows: int, columns: int, classes: int = 0) -> None:
    """Raises `InputError` for a table that is too large."""
    for count, limit, what, fix in (
        (rows, MAX_ROWS, "training rows", "Pass a random sample of them"),
        (columns, MAX_COLUMNS, "columns", "Select some, or reduce them with PCA"),
        (classes, MAX_CLASSES, "classes", "Merge the rare ones"),
    ):
        if count > limit:
            raise InputError(f"the table has {count:,} {what}, and the limit is {limit:,}. {fix}.")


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


def _importances(cells: Float[np.ndarray, "N F"], labels: np.ndarray, classes: int) -> np.ndarray:
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    forest = RandomForestClassifier if classes else RandomForestRegressor
    rows = min(len(cells), plain_inputs.TABLE_ROWS[-1])
    options = {"max_features": 0.1, "max_samples": rows, "min_samples_leaf": 3, "random_state": 0}
    return forest(**options).fit(cells, labels).feature_importances_ + 1e-12


def subsets(
    cells: Float[np.ndarray, "N F"], labels: np.ndarray, classes: int, max_classes: int
) -> list[Subset]:
    """The whole table if a model can read it, or else enough of the largest parts to use every row.

    Args:
      cells: The training rows.
      labels: Their values, or the numbers of their classes.
      classes: How many there are, or 0 for regression.
      max_classes: How many the model has.
    """
    (count, width), random = cells.shape, np.random.default_rng(0)
    max_rows, max_columns = plain_inputs.TABLE_ROWS[-1], plain_inputs.TABLE_COLUMNS[-1]
    wide, merged = width > max_columns, classes > max_classes
    mergings = _MERGINGS * math.ceil(1 / math.log10(max_classes)) if merged else 0
    parts = max(math.ceil(count / max_rows), _SUBSETS_OF_COLUMNS * wide, mergings)
    order = np.arange(count)
    if count > max_rows:  # Any stretch of this order has each class in its true share.
        order, places = random.permutation(count), np.arange(count, dtype=float)
        for label in range(classes):
            members = np.flatnonzero(labels[order] == label)
            places[members] = (np.arange(len(members)) + random.random()) / len(members)
        order = order[places.argsort()]
    importance = _importances(cells, labels, classes) if wide else np.ones(width)

    def subset(i: int) -> Subset:
        rows = np.roll(order, -i * count // parts)[:max_rows]
        # The most important columns are in every subset, and the others are drawn by importance.
        priority = np.log(importance) + random.gumbel(size=width)
        priority[importance.argsort()[-max_columns // 2 :]] = np.inf
        codes = random.permutation(classes) % max_classes if merged else np.arange(classes)
        return Subset(rows, np.sort(priority.argsort()[-max_columns:]), codes if classes else None)

    return list(map(subset, range(parts)))


def class_shares(
    answers: Sequence[Float[np.ndarray, "Q labels"]], codes: Sequence[Int[np.ndarray, "classes"]]
) -> Float[np.ndarray, "Q classes"]:
    """The probabilities that best explain each subset's answer, by expectation–maximisation.

    A label's probability is that of its classes together. With no merged classes, this is the mean.
    """
    shares = np.ones((len(answers[0]), len(codes[0])))
    for _ in range(_ROUNDS):
        shares = shares * sum(
            answer[:, code] / (shares @ (code[:, None] == code) + 1e-300)
            for answer, code in zip(answers, codes, strict=True)
        )
        shares /= shares.sum(axis=1, keepdims=True)
    return shares
