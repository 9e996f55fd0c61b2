"""Searching a grid that grows from a first guess until its best point has neighbours all round."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

Values = tuple[float, ...]  # One for each axis.
_Place = tuple[float, ...]  # The same, counted in steps of the grid from the first guess.

_FINER_STEPS = [0.5**k for k in range(1, 8)]


class Axis(NamedTuple):
    """The values that one setting may take: `start` times the powers of `factor`.

    Attributes:
      listed: If given, only these values, beginning with the one nearest to `start`.
      whole: Whether the values are counts, which are rounded and stop at 1.
    """

    start: float
    factor: float = 2.0
    listed: Sequence[float] = ()
    whole: bool = False

    def value(self, place: float) -> float | None:
        """The value this many steps above the first, if there is one."""
        if self.listed:
            nearest = min(self.listed, key=lambda value: abs(math.log(value / self.start)))
            index = self.listed.index(nearest) + place
            return self.listed[int(index)] if index in range(len(self.listed)) else None
        value = self.start * self.factor**place
        if self.whole:
            return round(value) or None
        return float(f"{value:.3g}") if place else self.start


class Grid:
    """The points that have been tried, with their errors, and the points to try next."""

    def __init__(self, *axes: Axis) -> None:
        self.axes = axes
        self._sides = list(itertools.product(range(len(axes)), (-1, 1)))
        self._errors: dict[_Place, float] = {}

    def __len__(self) -> int:
        return len(self._errors)

    def _values(self, place: _Place) -> Values | None:
        values = [axis.value(step) for axis, step in zip(self.axes, place, strict=True)]
        return None if None in values else tuple(values)  # type: ignore[arg-type]

    @property
    def _best(self) -> _Place:
        """A tie goes to the first that was tried. If all diverged, lower values are preferred."""
        diverged = min(self._errors.values()) == math.inf
        return min(self._errors, key=sum if diverged else self._errors.__getitem__)  # type: ignore[arg-type]

    @property
    def best(self) -> Values:
        """The point with the least error."""
        return self._values(self._best) or ()

    def _moved(self, move: Sequence[float]) -> _Place:
        return tuple(step + change for step, change in zip(self._best, move, strict=True))

    def _along(self, axis: int, distance: float) -> _Place:
        return self._moved([distance * (i == axis) for i in range(len(self.axes))])

    def _is_bounded(self, axis: int, side: int) -> bool:
        """Whether some point differs from the best only by lying on this side of it."""
        best = self._best
        return any(
            side * (place[axis] - best[axis]) > 0
            and all(place[i] == best[i] for i in range(len(best)) if i != axis)
            for place in self._errors
        )

    @property
    def edges(self) -> list[int]:
        """The axes on which the best point is at an end, apart from those with listed values."""
        free = [i for i, axis in enumerate(self.axes) if not axis.listed]
        return [i for i in free if not (self._is_bounded(i, -1) and self._is_bounded(i, 1))]

    def _untried(self, places: Iterator[_Place]) -> _Place | None:
        return next((p for p in places if p not in self._errors and self._values(p)), None)

    def _outward(self, moves: Sequence[Sequence[int]] = ()) -> _Place | None:
        if not self._errors:
            return (0,) * len(self.axes)
        unbounded = (self._along(*side) for side in self._sides if not self._is_bounded(*side))
        return self._untried(itertools.chain(unbounded, map(self._moved, moves)))

    @property
    def must_grow(self) -> bool:
        """Whether the best point still lacks a neighbour that the axes allow."""
        return self._outward() is not None

    def _try(self, place: _Place, error_at: Callable[[Values], float]) -> None:
        error = error_at(self._values(place) or ())
        self._errors[place] = error if math.isfinite(error) else math.inf

    def try_next(self, error_at: Callable[[Values], float]) -> None:
        """Tries a neighbour that the best point lacks, or else a point nearer to it, if any."""
        nearer = (self._along(i, step * side) for step in _FINER_STEPS for i, side in self._sides)
        if place := self._outward() or self._untried(nearer):
            self._try(place, error_at)

    def descend(
        self, error_at: Callable[[Values], float], limit: int, moves: Sequence[Sequence[int]] = ()
    ) -> None:
        """Tries up to `limit` points, until none of the best one's neighbours is better.

        `moves` are further steps that count as neighbours, such as those along a diagonal valley.
        """
        while len(self) < limit and (place := self._outward(moves)):
            self._try(place, error_at)
