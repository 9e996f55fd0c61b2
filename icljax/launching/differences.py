"""The settings of a sweep, compared with each other."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from icljax.evaluation import estimate
from icljax.reporting import Findings, Table
from icljax.reporting.findings import Row, interval_columns

_MAX_VALUES_FOR_ALL_PAIRS = 6


def differences(chosen: Sequence[Mapping[str, str]], found: Sequence[Findings]) -> Table:
    """Paired differences of the headline scores, between settings that differ in one field."""
    caption = (
        "The score at one value less that at another, paired by seed and by test unit, with its "
        f"95% interval. A field with over {_MAX_VALUES_FOR_ALL_PAIRS} values compares only "
        "neighbours. The intervals are not corrected for their number."
    )
    rows: list[Row] = []
    for field, first, second in _pairs(chosen):
        rest = ", ".join(f"{path} = {v}" for path, v in chosen[first].items() if path != field)
        labels = {"field": field, "value": chosen[second][field], "against": chosen[first][field]}
        labels |= {"at": rest} if rest else {}
        before, after = found[first].headline or {}, found[second].headline or {}
        for (learner, condition), scores in after.items():
            # Other numbers of seeds or of test prompts leave nothing to pair.
            if (learner, condition) in before and before[learner, condition].shape == scores.shape:
                gap = estimate(scores - before[learner, condition], "test units")
                side = "higher" if gap.low > 0 else "lower" if gap.high < 0 else "unclear"
                side = "the same" if gap.low == gap.high == 0 else side
                result = {"learner": learner, "condition": condition, "comes_out": side}
                rows.append(labels | result | interval_columns(gap))
    return Table(rows, caption)


def _pairs(chosen: Sequence[Mapping[str, str]]) -> Iterator[tuple[str, int, int]]:
    """Each field, with the numbers of two settings that differ in that field alone."""
    for field in chosen[0]:
        alike: dict[tuple[str, ...], list[int]] = {}
        for i, values in enumerate(chosen):
            alike.setdefault(tuple(v for path, v in values.items() if path != field), []).append(i)
        for group in alike.values():
            few = len(group) <= _MAX_VALUES_FOR_ALL_PAIRS
            pairs = itertools.combinations(group, 2) if few else itertools.pairwise(group)
            yield from ((field, *pair) for pair in pairs)
