"""Cutting a large table into ones that a model can read, and joining their answers."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from icljax.core import InputError
from icljax.runs import plain_inputs

MAX_ROWS, MAX_COLUMNS, MAX_CLASSES = 20_000, 1000, 100

_SUBSETS_OF_COLUMNS = 4
_MERGINGS = 8  # With 100 classes in 10, two classes stay together in all with a chance of 10⁻⁸.
_ROUNDS = 50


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
