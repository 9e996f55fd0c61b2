"""Writes that a crash cannot leave half done, and names for what they hold."""

import hashlib
import json
import uuid
from pathlib import Path
from typing import Any

from icljax.core import InputError


def write_atomically(path: Path, content: str | bytes) -> None:
    """Readers of `path` see the old content or the new, never a part."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, data: Any) -> None:
    """Writes strict, indented JSON."""
    write_atomically(path, json.dumps(data, indent=2, allow_nan=False, ensure_ascii=False) + "\n")


def read_json(path: Path, fix: str, **options: Any) -> Any:
    """Reads JSON, or names the file and the `fix`."""
    try:
        return json.loads(path.read_bytes(), **options)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path} ({error}). {fix}") from None


def digest(data: Any) -> str:
    """A short hash of JSON-ready data."""
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:12]
