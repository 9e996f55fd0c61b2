"""The real tables that an experiment is scored on."""

import glob
import os
from pathlib import Path
from typing import Any, Self

import numpy as np

from icljax.core import Dataset, FieldError, InputError, Node
from icljax.experiments.experiment import Experiment
from icljax.reporting import Table
from icljax.runs.plain_inputs import require_table_fits
from icljax.tables import read_csv, require_scikit_learn
from icljax.tables.columns import Columns, Scale
from icljax.tasks import RealTable

MAX_CLASSES = 10
MIN_QUERIES = 32

_BUNDLED = {"iris": True, "wine": True, "breast_cancer": True, "digits": True, "diabetes": False}
_FOLDERS = {"classification": True, "regression": False}


class NamedTable(Node):
    """A table, with the names of its file and of the column to predict."""

    name: str
    target: str
    task: RealTable


class OnRealTables(Experiment):
    """An experiment that is scored on real tables.

    Attributes:
      data: A folder of CSV files, one file, or a pattern such as "tables/*/test". By default,
        scikit-learn's bundled tables.
      target: The column to predict in every file. By default, the last.
      tables: Set when the files are read.
    """

    data: str = ""
    target: str = ""
    tables: tuple[NamedTable, ...] | None = None

    def prepared(self, workdir: Path, dry_run: bool) -> Self:
        require_scikit_learn()
        if self.target and not self.data:
            raise FieldError("target", "names a column of your files. Set data too.")
        return self if self.tables else self.replace(tables=tuple(self._read()))

    def _read(self) -> list[NamedTable]:
        import sklearn.datasets

        if not self.data:
            sets = {k: getattr(sklearn.datasets, f"load_{k}")(as_frame=True) for k in _BUNDLED}
            return [_table(k, own.data, own.target, _BUNDLED[k]) for k, own in sets.items()]
        files, found = _files(os.path.expanduser(self.data)), []
        stems, root = [file.stem for file in files], os.path.commonpath(files)
        for file in files:
            name = file.stem if stems.count(file.stem) == 1 else str(file.relative_to(root))
            said = [_FOLDERS[own] for own in map(str.lower, file.parts[-3:-1]) if own in _FOLDERS]
            features, labels = read_csv(file, self.target)
            try:
                found.append(_table(name, features, labels, said[-1] if said else None))
            except InputError as error:
                raise InputError(f"{file}: {error}") from None
        return found

    def contents(self) -> Table:
        """How each file was understood."""
        rows = [
            {"table": own.name, "target": own.target, "classes": own.task.classes}
            | {"rows": own.task.points, "columns": own.task.dim, "text": len(own.task.text or ())}
            for own in self.tables or ()
        ]
        return Table(rows, "The real tables. One with 0 classes is a regression.")

    def large_enough(self, rows: int, categorical: bool) -> dict[str, RealTable]:
        """The tables of one kind that leave enough queries after so many training rows."""
        return {
            own.name: own.task
            for own in self.tables or ()
            if own.task.categorical == categorical and own.task.points >= rows + MIN_QUERIES
        }


def _files(data: str) -> list[Path]:
    places = map(Path, [data] if os.path.exists(data) else glob.glob(data))
    every = [file for own in places for file in (own.iterdir() if own.is_dir() else [own])]
    tables = [own for own in every if own.suffix.lower() == ".csv" and own.is_file()]
    if files := sorted(own for own in tables if not own.name.startswith((".", "~$"))):
        return files
    raise FieldError("data", f"{data} holds no .csv file. Pass the folder that they are in.")


def _table(name: str, features: Any, labels: Any, categorical: bool | None) -> NamedTable:
    """Unless told, a target is a class if it is text, or one of a few whole numbers."""
    require_table_fits(0, features.shape[1])
    numeric, (levels, y) = labels.dtype.kind in "fiu", np.unique(labels, return_inverse=True)
    if categorical is None:
        categorical = not numeric or (len(levels) <= MAX_CLASSES and not (levels % 1).any())
    if len(levels) < 2 or (categorical and len(levels) > MAX_CLASSES):
        raise InputError(
            f"the target {labels.name!r} has {len(levels):,} classes, and may have 2 to "
            f"{MAX_CLASSES}. Merge some, or name another column as target."
        )
    if not (categorical or numeric):
        raise InputError(f"the target {labels.name!r} is text. Move the file out of regression/.")
    if not categorical:
        y = Scale.of(levels[y].astype(float))(levels[y])
        y = (y - y.mean()) / y.std()
    # Each learner scales the columns again from its own training rows, so this scale tells nothing.
    columns = Columns(features)
    task = RealTable(
        rows=Dataset.of({"x": columns.encode(features), "y": y.astype(np.float32)}),
        text=columns.text or None,
        dim=features.shape[1],
        points=min(len(y), 4096),
        classes=len(levels) * categorical,
    )
    return NamedTable(name=name, target=str(labels.name), task=task)
