"""Tables as LaTeX, for the booktabs package."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from icljax.reporting import text
from icljax.reporting.names import heading, labelled
from icljax.reporting.tables import is_number

_GREEK = """
    alpha beta gamma delta epsilon zeta eta theta kappa lambda mu nu xi pi rho sigma tau phi chi psi
    omega Gamma Delta Theta Lambda Pi Sigma Phi Psi Omega
"""
# Signs that are common in names and captions, and that pdfLaTeX knows only as commands.
_SIGNS = dict(zip("αβγδεζηθκλμνξπρστφχψωΓΔΘΛΠΣΦΨΩ", _GREEK.split(), strict=True))
_SIGNS |= {"≤": "leq", "≥": "geq", "≈": "approx", "√": "surd", "∞": "infty"}
_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {sign: f"$\\{command}$" for sign, command in _SIGNS.items()}
    | dict.fromkeys("\t\n\r\f", " ")
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "'": r"\textquotesingle{}",
        '"': r'\texttt{"}',
        # At the start of a row, these would be read as arguments of the line break before it.
        "[": "{[}",
        "*": "{*}",
        "−": "$-$",
    }
)


def escape(words: str) -> str:
    """LaTeX that prints `words` as typed. pandas' own escapes miss `<`, `[` and Greek letters."""
    return re.sub(r"([-,])(?=\1)", r"\1{}", words.translate(_ESCAPES))  # Two hyphens make a dash.


def number(value: Any) -> str:
    """A number in math mode, rounded as in the printed tables."""
    digits = text.cell(value)
    if digits in ("True", "False", "nan"):
        return digits
    digits = re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", digits)
    return "$" + digits.replace(",", "{,}").replace("inf", r"\infty") + "$"


def tabular(grid: Sequence[Sequence[str]], alignment: str, caption: str = "") -> str:
    """Cells that are already LaTeX, with the header first. A caption makes it a floating table."""
    import pandas

    cells = pandas.DataFrame(grid[1:], columns=grid[0]).style.format(str).hide()
    floating = {"caption": escape(caption), "position_float": "centering"} if caption else {}
    return cells.to_latex(column_format=alignment, hrules=True, **floating)


def table(
    rows: Sequence[Mapping[str, Any]], caption: str = "", learners: Mapping[str, str] | None = None
) -> str:
    """Rows as a table, with text escaped and with the names that figures show."""
    if not (rows := labelled(rows, learners or {})):
        return ""
    columns, alignment = [], ""
    for column in rows[0]:
        values = [row[column] for row in rows]
        cells = [number(v) if is_number(v) else escape(text.cell(v)) for v in values]
        columns.append([escape(heading(column)), *cells])
        of_text = r"p{0.45\linewidth}" if any(len(str(v)) > 45 for v in values) else "l"
        alignment += "r" if any(map(is_number, values)) else of_text
    return tabular(list(zip(*columns, strict=True)), alignment, caption)
