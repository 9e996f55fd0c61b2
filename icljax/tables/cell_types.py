"""Whether a column of a CSV file holds numbers, dates or categories."""

from typing import Any

from icljax.core import InputError

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "?")
NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"

_DRESSED_NUMBER = r"[-+−$€£\s]*\d[\d.,'\s]*(?:[eE][+-]?\d+)?(?:[%$€£]|\s\S{1,4})?"
_DOTTED_DATE = r"\d\d?\.\d\d?\.\d{2,4}"
_MOST_LEVELS = 10


def typed_columns(cells: Any, separator: str) -> list[Any]:
    """Each column of a frame of text. One of numbers that holds something else is refused."""
    known = [column[~column.str.casefold().isin(MISSING)] for _, column in cells.items()]
    # "1,234" and "1.234" may be thousands, so the file's other numbers say which mark is decimal.
    marks = [mark for mark in ".," if any(_shows_decimals(column, mark) for column in known)]
    marks = marks or ["," if separator == ";" else "."]
    return [_typed(column, marks).reindex(cells.index) for column in known]


def _shows_decimals(column: Any, mark: str) -> bool:
    marked = column[column.str.fullmatch(rf"[+-]?\d*[{mark}]\d+(?:[eE][+-]?\d+)?")]
    return not marked.str.fullmatch(rf"[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}").all()


def _typed(column: Any, marks: list[str]) -> Any:
    import pandas

    mark = "," if "," in marks and (column.str.contains(",").any() or "." not in marks) else "."
    swapped = column.str.translate(str.maketrans(".,", ",.")) if mark == "," else column
    plain = swapped.str.normalize("NFKC")
    if (parsed := plain.str.fullmatch(NUMBER)).all():
        return plain.astype(float)
    if column.str.match(r"\d{4}-\d\d-\d\d").all():
        dates = pandas.to_datetime(column, format="ISO8601", utc=True, errors="coerce")
        return dates if dates.notna().all() else column
    numeric = column.str.fullmatch(_DRESSED_NUMBER) & ~column.str.fullmatch(_DOTTED_DATE)
    # A word that recurs among a few numbers is a level, as in 2, 4 and "more". Any other is a slip.
    worded = column[~numeric].duplicated().any() or column.str.contains(r"\s\D").all()
    if numeric.mean() <= 0.5 or (worded and column[numeric].nunique() <= _MOST_LEVELS):
        return column
    row = parsed.idxmin()
    raise InputError(
        f"column {column.name!r} holds numbers, but row {row} has {column[row]!r:.40}. Write plain "
        "numbers with no units or thousands separators, and leave a missing cell empty."
    )
