"""Keeping compiled programs from one command to the next."""

import contextlib
import os
import platform
import re
import warnings
from pathlib import Path
from typing import Any

import jax

_MAX_BYTES = 2**30
_FAULT = r"Error (reading|writing) persistent compilation cache entry for '([\w.-]+)'"


def keep_compiled() -> None:
    """Turns on JAX's persistent cache, unless the user has set it up or cannot write to it.

    The cache holds machine code. So it is never in a workdir, which people pass around, and hosts
    that share a home folder each have their own.
    """
    if jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        return
    folder = Path(os.path.expanduser("~/.cache/icljax/compiled"), platform.node())
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_compilation_cache_max_size", _MAX_BYTES)
    _heal_on_warnings(folder)


def _heal_on_warnings(folder: Path) -> None:
    """JAX only warns of an entry that a kill or a full disk has torn, and never replaces it.

    This deletes the entry as JAX warns, so that the compilation which follows stores a whole one.
    """
    show = warnings.showwarning

    def heal(message: Warning | str, *details: Any, **options: Any) -> None:
        if not (fault := re.match(_FAULT, str(message))):
            return show(message, *details, **options)
        for entry in folder.glob("*-cache"):
            # An entry without its access time makes every later write fail.
            timed = entry.with_name(entry.name.removesuffix("-cache") + "-atime").exists()
            if entry.name.startswith(f"{fault[2]}-") or not timed:
                with contextlib.suppress(OSError):
                    entry.unlink()

    warnings.filterwarnings("always", _FAULT)
    warnings.showwarning = heal  # type: ignore[assignment]
