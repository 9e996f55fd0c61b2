"""From an image file to the network's square of pixels."""

import io
import warnings
from typing import Any

import numpy as np
from jaxtyping import UInt8

from icljax.core import InputError
from icljax.core.extras import optional

MOST_PIXELS = 64_000_000

_CROP = 0.95  # The share of the shorter side that the weights were validated on.
_FORMATS = ("AVIF", "BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")


def open_image(name: str, data: bytes) -> Any:
    """Reads just the header. Raises `InputError` past the pixel limit."""
    pillow = optional("PIL.Image", "images")
    pillow.init()
    try:
        with warnings.catch_warnings(action="ignore"):
            image = pillow.open(io.BytesIO(data), formats=[f for f in _FORMATS if f in pillow.OPEN])
    except pillow.DecompressionBombError:
        image = None
    except pillow.UnidentifiedImageError:
        raise OSError("not an image in a known format") from None
    if image is None or image.width * image.height > MOST_PIXELS:
        raise InputError(
            f"{name} is over the limit of {MOST_PIXELS:,} pixels. Shrink or remove it."
        )
    return image


def square(image: Any, size: int) -> UInt8[np.ndarray, "size size 3"]:
    """Upright, on white where transparent, scaled by its shorter side and cropped at the centre."""
    pillow = optional("PIL.Image", "images")
    image = optional("PIL.ImageOps", "images").exif_transpose(image)
    if image.mode.startswith("I"):  # Sixteen bits, which a conversion would clip.
        image = pillow.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = pillow.alpha_composite(
            pillow.new("RGBA", image.size, "white"), image.convert("RGBA")
        )
    # A very long strip would fill memory if all of it were enlarged.
    image = _centre(image, *np.minimum(image.size, 16 * min(image.size))).convert("RGB")
    scaled = [int(size / _CROP) * side // min(image.size) for side in image.size]
    return np.asarray(_centre(image.resize(scaled, pillow.BICUBIC), size, size))


def _centre(image: Any, width: int, height: int) -> Any:
    left, top = round((image.width - width) / 2), round((image.height - height) / 2)
    return image.crop((left, top, left + width, top + height))
