"""How "Probing In-Context Learning", section 5.1 and Figure 5, ranks the dynamical systems."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from icljax.evaluation import ByUnit, Claim, positive, reaches
from icljax.evaluation.intervals import interval_of
from icljax.evaluation.scores import Curves, late_mean

_FEW = 3  # "Only a few examples."


def _share_left(curves: Curves) -> ByUnit:
    """The mean error with any examples, as a share of the error with none."""
    return curves[..., 1:].mean(axis=-1) / curves[..., 0].mean(axis=1, keepdims=True)


def _share_left_after_few(curves: Curves) -> ByUnit:
    return _share_left(curves[..., [0, min(_FEW, curves.shape[-1] - 1)]])


class Ranking(NamedTuple):
    """One model's relative errors by system. A claim's nearest rival is found on `validation`."""

    test: Mapping[str, Curves]
    validation: Mapping[str, Curves]

    def _above(
        self,
        id: str,
        statement: str,
        measure: Callable[[Curves], ByUnit],
        pairs: list[tuple[str, str]],
    ) -> Iterator[Claim]:
        """The claim that in every pair the first system measures higher, if all are present."""

        def gap(curves: Mapping[str, Curves], pair: tuple[str, str]) -> ByUnit:
            return measure(curves[pair[0]]) - measure(curves[pair[1]])

        if pairs and {system for pair in pairs for system in pair} <= {*self.test}:
            pair = min(pairs, key=lambda pair: gap(self.validation, pair).mean())
            statement = f"{statement} The hardest test is {pair[0]} against {pair[1]}."
            yield positive(id, statement, gap(self.test, pair))

    def claims(
        self, hardest: str, easiest: Sequence[str], sharpest: str, between: Sequence[str]
    ) -> Iterator[Claim]:
        """Each claim whose subjects are among the systems."""

        def lowest(systems: Sequence[str]) -> list[tuple[str, str]]:
            return [(other, low) for low in systems for other in self.test if other not in systems]

        highest = [(hardest, other) for other in self.test if other != hardest]
        easy, easy_id = " and ".join(easiest), "_and_".join(easiest)
        statement = f"With one example, {hardest} has the highest error."
        yield from self._above(f"{hardest}_starts_highest", statement, lambda c: c[..., 1], highest)
        statement = f"Over all contexts, {hardest} keeps the largest share of its first error."
        yield from self._above(f"{hardest}_converges_slowest", statement, _share_left, highest)
        statement = f"Late error is highest on {hardest}."
        yield from self._above(f"{hardest}_is_hardest", statement, late_mean, highest)
        statement = f"Over all contexts, {easy} keep the smallest share of their first error."
        yield from self._above(
            f"{easy_id}_converge_fastest", statement, _share_left, lowest(easiest)
        )
        statement = f"Late error is lowest on {easy}."
        yield from self._above(f"{easy_id}_are_easiest", statement, late_mean, lowest(easiest))
        if sharpest in self.test:
            statement = f"On {sharpest}, {_FEW} examples remove over half of the error."
            fall = 1 - _share_left_after_few(self.test[sharpest])
            yield reaches(f"{sharpest}_falls_sharply", statement, interval_of(fall), 0.5)
        statement = f"Late error on {' and '.join(between)} is above {easy} and below {hardest}."
        pairs = [(middle, low) for middle in between for low in easiest]
        pairs += [(hardest, middle) for middle in between]
        yield from self._above(f"{'_and_'.join(between)}_are_between", statement, late_mean, pairs)
