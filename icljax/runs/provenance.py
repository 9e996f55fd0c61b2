"""Where a model's weights came from."""

import datetime
import functools
import importlib.metadata
import platform
import sys
from pathlib import Path
from typing import Any

import jax

from icljax.core import InputError
from icljax.core.version import __version__
from icljax.runs.files import read_json, write_json

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


@functools.cache
def library_versions() -> dict[str, str]:
    """Of icljax and the libraries that it computes with."""
    return {"icljax": __version__} | {n: importlib.metadata.version(n) for n in _LIBRARIES}


def environment() -> dict[str, Any]:
    """The software and hardware of this process."""
    return {
        **library_versions(),
        "python": platform.python_version(),
        "platform": platform.platform(),
        "device": jax.devices()[0].device_kind,
        "devices": jax.device_count(),
        "processes": jax.process_count(),
    }


def record_start(folder: Path, step: int) -> None:
    """Adds an entry to `provenance.json`, which lists each time that training began or resumed."""
    path = folder / "provenance.json"
    entries = read_json(path, "Delete it and run again.") if path.exists() else []
    if not isinstance(entries, list):
        raise InputError(f"{path} is not a list. Delete it and run again.")
    now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    entry = {"time": now, "from_step": step, "command": sys.argv[1:], **environment()}
    write_json(path, [*entries, entry])
