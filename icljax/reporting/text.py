"""Tables and verdicts as text, for the terminal and the page."""

import re
from collections.abc import Mapping, Sequence
from typing import Any


def cell(value: Any) -> str:
    """A table cell: fractions to three significant digits, and whole numbers with separators."""
    text = "n/a" if value is None else str(value)
    if re.fullmatch(r"-?\d+", text):
        return f"{int(text):,}"
    if re.fullmatch(r"-?\d+(\.\d+)?(e[-+]\d+)?", text):
        return f"{float(text):.3g}"
    return text


def table(rows: Sequence[Mapping[str, Any]]) -> str:
    """Rows in aligned columns, under a header."""
    grid = [[name.replace("_", " ") for name in rows[0]]]
    grid += [[cell(value) for value in row.values()] for row in rows]
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    grid.insert(1, ["-" * width for width in widths])
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in grid)


def effect(claim: Mapping[str, Any]) -> str:
    """The effect and interval of an entry of `claims.json`."""
    mean, low, high = map(cell, (claim["effect"], *claim["interval"]))
    margin = f", margin ±{claim['margin']:g}" if "margin" in claim else ""
    return f"{mean} [{low}, {high}] over {claim['count']:,} {claim['interval_over']}{margin}"


def verdicts(claims: Sequence[Mapping[str, Any]]) -> str:
    """One line for each entry of `claims.json`."""
    return "\n".join(f"{c['verdict']:<13} {c['statement']} Effect {effect(c)}." for c in claims)
