"""Near-duplicate images, which would let a learner be scored on what it was shown.

Two images are near-duplicates if their features are much nearer to each other than those of two
images of that class usually are.
"""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Float, Int

Rows = Float[np.ndarray, "M F"]

_NEAR = 0.3  # As a share of the usual distance within a class.
_CHANCE = 1e-7  # With few features, distinct rows are that near more often, so the share falls.
_DISTANCES_AT_ONCE = 2**24


def _radius(rows: Rows) -> float:
    """How near to one of a class's rows a near-duplicate lies."""
    usual = np.sqrt(2 * rows.var(axis=0, dtype=float).sum())
    return float(usual * min(_NEAR, _CHANCE ** (1 / rows.shape[1])))


def _near(rows: Rows, others: Rows, radius: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The numbers of the pairs of a row and another that lie within `radius`, a part at a time."""
    centre, size = rows.mean(axis=0, dtype=float), max(1, _DISTANCES_AT_ONCE // max(rows.shape))
    rows = rows - centre
    squares = (rows**2).sum(axis=1, keepdims=True)
    for first in range(0, len(others), size):
        part = others[first : first + size] - centre
        apart = squares - 2 * rows @ part.T + (part**2).sum(axis=1)
        i, j = np.nonzero(apart <= radius**2)
        yield i, first + j


def duplicate_groups(
    features: Rows, labels: Int[np.ndarray, "M"], groups: Int[np.ndarray, "M"]
) -> Int[np.ndarray, "M"]:
    """Some known `groups` of near-duplicates, joined wherever a class's features show more."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    groups = np.array(groups)
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        rows = features[members]
        for i, j in _near(rows, rows, _radius(rows)):
            # Exact copies need no group, since an episode's pool holds each row only once.
            differ = np.array([(rows[a] != rows[b]).any() for a, b in zip(i, j, strict=True)], bool)
            pairs = groups[members[i[differ]]], groups[members[j[differ]]]
            links = coo_array((np.ones(differ.sum()), pairs), shape=(len(groups),) * 2)
            groups = connected_components(links, directed=False)[1][groups]
    return groups


def also_in(features: Rows, labels: Int[np.ndarray, "M"], others: Rows) -> Bool[np.ndarray, "M"]:
    """Which of a domain's images have a copy or a near-duplicate among `others`."""
    found = np.zeros(len(features), bool)
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        for i, _ in _near(features[members], others, _radius(features[members])):
            found[members[i]] = True
    return found
