"""Classifying a new image from a folder of labelled examples."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from icljax.core import InputError
from icljax.images.cache import open_cache
from icljax.images.domains import embed
from icljax.images.features import Embedder, Features
from icljax.images.resnet import WEIGHTS
from icljax.images.sources import Entry, Label

File = str | os.PathLike[str]


def _ridge_scores(
    examples: Features, queries: Float[np.ndarray, "Q F"]
) -> Float[np.ndarray, "Q C"]:
    """Ridge regression on centred features of unit length, in which all classes weigh the same."""
    y = np.eye(len(examples.class_names))[examples.labels]
    weights = 1 / (y @ y.sum(axis=0))[:, None]
    centre = (weights * examples.features).sum(axis=0) / weights.sum()
    x, queries = (
        (rows - centre) / (np.linalg.norm(rows - centre, axis=1, keepdims=True) + 1e-30)
        for rows in (examples.features, queries)
    )
    weighed = (x * weights / weights.mean()).T
    return queries @ np.linalg.solve(weighed @ x + np.eye(x.shape[1]), weighed @ y)


def classify(
    images: File | Sequence[File],
    examples: File,
    *,
    size: int = 224,
    weights: File = WEIGHTS,
    cache: File | None = "~/.cache/icljax",
) -> Any:
    """The name of an image's class, or a list of names for a list of images. Nothing is trained.

    Args:
      images: The path of an image file, or several.
      examples: A folder or zip of `class/image` files. One image of each class is enough.
      size: As for `embed`, and so are `weights` and `cache`.
    """
    one = isinstance(images, str | os.PathLike)
    listed: Any = [images] if one else images
    if not (isinstance(listed, Sequence) and all(isinstance(p, str | os.PathLike) for p in listed)):
        raise InputError("images must be the path of an image file, or a list of paths.")
    paths = [Path(path).expanduser() for path in listed]
    for path in paths:
        if not path.is_file():
            raise InputError(f"{path} is not a file. Pass the image first, and then the examples.")
    known = embed(examples, size, weights=weights, cache=cache)
    if len(known.class_names) < 2:
        raise InputError(f"{examples} has one class. Give each class a folder of its own.")
    embedder = Embedder(size=size, weights=os.fspath(weights))
    entries = [Entry(Label("", 0), str(path), path.read_bytes) for path in paths]
    with open_cache(None) as temporary:
        found = embedder.features(embedder.survey("the list", entries, temporary), temporary)
    if found.skipped:
        raise InputError(f"cannot read {found.skipped[0]}. Save it as PNG or JPEG.")
    names = [known.class_names[i] for i in _ridge_scores(known, found.features).argmax(axis=1)]
    return names[0] if one else names
