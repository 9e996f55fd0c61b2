"""Whether a column holds numbers, dates or categories. Files and data frames are typed alike.

A column that is mostly numbers or dates is never taken for categories: if one of its cells does
not fit, or could be read in two ways, it is refused.
"""

import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from icljax.core import InputError

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "?")
NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"

# Digits with any signs or separators, and then perhaps a unit, which is the pattern's one group.
_DRESSED_NUMBER = r"[-+−$€£¥₹(\s]*\d[\d.,'\s]*(?:[eE][+-]?\d+)?(?:[%$€£)]|(\s?[^\d\s]{1,8}))?"
_DOTTED_CODE = r"(?![1-9]\d{0,2}(?:\.\d{3})+$)\d+(?:\.\d+){2,}"  # Such as a version or an address.
_THOUSANDS = r"[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}"
_CLOCK = r"\d\d?:[0-5]\d(?::[0-5]\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?"
_MONTHS = ("%b %Y", "%B %Y", "%b-%y", "%b-%Y", "%m/%Y")  # Formats that pandas does not guess.
_UNCLEAR_YEARS = (2040, 2068)  # pandas puts 40 to 68 in this century, and a file may not.
# pandas guesses no format for a year of two digits, so the guess is made with four.
_SHORT_YEAR = re.compile(r"^(\d\d?[/-]\d\d?[/-]|\d\d\.\d\d\.|\d\d?[ -][A-Za-z]{3}[ -])(\d\d)(?!\d)")
_NAMES_LIKE_MISSING = ("Na", "Nan", "Null")
_ANSWERS = {"YES", "NO", "TRUE", "FALSE", "HIGH", "LOW", "MALE", "PASS", "FAIL"}
_MAX_LEVELS = 10
_MAX_UNITS = 3
_DATES_TO_GUESS_FROM = 16


class CellType(NamedTuple):
    """How to read a column's text. `form` is its decimal mark, or its format of dates."""

    kind: Literal["numbers", "dates", "times", "categories"]
    form: str = ""

    def parsed(self, text: Any) -> Any:
        """Some cells as values, with a missing value for each that is not of this type."""
        import pandas

        if self.kind == "dates":
            return pandas.to_datetime(text, format=self.form, utc=True, errors="coerce")
        if self.kind == "times":
            clock = text.where(text.str.fullmatch(_CLOCK)).str.upper()
            digits = clock.str.rstrip(" APM").replace(r"^(\d+:\d+)$", r"\1:00", regex=True)
            since, noon = pandas.to_timedelta(digits), pandas.Timedelta(hours=12)
            half = since % noon + noon * clock.str.endswith("PM", na=False).astype(int)
            return half.where(clock.str.endswith("M", na=False), since)
        if self.kind == "categories":
            return text
        swapped = text.str.translate(str.maketrans(".,", ",.")) if self.form == "," else text
        plain = swapped.str.normalize("NFKC")
        return plain.where(plain.str.fullmatch(NUMBER)).astype(float)

    def read(self, text: Any, fitted: bool = False) -> Any:
        """A column of text as values. Raises `InputError` for a cell that does not fit.

        `fitted` says that the type is that of the training rows, and these are others.
        """
        known = text.dropna() if self.kind == "categories" else _known(text)
        if (wrong := (values := self.parsed(known)).isna()).any():
            fix = f"Write all {self.kind} in one form"
            if self.kind == "numbers":
                fix = "Write plain numbers with no units or thousands separators"
            holds = f"held {self.kind} in fit" if fitted else f"holds {self.kind}"
            raise InputError(
                f"column {text.name!r} {holds}, but row {wrong.idxmax()} has "
                f"{known[wrong].iloc[0]!r:.40}. {fix}, and leave a missing cell empty. "
                "If they are codes, declare the column as categories."
            )
        return values.reindex(text.index)


def _known(text: Any) -> Any:
    return (text := text.dropna())[~text.str.casefold().isin(MISSING)]


def words(text: Any) -> Any:
    """A column of categories, with a missing value for each mark of one.

    "NA" is a category among other short codes in capitals, where it may be North America.
    """
    codes = {*_known(text)}
    among_codes = codes and all(re.fullmatch("[A-Z]{2,5}", c) and c not in _ANSWERS for c in codes)
    named = text.isin([*_NAMES_LIKE_MISSING, *["NA"] * bool(among_codes)])
    return text.where(named | ~text.str.casefold().isin(MISSING))


def cell_types(columns: Sequence[Any], separator: str = ",") -> list[CellType]:
    """The type of each column of text. A file's `separator` hints at its decimal mark."""
    known = list(map(_known, columns))
    # "1,234" and "1.234" may be thousands, so the other numbers say which mark is decimal.
    marks = [mark for mark in ".," if any(_shows_decimals(column, mark) for column in known)]
    return [_cell_type(column, marks, separator) for column in known]


