"""Image domains as ResNet-18 features. Reading images needs the `images` extra."""

from icljax.images.classification import classify
from icljax.images.domains import Roles, embed
from icljax.images.features import Embedder, Features

__all__ = ["Embedder", "Features", "Roles", "classify", "embed"]
