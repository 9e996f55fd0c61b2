"""Slow evaluations, kept beside the model that they score."""

import contextlib
import io
import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np

from icljax.core.version import __version__
from icljax.runs.files import digest, write_atomically
from icljax.runs.trained import Trained


def remembered(model: Trained, settings: Any, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """The result of `compute`, which a rerun reads back if it is whole.

    `settings` is JSON-ready, and holds all that the result depends on apart from the weights.
    """
    path = model.folder / "scores" / f"{digest([__version__, model.checksum, settings])}.npz"
    unreadable = (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile)
    with contextlib.suppress(*unreadable), np.load(path) as stored:
        return stored["scores"]
    scores, buffer = compute(), io.BytesIO()
    np.savez(buffer, scores=scores)
    path.parent.mkdir(exist_ok=True)
    write_atomically(path, buffer.getvalue())
    return scores
