"""Tables as CSV files, from which text comes back as text and numbers as numbers.

A CSV file cannot say whether `007` is a name or a number, or whether the file is whole. So
`write_table` also gives a schema, which `report.json` keeps: the number of rows, and each column's
type and checksum.
"""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from icljax.core import InputError
from icljax.reporting.damage import reading
from icljax.runs.files import digest, read_json, write_atomically

Row = dict[str, Any]
ColumnType = Literal["text", "number", "mixed"]

# The last is the byte-order mark, which a reader would drop from the start of a file.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\ufeff")
_INTEGER = re.compile(r"-?[0-9]+")
_FLOAT = re.compile(r"-?([0-9]+\.?[0-9]*(e[-+]?[0-9]+)?|inf|nan)", re.IGNORECASE)
# The types of columns in a table that was saved without a schema. Other columns are "mixed".
_USUAL_TYPES: dict[str, ColumnType] = {
    **dict.fromkeys(("learner", "model", "condition", "metric", "row", "column", "tick"), "text"),
    **dict.fromkeys(("mean", "low", "high"), "number"),
}


def _number(cell: str) -> bool | int | float | None:
    """The number or truth value that a cell spells, if it spells one."""
    if _INTEGER.fullmatch(cell):
        return int(cell)
    if _FLOAT.fullmatch(cell):
        return float(cell)
    return {"true": True, "false": False}.get(cell.lower())


def is_number(value: Any) -> bool:
    """Whether a value is a number or a truth value, of Python, NumPy or JAX. Text never is."""
    return not isinstance(value, str | Path) and _number(str(value)) is not None


def _needs_guard(text: str, kind: ColumnType) -> bool:
    """Whether text would be taken for a formula or, among numbers, for a number.

    Such text is saved behind an apostrophe. The test looks past any apostrophes that the text
    already starts with, so it gives the same answer when the cell is read, and can be undone.
    """
    bare = text.lstrip("'")
    return bare.startswith(_FORMULA_STARTS) or (kind == "mixed" and _number(bare) is not None)


def _to_cell(value: Any, kind: ColumnType) -> str:
    text = "" if value is None else str(value)
    return f"'{text}" if not is_number(value) and _needs_guard(text, kind) else text


def _to_text(cell: str, kind: ColumnType) -> str:
    return cell.removeprefix("'") if _needs_guard(cell, kind) else cell


def _to_value(cell: str, kind: ColumnType) -> Any:
    number = None if kind == "text" else _number(cell)
    return _to_text(cell, kind) if number is None else number


def _column_type(values: Sequence[Any]) -> ColumnType:
    numbers = [is_number(value) for value in values if value is not None and str(value)]
    return "text" if not any(numbers) else "number" if all(numbers) else "mixed"


def _checksum(cells: Sequence[str], kind: ColumnType) -> str:
    """Covers six digits of each number, since a spreadsheet rounds the last ones when it saves."""
    values = (_to_value(cell, kind) for cell in cells)
    return digest([v if isinstance(v, str) else [f"{v + 0.0:.6g}"] for v in values])


def write_table(folder: Path, name: str, rows: Sequence[Row]) -> dict[str, Any]:
    """Writes `NAME.csv`, and gives its schema. A cell that a row lacks is left empty."""
    columns, schema = [], {}
    for column in dict.fromkeys(column for row in rows for column in row):
        values = [row.get(column) for row in rows]
        kind = _column_type(values)
        cells = [_to_cell(value, kind) for value in values]
        columns.append([_to_cell(column, "text"), *cells])
        schema[column] = {"type": kind, "checksum": _checksum(cells, kind)}
    text = io.StringIO()
    # Before Python 3.13, the writer does not quote a carriage return of its own accord.
    has_return = any("\r" in cell for cells in columns for cell in cells)
    quoting: Any = csv.QUOTE_ALL if has_return else csv.QUOTE_MINIMAL
    csv.writer(text, lineterminator="\n", quoting=quoting).writerows(zip(*columns, strict=True))
    write_atomically(folder / f"{name}.csv", text.getvalue())
    return {"rows": len(rows), "columns": schema}


