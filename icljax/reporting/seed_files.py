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
from icljax.core.version import __version__
from icljax.evaluation import Scores, Series
from icljax.evaluation.scores import Table
from icljax.reporting.tables import reading
from icljax.runs.files import write_atomically

PATTERN = "seed*.npz"
_FIX = "Copy it again, or delete it to score that seed afresh."


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def write_seeds(scores: Scores, setting: Any, folder: Path) -> None:
    """Writes each seed's file into a report's folder."""
    labels = [(*label, list(s.sizes), s.unit) for label, s in scores.series.items()]
    for i, seed in enumerate(scores.seeds):
        tables = {
            name: ([row for row in rows if row.get("seed", seed) == seed], caption)
            for name, (rows, caption) in scores.tables.items()
        }
        index = {"version": __version__, "seed": seed, "setting": setting, "series": labels}
        text = json.dumps(index | {"tables": tables, "notes": scores.notes}, default=_plain)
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
        if any(Path(name).name != name for name in tables):
            raise ValueError("a table's name is a path")
        return Scores(series, (index["seed"],), tables, index["notes"])


def _alike(scores: Scores) -> dict[str, Any]:
    """What seeds must have in common to be joined, by the words for a difference in it."""
    models, recipes = (scores.tables.get(name, Table([])).rows for name in ("models", "recipes"))
    shapes = {label: (s.values.shape[1:], tuple(s.sizes)) for label, s in scores.series.items()}
    return {
        "were scored in other ways, as by a run of one seed and a run of several": shapes,
        "trained other models, as when two searches choose two rates": {
            row["model"]: Path(row["folder"]).parent for row in models
        },
        "adapted by the recipes of two searches": [row for row in recipes if "seed" not in row],
    }


def joined(parts: Sequence[Scores]) -> Scores:
    """Other seeds of one study as one.

    Notes, and rows that belong to no seed, are those of the part with the first seed.
    """
    first, *others = parts = sorted(parts, key=lambda part: part.seeds)
    tables = {name: Table(list(rows), caption) for name, (rows, caption) in first.tables.items()}
    wanted = _alike(first)
    for part in others:
        for difference, value in _alike(part).items():
            if value != wanted[difference]:
                seeds = f"seeds {first.seeds[0]} and {part.seeds[0]}"
                raise InputError(f"scores: {seeds} {difference}. Run one of them again.")
        for name in tables.keys() & part.tables.keys():
            tables[name].rows.extend(row for row in part.tables[name].rows if "seed" in row)
    series = {
        label: series._replace(values=np.concatenate([p.series[label].values for p in parts]))
        for label, series in first.series.items()
    }
    return Scores(series, tuple(s for part in parts for s in part.seeds), tables, first.notes)
