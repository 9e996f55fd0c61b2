"""Image domains as ResNet-18 features. Reading images needs the `images` extra."""

from icljax.images.features import Features, embed

__all__ = ["Features", "embed"]
