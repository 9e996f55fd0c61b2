"""All that a workdir holds, as one data frame."""

import json
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from icljax.core import InputError
from icljax.core.errors import unknown
from icljax.reporting.results import Report
from icljax.reporting.tables import Row
from icljax.runs.checkpoints import Checkpoints
from icljax.runs.files import local_folder, read_json
from icljax.runs.scalars import read_scalars
from icljax.runs.spec import read_record


def _dotted(fields: dict[str, Any], prefix: str = "") -> Row:
    """Nested fields under their dotted names. A list becomes text, so that rows can be grouped."""
    row: Row = {}
    for name, value in fields.items():
        if isinstance(value, dict):
            row |= _dotted(value, f"{prefix}{name}.")
        else:
            row[prefix + name] = json.dumps(value) if isinstance(value, list) else value
    return row


def _model_rows(folder: Path, _: str) -> Iterator[Row]:
    logged = {name: value for record in read_scalars(folder) for name, value in record.items()}
    step = max(Checkpoints(folder).steps(), default=0)
    yield logged | {"step": step} | _dotted(read_record(folder))


def _report_rows(folder: Path, table: str) -> Iterator[Row]:
    config = _dotted(read_json(folder / "config.json", "Run its command again."))
    if "settings" not in config and "configs" not in config:  # Their parts have their own reports.
        rows = Report(folder).to_frame(table).to_dict("records")
        yield from (row | {k: v for k, v in config.items() if k not in row} for row in rows)


def stored(
    what: str = "models", workdir: str | os.PathLike[str] = "runs", table: str = "summary"
) -> Any:
    """A pandas data frame of a workdir's "models" or "reports". It reads no weights.

    Each row has its `folder`, and a column for every dotted field of its config.

    >>> _ = icljax.train("linear", {"width": 8, "heads": 2, "layers": 1}, steps=2, workdir="mine")
    >>> stored("models", "mine")[["model.width", "seed", "step"]].values.tolist()
    [[8, 0, 2]]

    Args:
      what: A model is one row, with its newest checkpoint's `step` and the last values of its log.
      workdir: Where they are.
      table: A report has the rows of this table, such as "summary", "results" or "claims".
    """
    import pandas

    kinds = {
        "models": ("models/*/seed*/spec.json", _model_rows),
        "reports": ("*/config.json", _report_rows),
    }
    if what not in kinds:
        raise InputError(unknown("kind", what, kinds))
    (pattern, rows_of), workdir, rows = kinds[what], local_folder(workdir, "the workdir"), []
    for folder in sorted(path.parent for path in workdir.glob(pattern)):
        try:
            rows += [{"folder": str(folder)} | row for row in rows_of(folder, table)]
        except InputError as error:
            logging.getLogger("icljax").warning("%s is left out: %s", folder, error)
    if not rows:
        raise InputError(f"{workdir} holds no {what}. Pass the workdir that you ran with.")
    return pandas.DataFrame(rows)
