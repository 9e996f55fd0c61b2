"""The settings of a sweep, compared with each other: by paired differences, and by power laws."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from icljax.evaluation.errors import exponent
from icljax.evaluation.intervals import estimate, interval_of
from icljax.experiments import Experiment, Study
from icljax.reporting import Findings, Line, Plot, Table, mean_row
from icljax.reporting.findings import Row, interval_columns
from icljax.reporting.models import COSTS
from icljax.reporting.names import readable

Chosen = Sequence[Mapping[str, str]]  # Each setting's values, by field.

_MAX_VALUES_FOR_ALL_PAIRS = 6
_LEAST_SPAN = 2  # A cost that varies by less than this factor is not fitted.
_FIT = ", fitted"


def differences(chosen: Chosen, found: Sequence[Findings]) -> Table:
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


def series_of_settings(chosen: Chosen) -> Iterator[tuple[str, str, list[int]]]:
    """Each field, the values of the others, and the settings that differ in that field alone."""
    for field in chosen[0]:
        alike: dict[str, list[int]] = {}
        for i, values in enumerate(chosen):
            rest = ", ".join(f"{path} = {v}" for path, v in values.items() if path != field)
            alike.setdefault(rest, []).append(i)
        yield from ((field, rest, group) for rest, group in alike.items())


def _pairs(chosen: Chosen) -> Iterator[tuple[str, str, int, int]]:
    for field, rest, group in series_of_settings(chosen):
        few = len(group) <= _MAX_VALUES_FOR_ALL_PAIRS
        pairs = itertools.combinations(group, 2) if few else itertools.pairwise(group)
        yield from ((field, rest, *pair) for pair in pairs)


def _fit(
    labels: Row, costs: np.ndarray, errors: Sequence[np.ndarray], unit: str
) -> tuple[Row, list[Row]]:
    """One learner's exponent, and the rows that draw its errors and their power law."""
    power = interval_of(exponent(costs, errors), unit)
    logs = np.mean([np.log(error.mean(axis=-1)) for error in errors])
    fitted = np.exp(logs + power.mean * (np.log(costs) - np.log(costs).mean()))
    line = labels | {"learner": labels["learner"] + _FIT}
    points: list[Row] = []
    for cost, error, value in zip(costs.tolist(), errors, fitted.tolist(), strict=True):
        points.append(mean_row(error, unit, **labels, cost=cost))
        points.append(line | {"cost": cost, "mean": value})
    return labels | interval_columns(power), points


def scaling(
    chosen: Chosen, studies: Sequence[Experiment], found: Sequence[Findings]
) -> tuple[dict[str, Table], list[Plot]]:
    """Fits error = a × cost ^ exponent, along each number that changes a cost and no task."""
    measured = [
        study.errors_and_costs(each) if isinstance(study, Study) else {}
        for study, each in zip(studies, found, strict=True)
    ]
    exponents: list[Row] = []
    points: list[Row] = []
    for field, rest, group in series_of_settings(chosen):
        if len(group) < 2 or not all(is_number(chosen[i][field]) for i in group):
            continue
        for learner, condition in measured[group[0]]:
            if not all((learner, condition) in measured[i] for i in group):
                continue
            errors, models = zip(*(measured[i][learner, condition] for i in group), strict=True)
            alike = {(e.shape, model["task"]) for e, model in zip(errors, models, strict=True)}
            if len(alike) > 1 or not all(e.mean(-1).min() > 0 for e in errors):
                continue
            panel = ", ".join(filter(None, [condition, rest]))
            for name in COSTS:
                costs = np.array([model[name] for model in models], float)
                if costs.max() >= _LEAST_SPAN * costs.min():
                    labels = {"against": name, "learner": learner, "condition": panel}
                    row, rows = _fit(labels, costs, errors, found[group[0]].unit)
                    exponents.append(row)
                    points += rows
    caption = (
        "The exponent of a power law, error = a × cost ^ exponent, with its 95% interval. It is "
        "fitted to each seed, so the interval covers chance, and not a poor fit: see the figure. "
        "For a score that is better when higher, the error is one less the score."
    )
    drawn = [
        line
        for i, name in enumerate(dict.fromkeys(row["learner"] for row in exponents))
        for line in (Line(name, name, i), Line(name + _FIT, readable(name) + _FIT, i, ":"))
    ]
    plots = [
        Plot(
            f"scaling_{name}", f"Error by {label.lower()}, with fitted power laws.", drawn, "Error"
        )._replace(table="scaling", x="cost", x_label=label, where={"against": name}, log_x=True)
        for name, label in COSTS.items()
        if any(row["against"] == name for row in exponents)
    ]
    return {"exponents": Table(exponents, caption), "scaling": Table(points)}, plots
