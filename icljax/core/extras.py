"""Optional dependencies."""

import importlib
from typing import Any

from icljax.core.errors import InputError


def optional(module: str, extra: str) -> Any:
    """Imports a module that one of the package's extras brings."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"this needs {module} ({error}). In the icljax folder, run: pip install '.[{extra}]'"
        ) from None