def _shows_decimals(column: Any, mark: str) -> bool:
    marked = column[column.str.fullmatch(rf"[+-]?\d*[{mark}]\d+(?:[eE][+-]?\d+)?")]
    return not marked.str.fullmatch(_THOUSANDS.format(mark=mark)).all()


def _cell_type(column: Any, marks: list[str], separator: str) -> CellType:
    """The type of most distinct cells, so that a dash in half of the rows counts only once."""
    distinct = column.drop_duplicates()
    if distinct.empty:
        return CellType("categories")
    if dates := _date_format(distinct):
        return CellType("dates", dates)
    if distinct.str.fullmatch(_CLOCK).mean() > 0.5:
        return CellType("times")
    numeric = _look_like_numbers(column)
    numbers, others = column[numeric], column[~numeric]
    mostly_words = numbers.nunique() <= others.nunique() and numeric.mean() <= 0.5
    if mostly_words or _are_levels(numbers, others):
        return CellType("categories")
    has_commas = numbers.str.contains(",").any()
    if has_commas:  # Commas that could be thousands are decimal only if no point is.
        is_decimal = marks == [","] or _shows_decimals(numbers, ",")
    else:
        is_decimal = "." not in marks and (marks == [","] or separator == ";")
    return CellType("numbers", "," if is_decimal else ".")


def _look_like_numbers(column: Any) -> Any:
    """Which cells are numbers, perhaps with a unit. Many different "units" mean postcodes."""
    numeric = column.str.fullmatch(_DRESSED_NUMBER) & ~column.str.fullmatch(_DOTTED_CODE)
    units = column.str.extract(f"^{_DRESSED_NUMBER}$")[0]
    return numeric & (units.isna() | (units.nunique() <= _MAX_UNITS))


def _are_levels(numbers: Any, others: Any) -> bool:
    """Whether a column's numbers and other cells are all categories, as 2, 4 and "more" are."""
    recurs = others.duplicated().any() and len(others) >= len(numbers) / 20
    common = (recurs or 2 * len(others) >= len(numbers)) and others.str.contains(r"\w").all()
    with_units = numbers.str.contains(r"[^\W\deE]").mean() >= 0.5
    measured = numbers.str.contains("[.,]").any() and not numbers.duplicated().any()
    return bool((common or with_units) and numbers.nunique() <= _MAX_LEVELS and not measured)


def _guessed_formats(cells: Sequence[str]) -> Iterator[str]:
    """The formats of dates that pandas sees in these cells, with the day first and second."""
    from pandas.tseries.api import guess_datetime_format

    for cell in cells:
        longer, shortened = _SHORT_YEAR.subn(r"\g<1>20\2", cell)
        for day_first in (True, False):
            with warnings.catch_warnings(action="ignore"):
                form = guess_datetime_format(longer, day_first) or ""
            if "%Y" in form and re.search("%[mbB]", form) and not re.match("%Y.%d", form):
                yield "ISO8601" if form.startswith("%Y-%m") else form.replace("%Y", "%y", shortened)


def _date_format(distinct: Any) -> str | None:
    """The format that reads most of a column's different cells, if one reads half of them."""
    possible = distinct[
        distinct.str.contains(r"\d") & ~distinct.str.fullmatch(r"[+-]?[\d,]*\.?[\d,]*")
    ]
    if 2 * len(possible) < len(distinct):
        return None
    sample = possible.iloc[:: -(-len(possible) // _DATES_TO_GUESS_FROM)]
    read = {
        form: CellType("dates", form).parsed(possible)
        for form in dict.fromkeys([*_guessed_formats(sample), *_MONTHS])
    }
    # A column of dates in several forms is one of dates too, which `read` then refuses.
    dated = {row for dates in read.values() for row in dates.dropna().index}
    if 2 * len(dated) < len(distinct):
        return None
    best = max(read, key=lambda form: read[form].count())
    if "%y" in best and (unclear := read[best].dt.year.between(*_UNCLEAR_YEARS)).any():
        raise InputError(
            f"in column {distinct.name!r}, {possible[unclear].iloc[0]!r} may be in either of two "
            "centuries. Write dates as 2024-01-31."
        )
    for dates in read.values():
        differ = (dates != read[best]) & (dates.count() == len(distinct))
        if differ.any() and not best.startswith("%d."):  # With points, the day always comes first.
            raise InputError(
                f"in column {distinct.name!r}, {possible[differ].iloc[0]!r} may have its day "
                "or its month first. Write dates as 2024-01-31."
            )
    return best
