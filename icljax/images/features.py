"""Embedding a domain's images."""

import functools
import hashlib
import itertools
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, NamedTuple, TypeVar

import numpy as np
from jaxtyping import Float, Int
from tqdm.auto import tqdm

from icljax.core import FieldError, IcljaxError, InputError, Node, Range
from icljax.core.shapes import Params
from icljax.images import resnet
from icljax.images.cache import Cache
from icljax.images.duplicates import duplicate_groups
from icljax.images.pixels import is_faint, open_image, square
from icljax.images.sources import Entry, as_text, labelled_rows, numbered

Item = TypeVar("Item")

_BATCH = 16
# GTSRB's files are video frames, named SIGN_FRAME.
_GTSRB_FRAME = r"(?i)(?:traffic.?sign|gtsrb).*/(\d+)_\d+\.\w+$"
_RECIPE = 2  # Raise it when the same image and settings would give other features.
_log = logging.getLogger("icljax")


class Features(NamedTuple):
    """One domain's images as rows of features.

    Attributes:
      labels: Each image's class, as an index into `class_names`.
      skipped: The names of the images that could not be read.
      groups: A number for each image, which near-duplicates share. None if there are none.
    """

    features: Float[np.ndarray, "M F"]
    labels: Int[np.ndarray, "M"]
    class_names: list[str]
    skipped: tuple[str, ...] = ()
    groups: Int[np.ndarray, "M"] | None = None


def _renumbered(groups: Iterable[object]) -> Int[np.ndarray, "M"]:
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(group, len(numbers)) for group in groups], int)


def grouped(domain: Features, known: Sequence[object]) -> Features:
    """`domain` with its `groups`: the `known` ones, joined wherever the features show more."""
    within_class = _renumbered(zip(domain.labels, known, strict=True))
    groups = _renumbered(duplicate_groups(domain.features, domain.labels, within_class))
    return domain._replace(groups=groups if len({*groups}) < len(groups) else None)


class Survey(NamedTuple):
    """A source's images with their cache keys, before any is embedded."""

    source: str
    images: list[tuple[Entry, bytes]]
    skipped: list[str]


