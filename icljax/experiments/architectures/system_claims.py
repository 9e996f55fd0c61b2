"""How "Probing In-Context Learning", section 5.1 and Figure 5, ranks the dynamical systems."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from icljax.evaluation import Claim, estimate
from icljax.evaluation.errors import Errors, Scores

_FEW = 3  # "Only a few examples."


def _initial_error(errors: Errors, name: str) -> Scores:
    return errors.relative(name)[..., 1]


def _share_left(errors: Errors, name: str, contexts: slice = slice(1, None)) -> Scores:
    """The mean error over some context lengths, as a share of the error with no examples."""
    curves = errors.relative(name)
    return curves[..., contexts].mean(axis=-1) / curves[..., 0].mean(axis=1, keepdims=True)


def _share_left_after_few(errors: Errors, name: str) -> Scores:
    few = min(_FEW, errors.raw[name].shape[-1] - 1)
    return _share_left(errors, name, slice(few, few + 1))


class Ranking:
    """One model's errors by system. The nearest rival of a claim is found on `validation`."""

    def __init__(
        self, test: Mapping[str, Errors], validation: Mapping[str, Errors], name: str
    ) -> None:
        self.test, self.validation, self.name = test, validation, name

    def _above(
        self,
        id: str,
        statement: str,
        measure: Callable[[Errors, str], Scores],
        pairs: Sequence[tuple[str, str]],
    ) -> Iterator[Claim]:
        """The claim that in every pair the first system measures higher, if all are present."""

        def gap(errors: Mapping[str, Errors], pair: tuple[str, str]) -> Scores:
            return measure(errors[pair[0]], self.name) - measure(errors[pair[1]], self.name)

        if pairs and {system for pair in pairs for system in pair} <= {*self.test}:
            pair = min(pairs, key=lambda pair: gap(self.validation, pair).mean())
            statement = f"{statement} The hardest test is {pair[0]} against {pair[1]}."
            yield Claim(id, statement, estimate(gap(self.test, pair), "prompts"))

    def claims(
        self, hardest: str, easiest: Sequence[str], sharpest: str, between: Sequence[str]
    ) -> Iterator[Claim]:
        """Each claim whose subjects are among the systems."""

        def last(systems: Sequence[str]) -> list[tuple[str, str]]:
            return [(other, own) for own in systems for other in self.test if other not in systems]

        first = [(own, other) for other, own in last([hardest])]
        easy, easy_id = " and ".join(easiest), "_and_".join(easiest)
        middle = [(own, other) for own in between for other in easiest]
        middle += [(hardest, own) for own in between]
        for id, statement, measure, pairs in (
            (
                f"{hardest}_starts_highest",
                f"With one example, {hardest} has the highest error.",
                _initial_error,
                first,
            ),
            (
                f"{hardest}_converges_slowest",
                f"Over all contexts, {hardest} keeps the largest share of its first error.",
                _share_left,
                first,
            ),
            (f"{hardest}_is_hardest", f"Late error is highest on {hardest}.", Errors.late, first),
            (
                f"{easy_id}_converge_fastest",
                f"Over all contexts, {easy} keep the smallest share of their first error.",
                _share_left,
                last(easiest),
            ),
            (
                f"{easy_id}_are_easiest",
                f"Late error is lowest on {easy}.",
                Errors.late,
                last(easiest),
            ),
            (
                f"{sharpest}_falls_sharpest",
                f"After {_FEW} examples, {sharpest} keeps the smallest share of its first error.",
                _share_left_after_few,
                last([sharpest]),
            ),
            (
                f"{'_and_'.join(between)}_are_between",
                f"Late error on {' and '.join(between)} is above {easy} and below {hardest}.",
                Errors.late,
                middle,
            ),
        ):
            yield from self._above(id, statement, measure, pairs)
