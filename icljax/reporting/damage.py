"""The one-line error for a report's file that is missing or damaged."""

import contextlib
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from icljax.core import InputError

_UNREADABLE = (OSError, EOFError, zipfile.BadZipFile, zlib.error)


@contextlib.contextmanager
def reading(path: Path | str, fix: str = "Run the experiment again.") -> Iterator[None]:
    """Names `path` if the block cannot open it, or finds that its content has the wrong form."""
    try:
        yield
    except InputError:
        raise
    except (*_UNREADABLE, ValueError, LookupError, TypeError, AttributeError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"cannot read {path} ({' '.join(problem.split())}). {fix}") from error