def _read_schema(folder: Path, name: str) -> tuple[int, dict[str, tuple[ColumnType, str]]] | None:
    path = folder / "report.json"
    layout = read_json(path, "Run the experiment again.") if path.exists() else {}
    with reading(path):
        if (schema := layout.get("schemas", {}).get(name)) is None:
            return None
        columns = {key: (own["type"], own["checksum"]) for key, own in schema["columns"].items()}
        return int(schema["rows"]), columns


def _read_columns(folder: Path, name: str) -> dict[str, tuple[ColumnType, list[str]]]:
    """The type and the cells of each column, once they are known to be as they were written."""
    import pandas

    path, schema = folder / f"{name}.csv", _read_schema(folder, name)
    if schema is not None and schema[0] == 0:
        return {}

    def refusal(problem: str) -> InputError:
        return InputError(
            f"cannot read {path}: {problem}. If a spreadsheet saved it, restore the original. "
            "Otherwise run the experiment again."
        )

    with reading(path):
        content = path.read_bytes()
        try:
            grid = pandas.read_csv(
                io.BytesIO(content),
                header=None,
                dtype=object,
                na_filter=False,
                skip_blank_lines=False,
                engine="python",  # The C engine ends a cell at a NUL, and hides short rows.
            )
        except UnicodeError:
            raise refusal("it is not UTF-8 text") from None
        except pandas.errors.EmptyDataError:
            raise refusal("it is empty") from None
        except (pandas.errors.ParserError, csv.Error) as error:
            problem = f"it is cut short, or is not one table with commas between cells ({error})"
            raise refusal(problem) from None
    if (short := grid.isna().any(axis=1)).any():
        raise refusal(f"row {short.argmax() + 1} is empty or cut short")
    found = {_to_text(head, "text"): cells for head, *cells in grid.T.to_numpy().tolist()}
    if schema is None:
        if len(grid) < 2 or not content.endswith((b"\n", b"\r")):
            raise refusal("it is cut short")
        types = {column: _USUAL_TYPES.get(column, "mixed") for column in found}
    else:
        if missing := [column for column in schema[1] if column not in found]:
            raise refusal(f"its first row, split at commas, has no column {missing[0]!r}")
        if len(grid) - 1 != schema[0]:
            raise refusal(f"it has {len(grid) - 1:,} rows, but {schema[0]:,} were written")
        types = {column: kind for column, (kind, _) in schema[1].items()}
    for column, kind in types.items():
        for line, cell in enumerate(found[column] if kind == "number" else (), start=2):
            if cell and _number(cell) is None:
                raise refusal(f"row {line} has {cell!r} as its {column!r}, which is not a number")
        if schema and _checksum(found[column], kind) != schema[1][column][1]:
            raise refusal(f"the values in column {column!r} were changed, rounded or reordered")
    return {column: (kind, found[column]) for column, kind in types.items()}


def _rows(columns: Mapping[str, list[Any]]) -> list[Row]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def read_table(folder: Path, name: str) -> list[dict[str, str]]:
    """The rows of `NAME.csv`, with every cell as text."""
    columns = _read_columns(folder, name).items()
    return _rows({key: [_to_text(cell, kind) for cell in cells] for key, (kind, cells) in columns})


def read_rows(folder: Path, name: str) -> list[Row]:
    """The rows of `NAME.csv`, with numbers as numbers. An empty cell is the empty string."""
    columns = _read_columns(folder, name).items()
    return _rows({key: [_to_value(cell, kind) for cell in cells] for key, (kind, cells) in columns})


def to_frame(rows: Sequence[Row]) -> Any:
    """Rows as a pandas data frame. An empty cell in a column of numbers is NaN."""
    import pandas

    columns = {column: [row[column] for row in rows] for column in (rows[0] if rows else ())}
    for column, values in columns.items():
        if _column_type(values) == "number":
            columns[column] = [float("nan") if value == "" else value for value in values]
    return pandas.DataFrame(columns)