def _evenly(items: Sequence[Item], limit: int | None) -> list[Item]:
    """At most `limit` of the items, evenly spaced."""
    count = min(len(items), limit or len(items))
    return [items[i * len(items) // count] for i in range(count)]


def _skip(entry: Entry, error: Exception, skipped: list[str]) -> None:
    """Notes an unreadable image, whatever its decoder raised. One over a limit stops the run."""
    if isinstance(error, IcljaxError | MemoryError):
        raise error
    _log.warning("Skipping %s: %s", entry.name, error)
    skipped.append(entry.name)


class Embedder(Node):
    """ResNet-18 features of images.

    Attributes:
      size: The side of the square that the network sees, in pixels.
      weights: A repository on the Hugging Face hub, or a local safetensors file.
      images_a_class: Takes at most this many of each class.
      groups: A regular expression. Images of a class are near-duplicates, such as frames of one
        video, if it finds the same text in their paths. Only its first bracket counts, if any.
        By default it finds GTSRB's frames. Images that look almost alike are grouped in any case.
    """

    size: Annotated[int, Range(32, 1024)] = 224
    weights: str = resnet.WEIGHTS
    images_a_class: Annotated[int, Range(1, 2**20)] | None = None
    groups: str = ""

    def check(self) -> None:
        try:
            re.compile(self.groups)
        except re.error as error:
            raise FieldError("groups", f"is not a regular expression ({error}). Mend it.") from None

    @functools.cached_property
    def _settings(self) -> bytes:
        return repr((_RECIPE, self.size, resnet.identity(self.weights))).encode()

    @functools.cached_property
    def _params(self) -> Params:
        return resnet.load_weights(self.weights)

    def check_weights(self) -> None:
        """Refuses weights that cannot be reached or read."""
        _ = self._params

    def survey(self, source: str, entries: list[Entry], cache: Cache) -> Survey:
        """Hashes each image, and checks the header of any that is not in the cache."""
        classes = itertools.groupby(entries, lambda entry: entry.label)
        taken = [e for _, members in classes for e in _evenly([*members], self.images_a_class)]
        found, settings = Survey(source, [], []), self._settings
        for entry in tqdm(taken, f"reading {source}", unit="image", delay=3, mininterval=1):
            try:
                data = entry.read()
                key = hashlib.sha256(settings + data).digest()
                if cache.get(key) is None:
                    open_image(entry.name, data)
                found.images.append((entry, key))
            except Exception as error:
                _skip(entry, error, found.skipped)
        return found

    def _decoded(self, survey: Survey, cache: Cache) -> Iterator[tuple[bytes, np.ndarray]]:
        """The key and the pixels of each image that the cache lacks."""
        if not (missing := [image for image in survey.images if cache.get(image[1]) is None]):
            return
        self.check_weights()  # Bad weights are refused before the progress bar starts.
        for entry, key in tqdm(missing, Path(survey.source).name, unit="image", mininterval=1):
            try:
                pixels = square(open_image(entry.name, entry.read()), self.size)
            except Exception as error:
                _skip(entry, error, survey.skipped)
            else:
                yield key, pixels

    def features(self, survey: Survey, cache: Cache, dry_run: bool = False) -> Features:
        """Embeds what the cache lacks, one batch in memory at a time.

        A dry run embeds nothing, and gives each such image a row made of its file's hash.
        """
        decoded = self._decoded(survey, cache)
        while not dry_run and (batch := list(itertools.islice(decoded, _BATCH))):
            keys, pixels = zip(*batch, strict=True)
            padded = np.resize(np.stack(pixels), (_BATCH, self.size, self.size, 3))
            rows = np.asarray(resnet.forward(self._params, padded))
            faint = [key for key, image in batch if is_faint(image)]
            cache.put(zip(keys, rows, strict=False), faint)
        features, kept = np.empty((len(survey.images), resnet.FEATURES), np.float32), list[Entry]()
        for entry, key in survey.images:
            if (row := cache.get(key)) is None and dry_run:
                row = np.resize(np.frombuffer(key, np.uint8), resnet.FEATURES)
            if row is not None:
                features[len(kept)] = row
                kept.append(entry)
        if not kept:
            raise InputError(f"none of the images in {survey.source} can be read. Replace them.")
        if names := [entry.name for entry, key in survey.images if cache.is_faint(key)]:
            _log.warning(
                f"{survey.source}: almost no contrast in {len(names)}, such as "
                f"{', '.join(names[:3])}. If they should show something, save them with values "
                "from 0 to 255 and no transparency."
            )
        labels = numbered([entry.label for entry in kept])
        domain = Features(features[: len(kept)], *labels, tuple(survey.skipped))
        matches = [re.search(self.groups or _GTSRB_FRAME, entry.name) for entry in kept]
        return grouped(domain, [m[min(1, m.re.groups)] if m else i for i, m in enumerate(matches)])


def read_features(path: str, images_a_class: int | None = None) -> Features:
    """An `.npz` of `features[M, F]` and `labels[M]`, with any `class_names` and `groups[M]`."""
    fix = "Save it with numpy.savez(path, features=[M, F] numbers, labels=[M] numbers or text)."
    try:
        with np.load(path) as file, np.errstate(over="ignore"):
            features, labels = file["features"].astype("f", casting="same_kind"), file["labels"]
            class_names, groups = file.get("class_names"), file.get("groups")
    except Exception as error:  # A damaged archive can fail in any way.
        hint = " Drop any rows whose label is None." * ("Object arrays" in str(error))
        cause = " ".join(str(error).split())
        raise InputError(f"cannot read {path} ({cause}). {fix}{hint}") from None
    if features.ndim != 2 or labels.shape != features.shape[:1] or not features.size:
        raise InputError(f"{path} has shapes {features.shape} and {labels.shape}. {fix}")
    groups = np.arange(len(labels)) if groups is None else groups
    if groups.shape != labels.shape:
        raise InputError(f"{path} has groups of shape {groups.shape}. Give each label one group.")
    if labels.dtype.kind not in "iuf":
        class_names = None  # Text labels are their own names.
    elif class_names is not None and (labels < 0).any():
        raise InputError(
            f"in {path} a label is negative, so it has no class name. Drop those rows."
        )
    rows = labelled_rows(path, labels.tolist())
    features, (names, numbers) = features[rows], np.unique(labels[rows], return_inverse=True)
    groups = groups[rows]
    if class_names is not None:
        if class_names.ndim != 1 or not np.isin(names, np.arange(len(class_names))).all():
            raise InputError(
                f"{path} has labels up to {names[-1]}, and class_names of shape "
                f"{class_names.shape}. Number the classes from 0, and give each one name."
            )
        names = class_names[names.astype(int)]
    if not np.isfinite(features).all():
        raise InputError(f"{path} has features that are NaN or infinite. Drop those rows.")
    if images_a_class:
        members = (np.flatnonzero(numbers == i).tolist() for i in range(len(names)))
        rows = sorted(row for member in members for row in _evenly(member, images_a_class))
        features, numbers, groups = features[rows], numbers[rows], groups[rows]
    return grouped(Features(features, numbers, [as_text(name) for name in names]), groups.tolist())
