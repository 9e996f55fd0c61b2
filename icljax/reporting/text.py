"""Tables and numbers as text, for the terminal and the page."""

import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from icljax.reporting.names import heading
from icljax.reporting.tables import is_number


def cell(value: Any) -> str:
    """A table cell: fractions to three significant digits, and whole numbers with separators.

    Text stays as it is, even if it looks like a number.
    """
    text = "n/a" if value is None else str(value)
    if not is_number(value) or text in ("True", "False"):
        return text
    if text.lstrip("-").isdigit():
        return f"{int(value):,}"
    return f"{float(f'{float(value):.3g}'):,g}"


def _width(text: str) -> int:
    """The columns that text takes in a terminal, where a Chinese character takes two."""
    letters = (letter for letter in text if not unicodedata.combining(letter))
    return sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in letters)


def table(rows: Sequence[Mapping[str, Any]]) -> str:
    """Rows in aligned columns, under a header."""
    if not rows:
        return ""
    grid = [[heading(name) for name in rows[0]]]
    grid += [[cell(row.get(name, "")) for name in rows[0]] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*grid, strict=True)]
    grid.insert(1, ["-" * width for width in widths])
    padded = (
        [text + " " * (width - _width(text)) for text, width in zip(row, widths, strict=True)]
        for row in grid
    )
    return "\n".join("  ".join(row).rstrip() for row in padded)
