"""A few-shot text task from a user's file."""

import json
import os
import unicodedata
from pathlib import Path
from typing import Any

from icljax.core import InputError
from icljax.tables.files import column_named, one_spelling, reading, text_cells
from icljax.tasks import TextExamples


def _rows(text: str) -> Any:
    import pandas

    rows = {}
    for number, line in enumerate(text.split("\n"), 1):
        try:
            row = json.loads(line.strip() or "{}")
            rows[number] = {
                k: v if isinstance(v, str) else json.dumps(v)
                for k, v in row.items()
                if v is not None
            }
        except (ValueError, AttributeError):
            raise InputError(f"line {number} is not one JSON object. Mend or delete it.") from None
    return pandas.DataFrame.from_dict({k: row for k, row in rows.items() if row}, "index").fillna(
        ""
    )


def read_examples(
    path: str | os.PathLike[str], input: str = "input", output: str = "output", **fields: Any
) -> TextExamples:
    """The task in a CSV or JSON Lines file, with a row for each example.

    Args:
      path: UTF-8 text. A name that ends in `.jsonl` or `.json` is read as JSON Lines.
      input: The name of the column of inputs, in any letter case.
      output: That of the answers.
      **fields: Further fields of `icljax.tasks.TextExamples`, such as `points`.
    """
    with reading(path) as text:
        is_json = Path(path).suffix.lower() in (".jsonl", ".json")
        table = _rows(text) if is_json else text_cells(text)[0]
        pairs = table.iloc[:, [column_named([*table], name, "column") for name in (input, output)]]
        pairs = pairs.map(lambda cell: unicodedata.normalize("NFC", cell.strip()))
        for row in pairs.index[(pairs == "").any(axis=1)]:
            raise InputError(f"row {row} lacks its {input} or its {output}. Fill or delete it.")
        inputs, outputs = zip(*pairs.drop_duplicates().to_numpy(), strict=True)
        task = TextExamples(inputs=inputs, outputs=outputs, **fields)
        if task.target.categorical:
            one_spelling(pairs.iloc[:, 1])
        return task
