"""Naming some steps of a run: as a list, as every nth, or spaced on a log scale."""

import re
from typing import Any, TypeAlias

import numpy as np

from icljax.core import FieldError
from icljax.core.nodes import plain_values

ChosenSteps: TypeAlias = int | tuple[int, ...] | str

_MAX_STEPS = 10_000
_LOG_STEPS = 12


def checked_choice(field: str, value: Any) -> ChosenSteps:
    """A user's choice in one form: a sorted tuple, the n of every nth step, or "log COUNT"."""
    choice = plain_values(value)
    if isinstance(choice, tuple | list) and len(choice) == 1 and isinstance(choice[0], str):
        choice = choice[0]  # A flag makes a list of any text.
    if isinstance(choice, str):
        if log := re.fullmatch(r"log ?([1-9]\d{0,3})?", choice):
            return f"log {log[1] or _LOG_STEPS}"
        if every := re.fullmatch(r"(?:every )?(\d{1,10})", choice):
            choice = int(every[1])
        elif re.fullmatch(r"[(\[]?\d[\d, ]*[)\]]?", choice):
            choice = [int(step) for step in re.findall(r"\d+", choice)]
    if type(choice) is int and choice > 0:
        return choice
    if isinstance(choice, tuple | list) and all(type(step) is int and step >= 0 for step in choice):
        return tuple(sorted(set(choice)))
    raise FieldError(
        field,
        f"cannot be {value!r:.40}. Give a list of steps such as [0, 100], a number n for every "
        "nth step, or 'log'.",
    )


def chosen_steps(field: str, choice: ChosenSteps, last: int) -> tuple[int, ...]:
    """The steps of a run of `last` steps. All but a list include 0 and the last.

    >>> chosen_steps("keep", 40, 100), chosen_steps("keep", "log 3", 100)
    ((0, 40, 80, 100), (0, 1, 10, 100))
    """
    if isinstance(choice, str):
        spaced = np.geomspace(1, last, int(choice.removeprefix("log ")))
        return tuple(sorted({0, *map(round, spaced.tolist()), last}))
    steps = range(0, last, choice) if isinstance(choice, int) else choice
    if len(steps) > _MAX_STEPS:
        raise FieldError(field, f"names {len(steps):,} steps, and the limit is 10,000. Name fewer.")
    if max(steps, default=0) > last:
        raise FieldError(field, f"step {steps[-1]:,} is past the last, {last:,}. Leave it out.")
    return (*steps, last) if isinstance(choice, int) else choice
