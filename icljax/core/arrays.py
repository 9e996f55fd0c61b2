"""Checking the arrays that a user passes."""

import numpy as np
from numpy.typing import ArrayLike

from icljax.core.errors import InputError

_LARGEST = 1e15  # Its square, summed over a layer, still fits float32.


def numbers(
    name: str,
    values: ArrayLike,
    shape: tuple[int | str, ...],
    missing: bool = False,
    dtype: type = np.float32,
) -> np.ndarray:
    """`values` as an array of `shape`, where a name stands for any size. `missing` allows NaN."""
    wanted = f"[{', '.join(map(str, shape))}]"
    try:
        masked = np.ma.asarray(values).astype(float, casting="same_kind")
        array = np.asarray(np.ma.filled(masked, np.nan))  # Not a subclass, such as np.matrix.
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers of shape {wanted} ({error}).") from None
    if array.shape == (0,) and isinstance(shape[0], str) and str not in map(type, shape[1:]):
        array = array.reshape(0, *map(int, shape[1:]))
    sizes = zip(array.shape, shape, strict=False)
    if array.ndim != len(shape) or any(isinstance(b, int) and a != b for a, b in sizes):
        raise InputError(f"{name} must have shape {wanted}, not {list(array.shape)}.")
    if not (missing or np.isfinite(array).all()):
        raise InputError(f"{name} holds NaN, infinity or masked values. Drop or fill those rows.")
    if (np.abs(array) > _LARGEST).any():
        raise InputError(f"{name} holds values above {_LARGEST:g}, which would overflow. Scale it.")
    return array.astype(dtype)
