"""JAX's global settings that change results."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_USUAL = {
    "jax_enable_x64": False,
    "jax_default_matmul_precision": None,
    "jax_default_prng_impl": "threefry2x32",
    "jax_threefry_partitionable": True,
    "jax_random_seed_offset": 0,
}


def unusual_settings() -> dict[str, Any]:
    """Those that are not at their usual values. They become part of the name of every result."""
    now = {name: getattr(jax.config, name, usual) for name, usual in _USUAL.items()}
    return {name: value for name, value in now.items() if value != _USUAL[name]}


def full_precision(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`function`, with every float32 matrix product in it taken in float32.

    By default a GPU rounds the operands to TF32, and a TPU to bfloat16.
    """

    @functools.wraps(function)
    def precise(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with jax.default_matmul_precision("highest"):
            return function(*args, **kwargs)

    return precise
