"""Recorded datasets from one long CSV file, with a row for each example."""

from typing import Annotated, Any

from icljax.core import FieldError, InputError, Range, register
from icljax.tables.files import column_named, read_csv
from icljax.tasks import Recorded, from_arrays

_MAX_LEVELS = 32
_CHOICES = ("dataset", "group", "label", "inputs", "validation", "test", "seed")


def _as_numbers(column: Any) -> Any:
    """A category becomes a column of 0 and 1 for each level, and a time becomes seconds."""
    import pandas

    if column.isna().any():
        raise InputError(f"column {column.name!r} has empty cells. Fill them, or set inputs.")
    if column.dtype.kind in "Mm":
        origin = pandas.Timestamp(0, tz="UTC") if column.dtype.kind == "M" else pandas.Timedelta(0)
        return (column - origin).dt.total_seconds()
    if column.dtype.kind != "f" and (levels := column.nunique()) > _MAX_LEVELS:
        raise InputError(
            f"column {column.name!r} has {levels:,} different words, and the limit is "
            f"{_MAX_LEVELS}. Merge some, or set inputs to the other columns."
        )
    if column.dtype.kind == "f":
        return column
    return pandas.get_dummies(column, column.name, " = ", dtype=float)


@register("csv")
class CsvFile(Recorded):
    """`from_arrays` for a file. The task keeps the file's content, and forgets its path.

    Attributes:
      dataset: The name of the column that says which dataset a row belongs to.
      group: That of the column of groups. By default "group", if the file has one.
      label: That of the column to predict. Words in it are classes, numbered alphabetically.
      inputs: Those of the input columns. By default, all the others.
      seed: Decides the split, as do `validation` and `test`.
      read_with: Those choices, as they were when the file was read.
    """

    file: str = ""
    dataset: str = "dataset"
    group: str | None = None
    label: str = "target"
    inputs: tuple[str, ...] | None = None
    points: Annotated[int, Range(2, 16384)] | None = None  # type: ignore[assignment]
    validation: float = 0.2
    test: float = 0.2
    seed: int = 0
    read_with: str = ""

    def check(self) -> None:
        choices = repr([getattr(self, name) for name in _CHOICES])
        if self.file:
            names = [self.dataset, *filter(None, [self.group])]
            table, labels = read_csv(self.file, self.label, categories=names)
            try:
                task = self._task(table, labels)
            except InputError as error:
                raise InputError(f"{self.file}: {error}") from None
            read = ("data", "means", "deviations", "columns", "dim", "points", "classes", "grouped")
            vars(self).update(
                {name: getattr(task, name) for name in read}, file="", read_with=choices
            )
        if not self.data:
            raise FieldError("file", "is empty. Pass the path of a CSV file.")
        if choices != self.read_with:
            raise FieldError(
                "file", "must be read again for other columns or another split. Pass it."
            )
        super().check()

    def _task(self, table: Any, labels: Any) -> Recorded:
        import pandas

        names = list(table.columns)
        group = self.group or next((name for name in names if name.casefold() == "group"), None)
        keys = [column_named(names, name, "column") for name in filter(None, [self.dataset, group])]
        inputs = [column_named(names, name, "input") for name in self.inputs or ()]
        if not (inputs := inputs or [i for i in range(len(names)) if i not in keys]):
            raise InputError("it has no column of inputs. Add one.")
        for column in (table.iloc[:, i] for i in keys):
            if column.isna().any():
                raise InputError(f"column {column.name!r} has empty cells. Fill every row.")
        x = pandas.concat([_as_numbers(table.iloc[:, i]) for i in inputs], axis=1)
        x, columns = x.to_numpy(float), tuple(map(str, x.columns))
        y, classes = labels.to_numpy(), self.classes
        if labels.dtype.kind != "f" or classes:
            y, levels = pandas.factorize(y, sort=True)
            classes = len(levels)
        members = table.groupby(table.iloc[:, keys[0]], observed=True).indices
        groups = {name: table.iloc[rows, keys[-1]].unique() for name, rows in members.items()}
        if shared := [name for name, found in groups.items() if len(found) > 1]:
            raise InputError(f"dataset {shared[0]!r} is in several groups. Give each its own name.")
        return from_arrays(
            [x[rows] for rows in members.values()],
            [y[rows] for rows in members.values()],
            [found[0] for found in groups.values()] if group else None,
            classes=classes,
            **{name: getattr(self, name) for name in ("points", "validation", "test", "seed")},
        ).replace(columns=columns)
