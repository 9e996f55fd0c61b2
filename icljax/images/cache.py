"""Features on disk, by a hash of each image's bytes and the settings."""

import contextlib
import re
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from jaxtyping import Float

from icljax.core import InputError

_FAINT = b" faint"  # A row under an image's key and this suffix marks the image.


class Cache:
    """One SQLite table. Each `put` is a transaction, so a killed run keeps its finished batches."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        connection.execute("CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, value BLOB)")

    def get(self, key: bytes) -> Float[np.ndarray, "F"] | None:
        """An image's features, if they are there."""
        row = self._connection.execute("SELECT value FROM features WHERE key = ?", [key]).fetchone()
        return row and np.frombuffer(row[0], "<f4")

    def is_faint(self, key: bytes) -> bool:
        """Whether an image had almost no contrast, so that later runs can name it too."""
        return self.get(key + _FAINT) is not None

    def put(
        self, items: Iterable[tuple[bytes, Float[np.ndarray, "F"]]], faint: Iterable[bytes] = ()
    ) -> None:
        """Stores features by key, and marks the keys in `faint`."""
        rows = [(key, values.astype("<f4").tobytes()) for key, values in items]
        rows += [(key + _FAINT, b"") for key in faint]
        with self._connection:
            self._connection.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", rows)


@contextlib.contextmanager
def open_cache(folder: Path | None, *, create: bool = True) -> Iterator[Cache]:
    """The cache in `folder`. With none, or one that may not be created, a temporary one."""
    if folder and re.match(r"[A-Za-z][\w+.-]+:/", f"{folder}/"):
        raise InputError(f"the cache {folder} is a URL. Mount it, or pass a local folder.")
    path = folder and folder.expanduser() / "features.sqlite"
    kept = path if path and (create or path.exists()) else None
    try:
        if kept:
            kept.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot write to {folder} ({error.strerror}). Use another folder."
        ) from None
    try:
        with contextlib.closing(sqlite3.connect(kept or "", timeout=600)) as connection:
            yield Cache(connection)
    except sqlite3.Error as error:
        raise InputError(
            f"cannot use the cache {path} ({error}). Check the disk, or delete it."
        ) from None
