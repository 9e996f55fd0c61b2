"""Reading and writing one Orbax folder, and telling wrong content from any other failure."""

import contextlib
import errno
import hashlib
import json
import logging
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from icljax.core import StorageError
from icljax.runs.files import DISK_FIX, digest

_CHECKSUMS = "files.json"
_METADATA = ("_CHECKPOINT_METADATA", "state/_METADATA")
# TensorStore's words for a failed checksum, and for data that is cut short or is not there.
_WRONG_CONTENT = re.compile(r"(DATA_LOSS|OUT_OF_RANGE|NOT_FOUND): ")


class Damaged(Exception):
    """Every file could be read, and what they hold is wrong."""


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _system_error(error: BaseException) -> str | None:
    """The operating system's complaint behind an error, unless it is only of a missing file.

    TensorStore raises `ValueError` for everything, with the error number in its text.
    """
    for cause in _causes(error):
        quoted = re.search(r"(?:os_error_code='|OS error )(\d+)", str(cause))
        number = cause.errno if isinstance(cause, OSError) else quoted and int(quoted[1])
        if number and number not in (errno.ENOENT, errno.EISDIR, errno.ENOTDIR):
            return os.strerror(number)
    return None


def _one_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:80]}"


@contextlib.contextmanager
def _quiet_logging() -> Iterator[None]:
    """Holds back Orbax's log while it works, and leaves the user's logging as it was.

    Orbax logs through absl, which calls `logging.basicConfig` if the root logger has no handler.
    """
    logger, stand_in = logging.getLogger("absl"), logging.StreamHandler()
    was_disabled, logger.disabled = logger.disabled, True
    if not logging.root.handlers:
        logging.root.addHandler(stand_in)
    try:
        yield
    finally:
        logger.disabled = was_disabled
        logging.root.removeHandler(stand_in)


@contextlib.contextmanager
def _for_orbax(path: Path) -> Iterator[Path]:
    """A name for `path` that Orbax can take.

    Orbax reads a path as a pattern and TensorStore as a key, so a bracket, a colon or a backslash
    anywhere in it can make a checkpoint unreadable. Such a folder is reached through a link.
    """
    with _quiet_logging(), contextlib.ExitStack() as stack:
        if re.search(r"[^\w/ .-]|__lock", path.as_posix()):
            link = Path(stack.enter_context(tempfile.TemporaryDirectory()), "checkpoints")
            link.symlink_to(path.parent, target_is_directory=True)
            path = link / path.name
        yield path


def write(path: Path, arrays: dict[str, Any], metadata: dict[str, Any]) -> None:
    """Writes a new folder from this process alone, or raises `StorageError`."""
    try:
        with _for_orbax(path) as name:
            import orbax.checkpoint as ocp  # It takes a second to import.

            # `ocp.v1.save` would wait for every other process to save too.
            process = jax.process_index()
            alone = {
                "multiprocessing_options": ocp.options.MultiprocessingOptions(process, {process})
            }
            handler = ocp.CompositeCheckpointHandler(
                state=ocp.PyTreeCheckpointHandler(**alone),
                composite_options=ocp.CompositeOptions(**alone),
            )
            with ocp.Checkpointer(handler, **alone) as checkpointer:
                contents = ocp.args.Composite(state=ocp.args.PyTreeSave(arrays))
                checkpointer.save(name, args=contents, custom_metadata=metadata)
        files = {name: _sha256(path / name) for name in _files(path) if name not in _METADATA}
        (path / _CHECKSUMS).write_text(json.dumps({"files": files, "digest": digest(files)}))
    except (OSError, ValueError, RuntimeError) as error:
        reason = _system_error(error) or _one_line(error)
        raise StorageError(f"cannot write to {path.parent} ({reason}). {DISK_FIX}") from None


def read(path: Path) -> tuple[dict[str, Any], Any]:
    """A folder's arrays and metadata.

    It raises `Damaged` only on evidence about the folder's content, and otherwise `StorageError`.
    """
    verified = False
    try:
        verified = _verify(path)
        with _for_orbax(path) as name:
            from orbax.checkpoint import v1 as ocp

            context = ocp.Context()
            context.multiprocessing.primary_host = jax.process_index()
            context.multiprocessing.active_processes = {jax.process_index()}
            with context:
                # `ocp.metadata` would open every array again, which doubles the time.
                return ocp.load(name), _json(path / _METADATA[0]).get("custom_metadata")
    except (Damaged, MemoryError, ImportError):
        raise
    except Exception as error:  # Orbax's readers can fail in any way.
        cause = _system_error(error)
        if not (cause or verified) and any(_WRONG_CONTENT.match(str(e)) for e in _causes(error)):
            raise Damaged(_one_line(error)) from None
        raise StorageError(
            f"cannot read {path} ({cause or _one_line(error)}). Nothing was changed, so try again."
        ) from None


def _files(folder: Path) -> Iterator[str]:
    """Their paths within it. `rglob` would take a failing disk for an empty folder."""
    for entry in folder.iterdir():
        if entry.is_dir():
            yield from (f"{entry.name}/{name}" for name in _files(entry))
        else:
            yield entry.name


def _sha256(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def _json(file: Path) -> Any:
    """None if it is missing, or is not JSON."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, ValueError):
        return json.loads(file.read_bytes())
    return None


def _verify(folder: Path) -> bool:
    """Raises `Damaged` if a file is not as it was written. Says whether there was a list to check.

    It reads every byte plainly, since Orbax takes some failures of the disk for missing files.
    """
    for name in _METADATA:
        if not isinstance(_json(folder / name), dict):
            raise Damaged(f"its {name} is missing or cut short")
    found, listed = (
        {name: _sha256(folder / name) for name in _files(folder)},
        _json(folder / _CHECKSUMS),
    )
    if not isinstance(listed, dict) or listed.get("digest") != digest(listed.get("files")):
        return False  # Releases up to 0.2.0 wrote no list.
    for name, checksum in listed["files"].items():
        if found.get(name) != checksum and not name.endswith("commit_success.txt"):
            raise Damaged(f"its {name} is missing or has changed")
    return True
