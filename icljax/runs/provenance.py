"""Where a model's weights came from."""

import datetime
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


def environment() -> dict[str, Any]:
    """The software and hardware of this process."""
    return {
        "icljax": __version__,
        "python": platform.python_version(),
        **{name: importlib.metadata.version(name) for name in _LIBRARIES},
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
