"""Reading and writing one Orbax folder, and telling a failing disk from wrong content."""

import contextlib
import errno
import functools
import logging
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import jax

from icljax.core import StorageError
from icljax.runs.files import DISK_FIX

_COMPARE_PATHS = (
    "orbax.checkpoint.experimental.v1._src.saving.execution._check_directory_consistency"
)


class Damaged(Exception):
    """Every file could be read, and what they hold is wrong."""


def _system_error(error: BaseException | None) -> str | None:
    """The operating system's complaint behind an error, unless it is only of a missing file.

    TensorStore raises `ValueError` for everything, with the error number in its text.
    """
    while error is not None:
        quoted = re.search(r"(?:os_error_code='|OS error )(\d+)", str(error))
        number = error.errno if isinstance(error, OSError) else quoted and int(quoted[1])
        if number and number not in (errno.ENOENT, errno.EISDIR, errno.ENOTDIR):
            return os.strerror(number)
        if isinstance(error, TimeoutError | ConnectionError):  # These may come with no number.
            return type(error).__name__
        error = error.__cause__ or error.__context__
    return None


def _is_aftermath(error: BaseException | None) -> bool:
    """Whether an error is from a read or write that was in flight when Orbax gave up."""
    return str(error) == "Event loop is closed" or "tensorstore" in str(error).lower()


def _report_others(report: Callable[[Any], object], event: Any) -> None:
    if not _is_aftermath(event.exc_value):
        report(event)


def _log_others(record: logging.LogRecord) -> bool:
    return not (record.exc_info and _is_aftermath(record.exc_info[1]))


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """When Orbax fails, each of its threads and unfinished operations logs a traceback.

    The filters stay in place, since those operations can end at any later time.
    """
    if getattr(sys.unraisablehook, "func", None) is not _report_others:
        sys.unraisablehook = functools.partial(_report_others, sys.unraisablehook)
    for name in ("asyncio", "concurrent.futures"):
        logging.getLogger(name).addFilter(_log_others)
    logger = logging.getLogger("absl")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


@contextlib.contextmanager
def _orbax(path: Path) -> Iterator[tuple[Any, Path]]:
    """Orbax for this process alone, and a name for `path` that it can take.

    Orbax reads a path as a pattern and TensorStore as a key, so a bracket, a colon or a backslash
    anywhere in it can make a checkpoint unreadable. Such a folder is reached through a link.
    """
    from orbax.checkpoint import v1 as ocp  # It takes a second to import.

    context = ocp.Context()
    context.multiprocessing.primary_host = jax.process_index()
    context.multiprocessing.active_processes = {jax.process_index()}
    with context, _quietly(), contextlib.ExitStack() as stack:
        if jax.process_count() > 1:
            # Saving compares its path with every process, active or not, and would wait for ever.
            stack.enter_context(mock.patch(_COMPARE_PATHS))
        if re.search(r"[^\w/ .-]|__lock", path.as_posix()):
            link = Path(stack.enter_context(tempfile.TemporaryDirectory()), "checkpoints")
            link.symlink_to(path.parent, target_is_directory=True)
            path = link / path.name
        yield ocp, path


def write(path: Path, arrays: dict[str, Any], metadata: dict[str, Any]) -> None:
    """Writes a new folder, or raises `StorageError`."""
    try:
        with _orbax(path) as (ocp, name):
            ocp.save(name, arrays, custom_metadata=metadata)
    except (OSError, ValueError, RuntimeError) as error:
        reason = _system_error(error) or " ".join(str(error).split())[:80]
        raise StorageError(f"cannot write to {path.parent} ({reason}). {DISK_FIX}") from None


def read(path: Path) -> tuple[dict[str, Any], Any]:
    """A folder's arrays and metadata. Raises `Damaged`, or `StorageError` if the disk fails."""
    try:
        with _orbax(path) as (ocp, name):
            return ocp.load(name), ocp.metadata(name).custom_metadata
    except (MemoryError, ImportError):
        raise
    except Exception as error:  # Damage surfaces as almost any error of Orbax's readers.
        reason, cause = " ".join(str(error).split())[:80], _system_error(error)
    if cause := cause or _unreadable(path):
        raise StorageError(f"cannot read {path} ({cause}). Nothing was changed, so try again.")
    raise Damaged(reason)


def _unreadable(folder: Path) -> str | None:
    """Reads every byte plainly, since Orbax takes some failures of the disk for missing files."""
    try:
        for entry in folder.iterdir():
            if not entry.is_dir():
                entry.read_bytes()
            elif cause := _unreadable(entry):
                return cause
    except OSError as error:
        return _system_error(error)
    return None
