"""The sizes, types and precision of the arrays that kernels work on."""

from typing import Any

import jax
import jax.numpy as jnp

from icljax.core import InputError

_FULL = ("highest", "float32", "F32_F32_F32", "BF16_BF16_F32_X6", "BF16_BF16_F32_X9")


def real_arrays(kernel: str, *values: Any) -> list[jax.Array]:
    """The values as floating-point arrays. `kernel` is named in the error for complex ones."""
    arrays = [jnp.asarray(value) for value in values]
    if any(jnp.iscomplexobj(array) for array in arrays):
        raise InputError(f"{kernel}: the arrays must be real, not complex.")
    return [array.astype(jnp.result_type(array, float)) for array in arrays]


def accumulator(dtype: Any) -> Any:
    """The type that sums are kept in: float32, or wider if the inputs are."""
    return jnp.promote_types(dtype, jnp.float32)


def power_of_two(size: int, at_least: int = 1) -> int:
    """The least power of two that holds `size`."""
    return max(at_least, 1 << (size - 1).bit_length())


def blocks_in(size: int, block: int) -> int:
    """The number of blocks that it takes to hold `size`."""
    return -(-size // block)


def round_up(size: int, block: int) -> int:
    """The least multiple of `block` that holds `size`."""
    return blocks_in(size, block) * block


def matmul_precision() -> str | None:
    """The `jax.default_matmul_precision` in force, which kernels follow; None for the default."""
    return jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]


def wants_full_precision() -> bool:
    """Whether that setting asks for products as accurate as float32."""
    return matmul_precision() in _FULL
