"""The settings of a sweep, compared with each other."""

import itertools
import math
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
    for field, rest, first, second in _pairs(chosen):
        labels = {"field": field, "value": chosen[second][field], "against": chosen[first][field]}
        labels |= {"at": rest} if rest else {}
        before, after = found[first].headline or {}, found[second].headline or {}
        for (learner, condition), scores in after.items():
            # Other numbers of seeds or of test prompts leave nothing to pair.
            if (learner, condition) in before and before[learner, condition].shape == scores.shape:
                gap = estimate(scores - before[learner, condition], found[second].unit)
                side = "higher" if gap.low > 0 else "lower" if gap.high < 0 else "unclear"
                side = "the same" if gap.low == gap.high == 0 else side
                result = {"learner": learner, "condition": condition, "comes_out": side}
                rows.append(labels | result | interval_columns(gap))
    return Table(rows, caption)


def is_number(text: str) -> bool:
    """Whether a swept value has a place on an axis."""
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False


def series_of_settings(chosen: Sequence[Mapping[str, str]]) -> Iterator[tuple[str, str, list[int]]]:
    """Each field, the values of the others, and the settings that differ in that field alone."""
    for field in chosen[0]:
        alike: dict[str, list[int]] = {}
        for i, values in enumerate(chosen):
            rest = ", ".join(f"{path} = {v}" for path, v in values.items() if path != field)
            alike.setdefault(rest, []).append(i)
        yield from ((field, rest, group) for rest, group in alike.items())


def _pairs(chosen: Sequence[Mapping[str, str]]) -> Iterator[tuple[str, str, int, int]]:
    for field, rest, group in series_of_settings(chosen):
        few = len(group) <= _MAX_VALUES_FOR_ALL_PAIRS
        pairs = itertools.combinations(group, 2) if few else itertools.pairwise(group)
        yield from ((field, rest, *pair) for pair in pairs)
