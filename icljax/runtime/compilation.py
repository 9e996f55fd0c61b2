"""Keeping compiled programs from one command to the next."""

import os
import platform
from pathlib import Path

import jax

_MOST_BYTES = 2**30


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
    jax.config.update("jax_compilation_cache_max_size", _MOST_BYTES)
