"""From an image file to the network's square of pixels."""

import contextlib
import io
import warnings
from typing import Any

import numpy as np
from jaxtyping import Real, UInt8

from icljax.core import InputError
from icljax.core.extras import optional

MAX_PIXELS = 64_000_000

_CROP = 0.95  # The share of the shorter side that the weights were validated on.
_FORMATS = ("AVIF", "BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_SAMPLE_FORMAT_TAG = 0x153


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
    if image is None or image.width * image.height > MAX_PIXELS:
        raise InputError(f"{name} is over the limit of {MAX_PIXELS:,} pixels. Shrink or remove it.")
    return image


def square(image: Any, size: int) -> UInt8[np.ndarray, "size size 3"]:
    """Upright, on white where transparent, scaled by its shorter side and cropped at the centre."""
    pillow = optional("PIL.Image", "images")
    stored_type = _stored_type(image)
    with warnings.catch_warnings(action="ignore"):
        image.load()
        # Pillow turns the pixels before it rewrites the EXIF block, where any faulty tag can fail.
        with contextlib.suppress(Exception):
            optional("PIL.ImageOps", "images").exif_transpose(image, in_place=True)
    if stored_type:
        image = pillow.fromarray(_eight_bits(np.asarray(image).astype(stored_type)))
    if image.has_transparency_data:
        white = pillow.new("RGBA", image.size, "white")
        image = pillow.alpha_composite(white, image.convert("RGBA"))
    # A very long strip would fill memory if all of it were enlarged.
    image = _centre(image, *np.minimum(image.size, 16 * min(image.size))).convert("RGB")
    scaled = [int(size / _CROP) * side // min(image.size) for side in image.size]
    return np.asarray(_centre(image.resize(scaled, pillow.BICUBIC), size, size))


def is_faint(pixels: UInt8[np.ndarray, "size size 3"]) -> bool:
    """Whether a square is so nearly one colour that the network sees next to nothing in it."""
    return bool(np.ptp(pixels, axis=(0, 1)).max() < 20)


def _stored_type(image: Any) -> type | None:
    """The type of a grey image's values, or None where Pillow gives ordinary 8-bit channels.

    Pillow reads a TIFF's 8-bit integers as unsigned and its 32-bit integers as signed, whichever
    they are.
    """
    signed = image.tag_v2.get(_SAMPLE_FORMAT_TAG) == (2,) if image.format == "TIFF" else False
    if image.mode.startswith("I"):
        return np.int32 if signed else np.uint32
    if image.mode == "L" and signed:
        return np.int8
    return np.float32 if image.mode == "F" else None


def _eight_bits(values: Real[np.ndarray, "H W"]) -> UInt8[np.ndarray, "H W"]:
    """Grey values of any range as 0 to 255. NaN becomes black.

    An image that spans a quarter of 0 to 1, of 8 bits or of 16 bits is scaled by that range, and
    keeps its brightness. Any other is stretched from its own darkest to its brightest values. The
    outer 1% of distinct values are clipped, so a hot pixel or a no-data marker flattens nothing.
    """
    levels = np.unique(values[np.isfinite(values)]).astype(float)
    low, high = np.quantile(levels, (0.01, 0.99), method="nearest") if levels.size else (0, 0)
    for white in (1, 2**8, 2**16):
        if low >= 0 and high <= white and (high - low >= white / 4 or high == low):
            low, high = 0, white
            break
    scaled = (values.astype(float) - low) * (256 / ((high - low) or 1))
    return np.nan_to_num(scaled).clip(0, 255).astype(np.uint8)


def _centre(image: Any, width: int, height: int) -> Any:
    left, top = round((image.width - width) / 2), round((image.height - height) / 2)
    return image.crop((left, top, left + width, top + height))
