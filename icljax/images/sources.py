"""Listing a domain's images and their labels: in a folder, a zip, or a Hugging Face data set."""

import contextlib
import functools
import logging
import os
import re
import unicodedata
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from icljax.core import InputError
from icljax.core.extras import optional

HUB = "hf:"
MAX_BYTES = 2**28

# AVIF and HEIC files are listed so that the user is told if Pillow cannot read them.
_IMAGE_NAME = re.compile(rb"(?i)\.(avif|bmp|gif|heic|jfif|jpe?g|p[bgp]m|png|tiff?|webp)$")
_UTF8_NAMES = 0x800
_LABEL_TYPES = ("int", "uint", "float", "bool", "string", "large_string")
# What a missing label becomes when NumPy or pandas turns a column into text or integers.
_MISSING, _MAYBE_MISSING = ("", "nan", "<NA>"), ("None", "-1", "-1.0")
_log = logging.getLogger("icljax")


# How to read each file, by the bytes of its path. As text, two paths could look the same.
Files = dict[bytes, Callable[[], bytes]]


class Label(NamedTuple):
    """A class. Two classes may show the same `name`, so `key` tells them apart.

    Attributes:
      key: The class as its source stores it: a number, a text, or the bytes of a folder's name.
    """

    name: str
    key: Any


class Entry(NamedTuple):
    """One image file, not yet read."""

    label: Label
    name: str
    read: Callable[[], bytes]


def numbered(labels: Sequence[Label]) -> tuple[Int[np.ndarray, "M"], list[str]]:
    """The number of each row's class, and the name of each class, in order of name."""
    numbers = {label: number for number, label in enumerate(sorted(set(labels)))}
    return np.array([numbers[label] for label in labels], int), [label.name for label in numbers]


def as_text(value: object) -> str:
    """A label or a class name as it is shown."""
    return value.decode("utf-8", "backslashreplace") if isinstance(value, bytes) else str(value)


def labelled_rows(source: str, values: Sequence[Any]) -> list[int]:
    """The rows whose label is not None, NaN or blank. It refuses a label that may be a slip."""

    def is_missing(value: Any) -> bool:
        return value is None or value != value or as_text(value).strip() in _MISSING

    missing = [row for row, value in enumerate(values) if is_missing(value)]
    rows = sorted(set(range(len(values))).difference(missing))
    if missing and not rows:
        raise InputError(f"no row of {source} has a label. Use labelled data, or another split.")
    if missing:
        _log.warning(
            "%s: left out %d with no label, such as row %d", source, len(missing), missing[0]
        )
    spellings: dict[str, str] = {}
    for name in (names := dict.fromkeys(as_text(values[row]) for row in rows)):
        plain = unicodedata.normalize("NFC", " ".join(name.split()))
        if (twin := spellings.setdefault(plain, name)) != name:
            raise InputError(f"{source} has the labels {twin!a} and {name!a}. Spell them alike.")
        is_sign = name.startswith("-") and {*names} == {name, name[1:]}
        if name in _MAYBE_MISSING and not is_sign:
            raise InputError(
                f"in {source}, the label {name!r} may be a class or a missing label. Rename it, or "
                "drop those rows."
            )
    return rows


def is_stray(name: str) -> bool:
    """Whether a file or folder is one that an operating system leaves behind."""
    return name.startswith(".") or name == "__MACOSX"


def readable(name: bytes) -> str:
    """A file name as text. macOS stores accents apart from their letters, and others do not."""
    return unicodedata.normalize("NFC", name.decode("utf-8", "backslashreplace"))


@contextlib.contextmanager
def open_images(source: str) -> Iterator[list[Entry]]:
    """The images of a source, by class and then by name. They can be read while it is open."""
    with contextlib.ExitStack() as stack:
        if source.startswith(HUB):
            entries = _hub_entries(source)
        elif Path(source).is_dir():
            entries = _by_folder(source, _folder_files(source))
        else:
            entries = _by_folder(source, _zip_files(stack.enter_context(_open_zip(source))))
        if not entries:
            raise InputError(
                f"{source} holds no images in class folders. Lay it out as class/image."
            )
        yield entries


