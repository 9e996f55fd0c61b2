"""Filling a query's missing cells several times, so that its answer shows what is not known.

The network reads a missing cell as its column's centre, and is then too sure of its answer. This
is multiple imputation from the nearest training rows: Rubin 1987.
"""

import numpy as np
from jaxtyping import Bool, Float, Int

DONORS = 16

Cells = Float[np.ndarray, "rows F"]


def _telling(cells: Cells, labels: Float[np.ndarray, "N K"]) -> Bool[np.ndarray, "F"]:
    """The columns in which being missing goes with the label, by over three standard errors."""
    holes = np.isnan(cells)
    together = (holes - holes.mean(axis=0)).T @ (labels - labels.mean(axis=0))
    chance = np.outer(holes.std(axis=0), labels.std(axis=0)) * np.sqrt(len(cells))
    return (np.abs(together) > 3 * chance + 1e-9).any(axis=1) | holes.all(axis=0)


def completions(
    cells: Cells, labels: Float[np.ndarray, "N K"], queries: Cells
) -> tuple[Cells, Int[np.ndarray, "Q copies"]]:
    """The rows to predict, and for each query those whose answers it averages.

    A cell stays missing where that itself tells of the label, which the network can learn.
    """
    gaps = np.isnan(queries) & ~_telling(cells, labels)
    rows, chosen = [queries], np.arange(len(queries))[:, None]
    if not gaps.any():
        return queries, chosen
    spread = np.ma.masked_invalid(cells).std(axis=0).filled(0) + 1e-12
    cells = cells[np.lexsort(cells.T)]  # Ties then go by content, and not by position.
    chosen, known = chosen.repeat(DONORS, axis=1), ~np.isnan(cells)
    for i in np.flatnonzero(gaps.any(axis=1)):
        apart = np.nan_to_num(np.abs(cells - queries[i]) / spread, nan=1).sum(axis=1)
        nearest = np.argsort(apart, kind="stable")
        filled = np.tile(queries[i], (DONORS, 1))
        for column in np.flatnonzero(gaps[i]):
            donors = nearest[known[nearest, column]]
            # Every row that ties with the last donor has the same chance to be one.
            donors = donors[apart[donors] <= apart[donors[:DONORS][-1]]]
            places = (np.arange(DONORS) + 0.5) * len(donors) / DONORS
            filled[:, column] = cells[donors[places.astype(int)], column]
        chosen[i] = len(queries) + DONORS * (len(rows) - 1) + np.arange(DONORS)
        rows.append(filled)
    return np.vstack(rows), chosen
