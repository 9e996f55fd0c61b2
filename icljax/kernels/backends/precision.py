"""Reading `jax.default_matmul_precision`, which the kernels' matrix products follow."""

import jax

_FULL = ("highest", "float32", "F32_F32_F32", "BF16_BF16_F32_X6", "BF16_BF16_F32_X9")


def matmul_precision() -> str | None:
    """The setting that is in force, or None for the device's default."""
    return jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]


def wants_full_precision() -> bool:
    """Whether the setting asks for products as accurate as float32."""
    return matmul_precision() in _FULL
