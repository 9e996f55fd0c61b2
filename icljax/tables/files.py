"""CSV files as spreadsheets save them."""

import contextlib
import csv
import io
import logging
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool

from icljax.core import InputError
from icljax.core.errors import unknown
from icljax.core.extras import optional
from icljax.tables.cell_types import NUMBER, CellType, cell_types, words

MAX_BYTES = 50 * 2**20

_SEPARATORS = ",;\t|"
_CHARACTERS_TO_SNIFF = 2**15
_SUM = re.compile(r"(?i)(?:.* |sub-?)?(?:totals?|totale|sum|summe|gesamt):?|total .*")
_MEAN = re.compile(r"(?i)(?:average|mean|avg)[:.]?")
_MIN_ROWS_TO_SUM = 4
_MAX_NAMED_ROWS = 16  # Only this many rows that say "Total" are checked, which is enough.


@contextlib.contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[str]:
    """Gives a user's file as text. Any fault in it becomes one line that names the file."""
    try:
        if (file := Path(path).expanduser()).stat().st_size > MAX_BYTES:
            raise InputError(f"it is over {MAX_BYTES >> 20} MB. Save a sample of its rows.")
        yield file.read_text("utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path} ({error.strerror}). Check the path.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV ({error}). Check its quotes.") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def read_csv(
    path: str | os.PathLike[str], target: str | None = None, *, categories: Collection[str] = ()
) -> tuple[Any, Any]:
    """A file's features and target, as a pandas data frame and series.

    It takes semicolons, tabs, decimal commas, title rows, empty rows and a byte-order mark. Empty
    cells, `NA` and `?` are missing. Rows with no target, and an unnamed first column, are dropped.

    Args:
      path: UTF-8 text, with a row of column names.
      target: A column's name, in any letter case. By default, the last column.
      categories: The names of columns that hold codes, even if they look like numbers or dates.
    """
    with reading(path) as text:
        cells, separator = text_cells(text)
        at = column_named(list(cells.columns), target, "target")
        table = _typed(cells, separator, at, categories)
        labels = one_spelling(table.iloc[:, at].dropna())
    if dropped := len(cells) - len(labels):
        logging.getLogger("icljax").warning("%s: left out %d rows with no target.", path, dropped)
    features = table.loc[labels.index].iloc[:, [i for i in range(table.shape[1]) if i != at]]
    return features.reset_index(drop=True), labels.reset_index(drop=True)


def _typed(cells: Any, separator: str, target: int, categories: Collection[str]) -> Any:
    """A frame of text as numbers, dates and categories."""
    import pandas

    # A row with no target, such as one of units under the header, has no say in the types.
    labelled = cells[words(cells.iloc[:, target]).notna()]
    if labelled.empty:
        raise InputError(
            f"the target {cells.columns[target]!r} is empty. Name another column as target."
        )
    categories = [cells.columns[column_named([*cells], name, "column")] for name in categories]
    columns = [column for _, column in labelled.items()]
    found = iter(
        cell_types([column for column in columns if column.name not in categories], separator)
    )
    types = [CellType("categories") if c.name in categories else next(found) for c in columns]
    _require_header(columns, types)
    if types[target].kind == "categories" and "NA" in {*cells.iloc[:, target]} - {*columns[target]}:
        raise InputError(
            f"in the target {cells.columns[target]!r}, 'NA' may be a class or a missing label. "
            "Rename it, or leave those cells empty."
        )

    def typed(text: Any, kind: CellType) -> Any:
        if kind.kind != "categories":
            return kind.read(text)
        # Some rows of a column such as 2, 4 and "more" must not later pass for numbers.
        declared = text.name in categories or text.str.fullmatch(NUMBER).any()
        return words(text).astype("category") if declared else words(text)

    table = pandas.concat(map(typed, columns, types), axis=1)
    _require_no_totals(table)
    return table


def _require_header(columns: list[Any], types: list[CellType]) -> None:
    """Raises `InputError` if the row of names looks like one more example."""
    import pandas

    def fits(column: Any, kind: CellType) -> bool:
        if kind.kind == "categories":
            return column.name in {*column}
        return bool(kind.parsed(pandas.Series([column.name])).notna().all())

    alike = list(map(fits, columns, types))
    measured = [fit for fit, kind in zip(alike, types, strict=True) if kind.kind != "categories"]
    if (measured and all(measured)) or 2 * sum(alike) >= len(alike):
        raise InputError(
            f"its first row, with {columns[alike.index(True)].name!r}, looks like the others. "
            "Start with a row of names in words."
        )


