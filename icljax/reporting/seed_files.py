"""A study's scores on disk, as one file for each seed, so that seeds can be joined later.

`scores/seedK.npz` has an array for each series, and JSON under "index" that labels them. The index
also has the seed's rows of the study's tables, and the setting that was scored.
"""

import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from icljax.core import InputError
from icljax.evaluation import Scores, Series
from icljax.evaluation.scores import Table
from icljax.reporting.damage import reading
from icljax.runs.files import write_atomically, writing

PATTERN = "scores/seed*.npz"
_FIX = "Copy it again, or delete it to score that seed afresh."


def write_seeds(scores: Scores, setting: Any, folder: Path) -> None:
    """Writes each seed's file into a report's folder."""
    with writing(folder):
        (folder / "scores").mkdir(exist_ok=True)
    labels = [(*label, list(s.sizes), s.unit) for label, s in scores.series.items()]
    for i, seed in enumerate(scores.seeds):
        tables = {
            name: ([row for row in rows if row.get("seed", seed) == seed], caption)
            for name, (rows, caption) in scores.tables.items()
        }
        index = {"seed": seed, "setting": setting, "series": labels, "tables": tables}
        text = json.dumps(index | {"notes": scores.notes}, default=lambda number: number.item())
        file, arrays = io.BytesIO(), [series.values[i] for series in scores.series.values()]
        np.savez_compressed(file, *arrays, index=np.frombuffer(text.encode(), np.uint8))
        write_atomically(folder / "scores" / f"seed{seed}.npz", file.getvalue())


def read_setting(path: Path) -> tuple[dict[str, Any], int]:
    """What a file scored, and for which seed."""
    with reading(path, _FIX), path.open("rb") as file:
        index = json.loads(np.load(file)["index"].tobytes())
        return dict(index["setting"]), int(index["seed"])


def read_seed(path: Path) -> Scores:
    """One seed's scores."""
    with reading(path, _FIX), path.open("rb") as file:
        arrays = np.load(file)
        index = json.loads(arrays["index"].tobytes())
        series = {
            (predictor, condition, metric): Series(arrays[f"arr_{i}"][None], tuple(sizes), unit)
            for i, (predictor, condition, metric, sizes, unit) in enumerate(index["series"])
        }
        tables = {name: Table(*table) for name, table in index["tables"].items()}
        return Scores(series, (index["seed"],), tables, index["notes"])


def joined(parts: Sequence[Scores]) -> Scores:
    """Other seeds of one study as one, with the series that all of them have.

    Notes, and rows that belong to no seed, are those of the part with the first seed.
    """
    first, *others = parts = sorted(parts, key=lambda part: part.seeds)
    series = {
        label: series._replace(values=np.concatenate([p.series[label].values for p in parts]))
        for label, series in first.series.items()
        if all(label in part.series for part in others)
    }
    tables = {name: Table(list(rows), caption) for name, (rows, caption) in first.tables.items()}
    for part in others:
        for name in tables.keys() & part.tables.keys():
            tables[name].rows.extend(row for row in part.tables[name].rows if "seed" in row)
    folders: dict[str, Path] = {}
    for row in tables["models"].rows if "models" in tables else ():
        if folders.setdefault(row["model"], folder := Path(row["folder"]).parent) != folder:
            raise InputError(
                f"seeds {first.seeds[0]} and {row['seed']} trained {row['model']} differently, as "
                "when two searches choose two rates. Copy the folder rates/ of the first workdir "
                "into the second, and run there again."
            )
    return Scores(series, tuple(s for part in parts for s in part.seeds), tables, first.notes)
