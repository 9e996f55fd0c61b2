"""Tables as CSV files, from which text comes back as text and numbers as numbers.

A CSV file cannot say whether `007` is a name or a number, or whether the file is whole. So
`write_table` also gives a schema, which `report.json` keeps: the number of rows, and each column's
type and checksum. A column's type is "text" if it holds no number at all.

`reading` gives the one-line error for any file of a report that is missing or damaged.
"""

import contextlib
import csv
import itertools
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from icljax.core import InputError
from icljax.runs.files import digest, read_json, write_atomically

Row = dict[str, Any]

# The last is the byte-order mark, which a reader would drop from the start of a file.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\ufeff")
_NUMBER = re.compile(r"(?ai)(-?\d+)|-?(?:\d+\.?\d*(?:e[-+]?\d+)?|inf|nan)")
# The columns of text in a table that was stored without a schema.
_USUALLY_TEXT = ("learner", "model", "condition", "metric", "row", "column", "tick")
_FIX = "If a spreadsheet saved it, restore the original. Otherwise run the experiment again."
_UNREADABLE = (OSError, EOFError, zipfile.BadZipFile, zlib.error)


@contextlib.contextmanager
def reading(path: Path | str, fix: str = "Run the experiment again.") -> Iterator[None]:
    """Names `path` if the block cannot open it, or finds that its content has the wrong form."""
    try:
        yield
    except InputError:
        raise
    except (*_UNREADABLE, ValueError, LookupError, TypeError, AttributeError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"cannot read {path} ({' '.join(problem.split())}). {fix}") from error


def _number(cell: str) -> bool | int | float | None:
    """The number or truth value that a cell spells, if it spells one."""
    if match := _NUMBER.fullmatch(cell):
        return int(cell) if match[1] else float(cell)
    return {"true": True, "false": False}.get(cell.lower())


def is_number(value: Any) -> bool:
    """Whether a value is a number or a truth value, of Python, NumPy or JAX. Text never is."""
    return not isinstance(value, str | Path) and _number(str(value)) is not None


def _needs_guard(text: str, among_text: bool) -> bool:
    """Whether text would be taken for a formula or, in a column with numbers, for a number.

    Such text is saved behind an apostrophe. The test looks past any apostrophes that the text
    already starts with, so it gives the same answer when the cell is read, and can be undone.
    """
    bare = text.lstrip("'")
    return bare.startswith(_FORMULA_STARTS) or (not among_text and _number(bare) is not None)


def _to_cell(value: Any, among_text: bool = True) -> str:
    text = "" if value is None else str(value)
    return f"'{text}" if not is_number(value) and _needs_guard(text, among_text) else text


def _to_value(cell: str, among_text: bool = True) -> Any:
    if not among_text and (number := _number(cell)) is not None:
        return number
    return cell.removeprefix("'") if _needs_guard(cell, among_text) else cell


def _checksum(values: Iterable[Any]) -> str:
    """Covers six digits of each number, since a spreadsheet rounds the last ones when it saves."""
    return digest([v if isinstance(v, str) else [f"{v + 0.0:.6g}"] for v in values])


def write_table(folder: Path, name: str, rows: Sequence[Row]) -> dict[str, Any]:
    """Writes `NAME.csv`, and gives its schema. A cell that a row lacks is left empty."""
    import pandas

    columns, schema = {}, {}
    for column in dict.fromkeys(column for row in rows for column in row):
        is_text = not any(is_number(row.get(column)) for row in rows)
        cells = columns[_to_cell(column)] = [_to_cell(row.get(column), is_text) for row in rows]
        checksum = _checksum(_to_value(cell, is_text) for cell in cells)
        schema[column] = {"type": "text" if is_text else "number", "checksum": checksum}
    # Before Python 3.13, the writer does not quote a carriage return of its own accord.
    has_return = any("\r" in cell for cell in itertools.chain(columns, *columns.values()))
    quoting = csv.QUOTE_ALL if has_return else csv.QUOTE_MINIMAL
    frame = pandas.DataFrame(columns, dtype=object)
    text = frame.to_csv(index=False, header=bool(rows), lineterminator="\n", quoting=quoting)
    write_atomically(folder / f"{name}.csv", text)
    return {"rows": len(rows), "columns": schema}


def read_rows(folder: Path, name: str) -> list[Row]:
    """The rows of `NAME.csv`, with numbers as numbers. An empty cell is the empty string."""
    import pandas

    path, layout = folder / f"{name}.csv", folder / "report.json"
    with reading(layout):
        schemas = read_json(layout, _FIX).get("schemas", {}) if layout.exists() else {}
        if (schema := schemas.get(name)) and not schema["rows"]:
            return []
    with reading(path, _FIX):
        # The C engine would end a cell at a NUL, and would hide short rows.
        as_text = {"dtype": object, "na_filter": False, "skip_blank_lines": False}
        grid = pandas.read_csv(path, header=None, engine="python", **as_text)
        ends_whole = schema or (len(grid) > 1 and path.read_bytes().endswith(b"\n"))
        if grid.isna().any(axis=None) or not ends_whole:
            raise ValueError("a row is empty or cut short")
        cells = {_to_value(head): column for head, *column in grid.T.to_numpy().tolist()}
        columns = {}
        for column in schema["columns"] if schema else cells:
            if column not in cells:
                raise ValueError(f"its first row, split at commas, has no column {column!r}")
            written = schema and schema["columns"][column]
            is_text = written["type"] == "text" if written else column in _USUALLY_TEXT
            columns[column] = [_to_value(cell, is_text) for cell in cells[column]]
            if written and _checksum(columns[column]) != written["checksum"]:
                raise ValueError(f"the values in column {column!r} were changed, rounded or lost")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def read_table(folder: Path, name: str) -> list[dict[str, str]]:
    """The rows of `NAME.csv`, with every cell as text."""
    return [{column: str(cell) for column, cell in row.items()} for row in read_rows(folder, name)]


def to_frame(rows: Sequence[Row]) -> Any:
    """Rows as a pandas data frame. An empty cell in a column of numbers is NaN."""
    import pandas

    frame = pandas.DataFrame(rows)
    numeric = [name for name in frame if {is_number(v) for v in frame[name] if v != ""} == {True}]
    frame[numeric] = frame[numeric].mask(frame[numeric] == "").infer_objects()
    return frame