def _require_no_totals(table: Any) -> None:
    """Raises `InputError` if a row of a typed frame sums up, or averages, the rows above it."""
    numbers, last = table.select_dtypes("float").to_numpy(), len(table) - 1
    text = table.select_dtypes(exclude=["float", "datetimetz", "timedelta"]).astype(object)
    sums, means = (
        np.flatnonzero(text.map(lambda cell, p=p: bool(p.fullmatch(str(cell)))).any(axis=1))
        for p in (_SUM, _MEAN)
    )
    examples = np.nan_to_num(numbers)
    examples[[*sums, *means]] = 0

    def summed(row: int, first: int) -> Bool[np.ndarray, "filled"]:
        """Which of a row's numbers are the sums of the examples from row `first` up to it."""
        filled = np.nan_to_num(numbers[row]) != 0
        found = np.isclose(examples[first:row].sum(axis=0), numbers[row], 1e-4, 0)
        return found[filled] & (row - first > 1)

    def is_mean(row: int) -> bool:
        above = np.ma.masked_invalid(np.delete(numbers[:row], sums[sums < row], axis=0))
        off = abs(above.mean(axis=0) - np.ma.masked_invalid(numbers[row])) - above.std(axis=0) / 20
        return len(above) > 1 and off.count() > 0 and bool((off <= 0).all())

    # A word such as "Total" may also be a name or a level, so every row that has it must add up.
    named = sums[:_MAX_NAMED_ROWS]
    starts = zip(named, [0, *(named + 1)], strict=False)
    with np.errstate(over="ignore", invalid="ignore"):
        add_up = all(summed(row, first).any() or summed(row, 0).any() for row, first in starts)
        rows = [*named[:1]] if add_up else []
        rows += [row for row in means if len(means) == 1 and row >= last - 1 and is_mean(int(row))]
        # With no word to say so, the evidence must rule out chance.
        if last >= _MIN_ROWS_TO_SUM and len(unnamed := summed(last, 0)) and unnamed.all():
            rows += [last] if len(unnamed) > 1 or table.iloc[last].isna().any() else []
    if rows:
        raise InputError(f"row {table.index[rows[0]]} sums up the rows above it. Delete it.")


def text_cells(text: str) -> tuple[Any, str]:
    """A frame of text, whose index is the number of each row in the file, and the separator."""
    import pandas

    if not text.strip() or "\0" in text:
        raise InputError("it holds no text of a table. Save one as CSV UTF-8.")
    dialect = (
        optional("clevercsv", "tables").Sniffer().sniff(text[:_CHARACTERS_TO_SNIFF], _SEPARATORS)
    )
    separator = dialect and dialect.delimiter or ","
    widths = list(map(len, csv.reader(io.StringIO(text), delimiter=separator)))
    usual = max(Counter(filter(None, widths)).items(), key=lambda counted: counted[::-1])[0]
    options = {"dtype": str, "na_filter": False, "skip_blank_lines": False, "header": None}
    try:
        cells = pandas.read_csv(
            io.StringIO(text), sep=separator, names=range(max(widths)), **options
        )
    except pandas.errors.ParserError as error:
        raise csv.Error(str(error).strip()) from None
    cells = cells.fillna("").apply(lambda column: column.str.strip()).rename(lambda i: i + 1)
    filled = (cells != "").sum(axis=1)
    whole = pandas.Series(widths, cells.index) == usual
    # Spreadsheets put titles above the header, so take the first row that fills most columns.
    # "Harvest, 2024" splits into two cells, so two are enough only in a row of the usual width.
    headers = cells.index[(filled >= 3 - whole) & (2 * filled > (cells != "").any().sum())]
    if not len(headers):
        raise InputError("it has one column. Separate cells with commas, semicolons or tabs.")
    names, rows = cells.loc[headers[0]], cells[(filled > 0) & (cells.index > headers[0])]
    for row in (headers[0], *rows.index):
        if not whole[row]:
            raise InputError(
                f"row {row} has {widths[row - 1]} cells, and most have {usual}. Mend or delete it."
            )
    kept = [i for i in rows if names[i] or (i > 0 and (rows[i] != "").any())]
    if unnamed := [i + 1 for i in kept if not names[i]]:
        raise InputError(
            f"row {headers[0]} gives column {unnamed[0]} no name. Name it, or delete the row if "
            "it is a title."
        )
    if rows.empty or len(kept) < 2:
        raise InputError("it needs a header, some rows, a feature and a target. Add what it lacks.")
    return rows[kept].set_axis(list(names[kept]), axis=1), separator


def column_named(names: list[str], target: str | None, role: str) -> int:
    """A column's position, by default the last. An exact name wins over one in another case."""
    at = [i for i, name in enumerate(names) if name == target] or [
        i for i, name in enumerate(names) if not target or name.casefold() == target.casefold()
    ]
    if not at:
        raise InputError(unknown(role, target, names))
    if target and len(at) > 1:
        raise InputError(f"{len(at)} columns are named {target!r}. Rename all but the {role}.")
    return at[-1]


def one_spelling(labels: Any) -> Any:
    """Gives the labels back, unless two classes differ only in letter case."""
    spellings: dict[str, Any] = {}
    for label in labels.unique():
        if (other := spellings.setdefault(str(label).casefold(), label)) != label:
            raise InputError(f"the target holds {other!r} and {label!r}. Spell each class one way.")
    return labels
