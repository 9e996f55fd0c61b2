"""Tables and verdicts as text, for the terminal and the page."""

import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from icljax.evaluation.claims import SEEDS_FOR_A_METHOD
from icljax.reporting.names import heading
from icljax.reporting.tables import is_number

FEW_SEEDS = (
    "A verdict whose scope is 'these models' says nothing of the method, which needs an interval "
    f"over at least {SEEDS_FOR_A_METHOD} seeds."
)


def cell(value: Any) -> str:
    """A table cell: fractions to three significant digits, and whole numbers with separators.

    Text stays as it is, even if it looks like a number.
    """
    text = "n/a" if value is None else str(value)
    if not is_number(value) or text in ("True", "False"):
        return text
    return f"{int(value):,}" if text.lstrip("-").isdigit() else f"{float(value):.3g}"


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


def effect(claim: Mapping[str, Any]) -> str:
    """The effect and interval of an entry of `claims.json`."""
    mean, low, high = map(cell, (claim["effect"], *claim["interval"]))
    margin = f", margin ±{claim['margin']:g}" if "margin" in claim else ""
    p = f", corrected p = {claim['corrected_p']:.2g}" if "corrected_p" in claim else ""
    return f"{mean} [{low}, {high}] over {claim['count']:,} {claim['interval_over']}{margin}{p}"


def scope(claim: Mapping[str, Any]) -> str:
    """What an entry's verdict is about. An entry of release 0.1.0 has only its interval to tell."""
    seeds = claim["count"] if claim["interval_over"] == "seeds" else 1
    return claim.get("scope", "method" if seeds >= SEEDS_FOR_A_METHOD else "these models")


def verdicts(claims: Sequence[Mapping[str, Any]]) -> str:
    """One line for each entry of `claims.json`."""
    lines = [
        f"{c['verdict']:<13} {c['statement']} Effect {effect(c)}. Scope: {scope(c)}."
        for c in claims
    ]
    return "\n".join(lines + [FEW_SEEDS] * any(scope(c) != "method" for c in claims))
