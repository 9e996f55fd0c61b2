"""Real tables as tasks, from CSV files or from those that come with scikit-learn."""

import glob
import os
from pathlib import Path
from typing import Any

import numpy as np

from icljax.core import Dataset, FieldError, InputError, Node
from icljax.tables.columns import Columns, Scale
from icljax.tables.files import read_csv
from icljax.tables.subsets import require_within_limits
from icljax.tasks import RealTable

MAX_CLASSES = 10

_BUNDLED = {"iris": True, "wine": True, "breast_cancer": True, "digits": True, "diabetes": False}
_FOLDERS = {"classification": True, "regression": False}


class NamedTable(Node):
    """A table, with the names of its file and of the column to predict."""

    name: str
    target: str
    task: RealTable


def read_tables(data: str, target: str) -> list[NamedTable]:
    """The tables in a folder, a file or a pattern; or with no `data`, the bundled ones."""
    import sklearn.datasets

    if not data:
        sets = {name: getattr(sklearn.datasets, f"load_{name}")(as_frame=True) for name in _BUNDLED}
        return [_table(name, s.data, s.target, _BUNDLED[name]) for name, s in sets.items()]
    files, tables = _files(os.path.expanduser(data)), []
    stems, root = [file.stem for file in files], os.path.commonpath(files)
    for file in files:
        name = file.stem if stems.count(file.stem) == 1 else str(file.relative_to(root))
        said = [_FOLDERS[part] for part in map(str.lower, file.parts[-3:-1]) if part in _FOLDERS]
        features, labels = read_csv(file, target)
        try:
            tables.append(_table(name, features, labels, said[-1] if said else None))
        except InputError as error:
            raise InputError(f"{file}: {error}") from None
    return tables


def _files(data: str) -> list[Path]:
    places = map(Path, [data] if os.path.exists(data) else glob.glob(data))
    every = [file for path in places for file in (path.iterdir() if path.is_dir() else [path])]
    tables = [file for file in every if file.suffix.lower() == ".csv" and file.is_file()]
    if files := sorted(file for file in tables if not file.name.startswith((".", "~$"))):
        return files
    raise FieldError("data", f"{data} holds no .csv file. Pass the folder that they are in.")


def _table(name: str, features: Any, labels: Any, categorical: bool | None) -> NamedTable:
    """Unless told, a target is a class if it is text, or one of a few whole numbers."""
    require_within_limits(0, features.shape[1])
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
