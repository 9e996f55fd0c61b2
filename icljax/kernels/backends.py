"""Choosing between the Pallas kernels and XLA."""

import functools
import importlib
import logging
import re
from types import ModuleType
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp

from icljax.core import InputError
from icljax.core.errors import unknown

Backend = Literal["auto", "xla", "pallas", "interpret"]

# For compiling ahead of time, when only the name of the GPU is known.
_BEFORE_AMPERE = re.compile(r"\b(K80|P4|P100|V100|T4|GTX|RTX 20\d\d)\b")


def triton() -> ModuleType:
    """Pallas's Triton backend. JAX has deprecated it, so nothing imports it until it is needed."""
    return importlib.import_module("jax.experimental.pallas.triton")


def _device() -> Any:
    """The device that is being compiled for."""
    abstract = jax.sharding.get_abstract_mesh().abstract_device
    real = jax.local_devices()[0]
    return real if abstract is None or abstract.device_kind == real.device_kind else abstract


def _device_obstacle(device: Any) -> str | None:
    kind = device.device_kind
    if device.platform not in ("gpu", "cuda") or "AMD" in kind:
        return f"it needs an NVIDIA GPU, and the device is {kind!r}"
    if float(getattr(device, "compute_capability", 8)) < 8 or _BEFORE_AMPERE.search(kind):
        return f"it needs compute capability 8.0 or more, and {kind!r} has less"
    return None


def _library_obstacle() -> str | None:
    try:
        triton()
    except ImportError:
        return f"jax {jax.__version__} has no Triton backend"
    return None


def pallas_runs() -> bool:
    """Whether this machine can run the Pallas kernels, and not just interpret them."""
    return not (_device_obstacle(_device()) or _library_obstacle())


def choose(kernel: str, backend: str, dtype: Any, obstacle: str | None = None) -> str:
    """Resolves `backend` to "xla", "pallas" or "interpret".

    Args:
      kernel: Its name, for messages.
      backend: What the caller asked for.
      dtype: The type of the inputs.
      obstacle: Why the Pallas kernel cannot take these shapes, if it cannot.
    """
    if backend not in get_args(Backend):
        raise InputError(f"{kernel}: {unknown('backend', backend, get_args(Backend))}")
    if backend == "xla":
        return backend
    if backend != "interpret":
        obstacle = _device_obstacle(_device()) or obstacle
        if not obstacle and dtype not in (jnp.float32, jnp.bfloat16):
            obstacle = f"it takes float32 or bfloat16, not {dtype}"
    obstacle = obstacle or _library_obstacle()
    if backend == "auto":
        _announce(kernel, obstacle)
        return "xla" if obstacle else "pallas"
    if obstacle:
        raise InputError(f"{kernel}: backend {backend!r} cannot run: {obstacle}. Use 'auto'.")
    return backend


@functools.cache
def _announce(kernel: str, obstacle: str | None) -> None:
    choice = f"XLA, not Pallas: {obstacle}" if obstacle else "the Pallas kernel"
    logging.getLogger("icljax").info("%s uses %s.", kernel, choice)
