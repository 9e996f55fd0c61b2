"""Power laws over a sweep: how each model's error falls with its weights and its training."""

from collections.abc import Mapping, Sequence

import numpy as np

from icljax.evaluation.errors import exponent
from icljax.evaluation.intervals import interval_of
from icljax.experiments import Experiment, Study
from icljax.launching.differences import is_number, series_of_settings
from icljax.reporting import Findings, Line, Plot, Table, mean_row
from icljax.reporting.findings import interval_columns
from icljax.reporting.models import COSTS
from icljax.reporting.names import readable
from icljax.reporting.tables import Row

_LEAST_SPAN = 2  # A cost that varies by less than this factor is not fitted.
_FIT = ", fitted"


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
        points += (
            mean_row(error, unit, **labels, cost=cost),
            line | {"cost": cost, "mean": value},
        )
    return labels | interval_columns(power), points


def scaling(
    chosen: Sequence[Mapping[str, str]], studies: Sequence[Experiment], found: Sequence[Findings]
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
    blank = dict.fromkeys(points[0] if points else ())
    tables = {"exponents": Table(exponents, caption), "scaling": Table([blank | p for p in points])}
    return tables, plots
