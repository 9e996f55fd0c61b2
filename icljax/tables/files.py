"""CSV files as spreadsheets save them."""

import csv
import io
import logging
import os
from collections import Counter
from pathlib import Path
from typing import Any

from icljax.core import InputError
from icljax.core.errors import unknown
from icljax.tables.cell_types import MISSING, NUMBER, typed_columns

MOST_BYTES = 50 * 2**20

_SEPARATORS = ";\t|,"  # Commas come last, since they may be decimal ones.


def read_csv(path: str | os.PathLike[str], target: str | None = None) -> tuple[Any, Any]:
    """A file's features and target, as a pandas data frame and series.

    It takes semicolons, tabs, decimal commas, title rows, empty rows and a byte-order mark. Empty
    cells, `NA` and `?` are missing. Rows with no target, and an unnamed first column, are dropped.

    Args:
      path: UTF-8 text, with a row of column names.
      target: A column's name, in any letter case. By default, the last column.
    """
    import pandas

    try:
        if Path(path).stat().st_size > MOST_BYTES:
            raise InputError(f"it is over {MOST_BYTES >> 20} MB. Save a sample of its rows.")
        cells, separator = _cells(Path(path).read_text("utf-8-sig"))
        at = _target(list(cells.columns), target)
        labelled = cells[~cells.iloc[:, at].str.casefold().isin(MISSING)]
        columns = typed_columns(labelled, separator)
        labels = _checked(columns.pop(at))
    except OSError as error:
        raise InputError(f"cannot read {path} ({error.strerror}). Check the path.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV ({error}). Check its quotes.") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if dropped := len(cells) - len(labels):
        logging.getLogger("icljax").warning("%s: left out %d rows with no target.", path, dropped)
    return pandas.concat(columns, axis=1).reset_index(drop=True), labels.reset_index(drop=True)


def _layout(text: str, separator: str) -> tuple[int, int, list[int]]:
    """How many rows have the usual number of cells, that number, and each row's own."""
    widths = list(map(len, csv.reader(io.StringIO(text), delimiter=separator)))
    usual, rows = max(Counter(n for n in widths if n).items(), key=lambda own: own[::-1])
    return rows * (usual > 1), usual, widths


def _cells(text: str) -> tuple[Any, str]:
    """A frame of text, whose index is the number of each row in the file, and the separator."""
    import pandas

    if not text.strip() or "\0" in text:
        raise InputError("it holds no text of a table. Save one as CSV UTF-8.")
    layouts = {separator: _layout(text, separator) for separator in _SEPARATORS}
    separator = max(layouts, key=lambda own: layouts[own][0])
    _, usual, widths = layouts[separator]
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
    # A title fills one cell, or two if it holds a comma. A header names most of the columns.
    headers = cells.index[(filled >= 3 - whole) & (2 * filled > (cells != "").any().sum())]
    if not len(headers):
        raise InputError("it has one column. Separate cells with commas, semicolons or tabs.")
    names, rows = cells.loc[headers[0]], cells[(filled > 0) & (cells.index > headers[0])]
    if names[names != ""].str.replace(",", ".").str.fullmatch(NUMBER).mean() >= 0.5:
        raise InputError(f"row {headers[0]} holds numbers. Start with a row of names in words.")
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


def _target(names: list[str], target: str | None) -> int:
    at = [i for i, name in enumerate(names) if name == target] or [
        i for i, name in enumerate(names) if not target or name.casefold() == target.casefold()
    ]
    if not at:
        raise InputError(unknown("target", target, names))
    if target and len(at) > 1:
        raise InputError(f"{len(at)} columns are named {target!r}. Rename all but the target.")
    return at[-1]


def _checked(labels: Any) -> Any:
    if labels.empty:
        raise InputError(f"the target {labels.name!r} is empty. Name another column as target.")
    spellings: dict[str, Any] = {}
    for label in labels.unique():
        if (other := spellings.setdefault(str(label).casefold(), label)) != label:
            raise InputError(f"the target holds {other!r} and {label!r}. Spell each class one way.")
    return labels
