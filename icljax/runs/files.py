"""Writes that a crash cannot leave half done, and names for what they hold."""

import contextlib
import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from icljax.core import InputError, StorageError

DISK_FIX = "Free some space or check the disk, then run the same command."
_WRONG_PATH = (FileNotFoundError, IsADirectoryError, NotADirectoryError)
_MOUNTS = {
    "gs": "Cloud Storage FUSE, on a bucket with a hierarchical namespace",
    "s3": "a driver that renames folders, such as s3fs or rclone",
}


def local_folder(path: str | os.PathLike[str], what: str) -> Path:
    """A folder that the user named. `pathlib` would take a URL for a local folder called `gs:`."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"{what} must be a path, not {path!r:.60}.")
    if scheme := re.match(r"([A-Za-z][\w+.-]+):/", os.fspath(path)):
        tool = _MOUNTS.get(scheme[1].lower(), "NFS or a FUSE driver")
        raise InputError(
            f"{what} {os.fspath(path)} is a URL, and saving needs a file system that can rename "
            f"folders. Mount it with {tool}, and pass the mounted folder."
        )
    return Path(os.path.expanduser(path))


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a failure of the disk into a `StorageError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise StorageError(f"cannot write {path} ({error.strerror}). {DISK_FIX}") from None


def write_atomically(path: Path, content: str | bytes) -> None:
    """Readers of `path` see the old content or the new, never a part. It makes a missing folder."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    if isinstance(content, str):
        content = content.encode(errors="backslashreplace")
    try:
        with writing(path):
            path.parent.mkdir(exist_ok=True)
            draft.write_bytes(content)
            draft.replace(path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def write_json(path: Path, data: Any) -> None:
    """Writes strict, indented JSON."""
    write_atomically(path, json.dumps(data, indent=2, allow_nan=False, ensure_ascii=False) + "\n")


def read_json(path: Path, fix: str, **options: Any) -> Any:
    """Reads JSON, or names the file and the `fix`."""
    try:
        return json.loads(path.read_bytes(), **options)
    except (OSError, ValueError, RecursionError) as error:
        if isinstance(error, OSError) and not isinstance(error, _WRONG_PATH):
            raise StorageError(f"cannot read {path} ({error.strerror}). Try again.") from None
        raise InputError(f"cannot read {path} ({error}). {fix}") from None


def digest(data: Any) -> str:
    """A short hash of JSON-ready data."""
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:12]
