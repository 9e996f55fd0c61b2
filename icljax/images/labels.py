"""Class labels: which rows have one, and which class each stands for."""

import logging
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from icljax.core import InputError

# What a missing label becomes when NumPy or pandas turns a column into text or integers.
_MISSING, _MAYBE_MISSING = ("", "nan", "<NA>"), ("None", "-1", "-1.0")
_log = logging.getLogger("icljax")


class Label(NamedTuple):
    """A class. Two classes may show the same `name`, so `key` tells them apart.

    Attributes:
      key: The class as its source stores it: a number, a text, or the bytes of a folder's name.
    """

    name: str
    key: Any


def numbered(labels: Sequence[Label]) -> tuple[Int[np.ndarray, "M"], list[str]]:
    """The number of each row's class, and the name of each class, in order of name."""
    numbers = {label: number for number, label in enumerate(sorted(set(labels)))}
    return np.array([numbers[label] for label in labels], int), [label.name for label in numbers]


def as_text(value: object) -> str:
    """A label or a class name as it is shown."""
    return value.decode("utf-8", "backslashreplace") if isinstance(value, bytes) else str(value)


def labelled_rows(source: str, values: Sequence[Any]) -> list[int]:
    """The rows whose label is not None, NaN or blank. It refuses a label that may be a slip."""

    def is_missing(value: Any) -> bool:
        return value is None or value != value or as_text(value).strip() in _MISSING

    missing = [row for row, value in enumerate(values) if is_missing(value)]
    rows = sorted(set(range(len(values))).difference(missing))
    if missing and not rows:
        raise InputError(f"no row of {source} has a label. Use labelled data, or another split.")
    if missing:
        _log.warning(
            "%s: left out %d with no label, such as row %d", source, len(missing), missing[0]
        )
    spellings: dict[str, str] = {}
    for name in (names := dict.fromkeys(as_text(values[row]) for row in rows)):
        plain = unicodedata.normalize("NFC", " ".join(name.split()))
        if (twin := spellings.setdefault(plain, name)) != name:
            raise InputError(f"{source} has the labels {twin!a} and {name!a}. Spell them alike.")
        is_sign = name.startswith("-") and {*names} == {name, name[1:]}
        if name in _MAYBE_MISSING and not is_sign:
            raise InputError(
                f"in {source}, the label {name!r} may be a class or a missing label. Rename it, or "
                "drop those rows."
            )
    return rows