def _require_within_limit(name: str, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{name} is over the limit of {MAX_BYTES >> 20} MiB. Shrink or remove it.")


def _folder_files(folder: str) -> Files:
    def refuse(error: OSError) -> None:
        raise InputError(f"cannot list {error.filename} ({error.strerror}). Mend or remove it.")

    def read(path: str) -> bytes:
        _require_within_limit(path, os.path.getsize(path))
        return Path(path).read_bytes()

    paths = []
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        here = Path(parent).resolve()  # A link back up would repeat the images.
        folders[:] = [name for name in folders if not here.is_relative_to((here / name).resolve())]
        paths += [os.path.join(parent, name) for name in names]
    return {
        os.fsencode(Path(path).relative_to(folder).as_posix()): functools.partial(read, path)
        for path in paths
    }


def _open_zip(source: str) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(source)
    except (OSError, zipfile.BadZipFile) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(
            f"cannot open {source} ({cause}). Pass a folder or zip of class/image files, an .npz, "
            f"or {HUB}NAME."
        ) from None


def _zip_files(archive: zipfile.ZipFile) -> Files:
    def name(info: zipfile.ZipInfo) -> bytes:
        path = info.orig_filename.replace("\\", "/")  # As some Windows tools write them.
        return path.encode("utf-8" if info.flag_bits & _UTF8_NAMES else "cp437")

    def read(info: zipfile.ZipInfo) -> bytes:
        where = f"{archive.filename}/{readable(name(info))}"
        if info.flag_bits & 1:
            raise InputError(f"{where} has a password. Zip it again without one.")
        _require_within_limit(where, info.file_size)
        return archive.read(info)

    return {name(i): functools.partial(read, i) for i in archive.infolist() if not i.is_dir()}


def _by_folder(source: str, files: Files) -> list[Entry]:
    """The images among some files. An image's class is its first folder that not all share."""
    paths = {name: [p for p in name.split(b"/") if p not in (b"", b".")] for name in files}
    paths = {
        name: parts
        for name, parts in paths.items()
        if _IMAGE_NAME.search(name) and not any(is_stray(readable(part)) for part in parts)
    }
    depth = 0
    while True:
        inside = [parts for parts in paths.values() if len(parts) > depth + 1]
        if len({p[depth] for p in inside}) != 1 or all(len(p) == depth + 2 for p in inside):
            break
        depth += 1
    if loose := [name for name, parts in paths.items() if len(parts) <= depth + 1 and inside]:
        example = readable(loose[0])
        _log.warning("%s: left out %d in no class folder, such as %s", source, len(loose), example)
    if deep := [parts for parts in inside if len(parts) > depth + 2]:
        example, label = readable(b"/".join(deep[0])), readable(deep[0][depth])
        _log.warning("%s: files like %s count as class %r", source, example, label)
    folders = {name: parts[depth] for name, parts in paths.items() if len(parts) > depth + 1}
    entries = [
        Entry(Label(readable(folder), folder), f"{source}/{readable(name)}", files[name])
        for name, folder in sorted(folders.items())
    ]
    return sorted(entries, key=lambda entry: entry[:2])


def _hub_entries(source: str) -> list[Entry]:
    """`hf:NAME` or `hf:NAME:SPLIT`; by default, the first split."""
    datasets = optional("datasets", "images")
    name, _, split = source.removeprefix(HUB).partition(":")
    try:
        data = datasets.load_dataset(name, split=split or None)
    except Exception as error:  # The library lets its network and parsing errors through.
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"cannot load {source} ({cause}). Check its name, its files and the network."
        ) from None
    data = data if split else next(iter(data.values()))
    image = next((k for k, kind in data.features.items() if isinstance(kind, datasets.Image)), None)
    if image is None:
        raise InputError(f"{source} has no Image column. Use a set of labelled images.")
    files = data.select_columns([image]).cast_column(image, datasets.Image(decode=False))

    def read(row: int) -> bytes:
        file = files[row][image] or {"path": ""}
        if file.get("bytes") or "://" not in file["path"]:
            return file.get("bytes") or Path(file["path"]).read_bytes()
        with optional("fsspec", "images").open(file["path"], expand=False) as inside:
            return inside.read()  # Such as zip://cat/1.png::train.zip

    column = _label_column(source, data.features)
    values, names = list(data[column]), getattr(data.features[column], "names", None)
    if names is not None:  # A ClassLabel marks a missing label with -1.
        values = [number if number in range(len(names)) else None for number in values]
    entries = [
        Entry(
            Label(names[values[row]] if names else str(values[row]), values[row]),
            f"{source} row {row}",
            functools.partial(read, row),
        )
        for row in labelled_rows(source, values)
    ]
    return sorted(entries, key=lambda entry: entry.label)


def _label_column(source: str, columns: dict[str, Any]) -> str:
    """`label` or `fine_label`; or else the first ClassLabel, or the one column that could serve."""
    datasets = optional("datasets", "images")
    classes = [key for key, kind in columns.items() if isinstance(kind, datasets.ClassLabel)]
    plain = [
        key
        for key, kind in columns.items()
        if isinstance(kind, datasets.Value) and kind.dtype.startswith(_LABEL_TYPES)
    ]
    if named := [key for key in ("label", "fine_label") if key in classes + plain]:
        return named[0]
    usual = [
        key for key in plain if key.lower() in ("label", "labels", "class", "category", "target")
    ]
    found = classes or usual or (plain if len(plain) == 1 else [])
    if not found:
        raise InputError(
            f"{source} has no clear label column among {', '.join(columns)}. Give it one of "
            "integers or text, named 'label'."
        )
    _log.warning("%s: the classes are those of the column %r", source, found[0])
    return found[0]
