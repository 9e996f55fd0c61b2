"""Slow evaluations, kept beside the model that they score."""

import contextlib
import io
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from icljax.core.version import __version__
from icljax.runs.files import digest, write_atomically
from icljax.runs.trained import Trained
from icljax.runtime.hosts import from_leader
from icljax.runtime.numerics import unusual_settings


def cached_scores(model: Trained, settings: Any, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """The result of `compute`, which a rerun reads back if it is whole.

    `settings` is JSON-ready, and holds all that the result depends on apart from the weights. For
    a user's code, that includes its `scoring_identity`.
    """
    key = [__version__, unusual_settings(), model.checksum, settings]
    path = model.folder / "scores" / f"{digest(key)}.npz"
    scores = from_leader(lambda: _read(path))
    if scores is None:
        scores = compute()
        np.savez(buffer := io.BytesIO(), scores=scores)
        from_leader(lambda: write_atomically(path, buffer.getvalue()))
    return scores


def _read(path: Path) -> np.ndarray | None:
    unreadable = (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile)
    with contextlib.suppress(*unreadable), path.open("rb") as file:
        return np.load(file)["scores"]
    return None
