"""Imputing a query's missing cells several times, so that its answer reflects that uncertainty.

The network reads a missing cell as its column's centre, and is then too sure of its answer. This
is multiple imputation from the nearest training rows: Rubin 1987.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float, Int

from icljax.core import Density

DONORS = 16
_FOLDS = 4
_MIN_ROWS_TO_CALIBRATE = 5

Cells = Float[np.ndarray, "rows F"]


def _informative(cells: Cells, labels: Float[np.ndarray, "N K"]) -> Bool[np.ndarray, "F"]:
    """The columns whose missingness correlates with the label, by over three standard errors."""
    missing = np.isnan(cells)
    covariance = (missing - missing.mean(axis=0)).T @ (labels - labels.mean(axis=0))
    chance = np.outer(missing.std(axis=0), labels.std(axis=0)) * np.sqrt(len(cells))
    return (np.abs(covariance) > 3 * chance + 1e-9).any(axis=1) | missing.all(axis=0)


def completions(
    cells: Cells, labels: Float[np.ndarray, "N K"], queries: Cells
) -> tuple[Cells, Int[np.ndarray, "Q copies"]]:
    """The imputed rows to predict, and for each query the numbers of those that it averages.

    A cell stays missing where missingness is informative, since the network can learn from that.
    """
    gaps = np.isnan(queries) & ~_informative(cells, labels)
    rows, chosen = [queries], np.arange(len(queries))[:, None]
    if not gaps.any():
        return queries, chosen
    spread = np.ma.masked_invalid(cells).std(axis=0).filled(0) + 1e-12
    cells = cells[np.lexsort(cells.T)]  # Ties then go by content, and not by position.
    chosen, known = chosen.repeat(DONORS, axis=1), ~np.isnan(cells)
    for i in np.flatnonzero(gaps.any(axis=1)):
        distance = np.nan_to_num(np.abs(cells - queries[i]) / spread, nan=1).sum(axis=1)
        nearest = np.argsort(distance, kind="stable")
        filled = np.tile(queries[i], (DONORS, 1))
        for column in np.flatnonzero(gaps[i]):
            donors = nearest[known[nearest, column]]
            # Every row that ties with the last donor has the same chance to be one.
            donors = donors[distance[donors] <= distance[donors[:DONORS][-1]]]
            places = (np.arange(DONORS) + 0.5) * len(donors) / DONORS
            filled[:, column] = cells[donors[places.astype(int)], column]
        chosen[i] = len(queries) + DONORS * (len(rows) - 1) + np.arange(DONORS)
        rows.append(filled)
    return np.vstack(rows), chosen


def widening(
    cells: Cells,
    labels: Float[np.ndarray, "N"],
    queries: Cells,
    distribution: Callable[[Cells, Bool[np.ndarray, "N"]], Density],
) -> Float[np.ndarray, "Q"]:
    """By how much to widen each query's distribution, so that its intervals cover as they say.

    Filling a cell from other rows is right only if it is missing by chance. So the training rows
    that lack the same cell are predicted from the others, and their errors give the true width.

    Args:
      cells: The training rows.
      labels: Their labels.
      queries: The rows to predict.
      distribution: Predicts the labels of some rows, given a mask of the training rows to use.
    """
    missing, gaps = np.isnan(cells), np.isnan(queries)
    counts = missing.sum(axis=0)
    columns = gaps.any(axis=0) & (counts >= _MIN_ROWS_TO_CALIBRATE) & (counts < len(cells))
    if not columns.any():
        return np.ones(len(queries))
    # The folds go by content, so that the order of the rows has no effect.
    order = np.lexsort([*np.sort(np.nan_to_num(cells), axis=1).T, labels])
    incomplete = order[missing[order].any(axis=1)]
    squares = np.zeros(len(cells))
    for fold in range(_FOLDS):
        held_out = incomplete[fold::_FOLDS]
        if len(asked := held_out[missing[held_out][:, columns].any(axis=1)]):
            found = distribution(cells[asked], ~np.isin(np.arange(len(cells)), held_out))
            squares[asked] = (labels[asked] - found.mean) ** 2 / found.variance
    # A width that was measured on few rows is itself unsure, as in Student's t distribution.
    factors = np.sqrt(squares @ missing[:, columns] / (counts[columns] - 2))
    return np.max(gaps[:, columns] * factors, axis=1).clip(min=1)
