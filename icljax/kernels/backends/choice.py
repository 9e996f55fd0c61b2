"""Choosing between XLA and the forms of a kernel."""

import functools
import importlib.util
import logging
import re
from collections.abc import Callable
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp

from icljax.core import InputError
from icljax.core.errors import unknown
from icljax.kernels.backends import self_check

Backend = Literal["auto", "xla", "pallas", "triton", "mosaic", "interpret"]

# For compiling ahead of time, when only the name of the GPU is known.
_BEFORE_AMPERE = re.compile(r"\b(K80|P4|P100|V100|T4|GTX|RTX 20\d\d)\b")


def installed_forms() -> tuple[str, ...]:
    """The GPU forms in this release of JAX. Triton is first, since only it has run on a GPU."""
    has = {
        "triton": importlib.util.find_spec("jax.experimental.pallas.triton") is not None,
        "mosaic": jax.__version_info__ >= (0, 12, 1),
    }
    return tuple(form for form in has if has[form])


def gpu_forms() -> tuple[str, ...]:
    """Those of "triton" and "mosaic" that this device and this JAX can run, best first."""
    return () if _device_obstacle(_device()) else installed_forms()


def pallas_runs(backend: Backend = "pallas") -> bool:
    """Whether this machine runs every kernel under `backend`, and each agrees with XLA.

    By default it asks about the compiled kernels, so it is False on a CPU. A kernel that fails
    gives a warning and False, never an exception.
    """
    forms = [form for form in gpu_forms() if backend in (form, "pallas")]
    return bool(forms or backend == "interpret") and not any(
        self_check.failure(kernel, form, jnp.dtype("float32"), _device(), trial(form))
        for form in forms[:1] or [backend]
        for kernel, trial in self_check.TYPICAL_TRIALS.items()
    )


def on_hopper() -> bool:
    """Whether the device is an H100 or an H200, the one kind on which tiles have been timed."""
    return bool(re.search(r"H[12]00\b", _device().device_kind))


def choose(
    kernel: str,
    backend: str,
    dtype: Any,
    obstacle: str | None,
    trial: Callable[[str], self_check.Trial],
    shapes: self_check.Shapes,
) -> str:
    """Resolves `backend` to "xla", "triton", "mosaic" or "interpret".

    Args:
      kernel: Its name, for messages.
      backend: What the caller asked for.
      dtype: The type of the inputs.
      obstacle: Why the fused kernel cannot take these shapes, if it cannot.
      trial: Given a form, the tiny problem that it must get right before "auto" takes it.
      shapes: Those of that problem's inputs at the caller's sizes, where it must also beat XLA.
    """
    if backend not in get_args(Backend):
        raise InputError(f"{kernel}: {unknown('backend', backend, get_args(Backend))}")
    if backend == "xla":
        return backend
    form, device = backend, _device()
    if backend != "interpret":
        obstacle = _device_obstacle(device) or obstacle
        if not obstacle and dtype not in (jnp.float32, jnp.bfloat16):
            obstacle = f"it takes float32 or bfloat16, not {dtype}"
        if not obstacle:
            form, obstacle = _installed(backend)
    if backend != "auto":
        if obstacle:
            raise InputError(f"{kernel}: backend {backend!r} cannot run: {obstacle}. Use 'auto'.")
        return form
    obstacle = obstacle or self_check.failure(kernel, form, dtype, device, trial(form))
    obstacle = obstacle or self_check.slowness(form, dtype, device, trial(form), shapes)
    _log_once(kernel, f"XLA, not Pallas: {obstacle}" if obstacle else f"Pallas, in its {form} form")
    return "xla" if obstacle else form


def _device() -> Any:
    """The device that is being compiled for: the current mesh's, or else the default one."""
    default = jax.config.jax_default_device  # type: ignore[attr-defined]
    if default is None or isinstance(default, str):
        default = jax.local_devices(backend=default)[0]
    abstract = jax.sharding.get_abstract_mesh().abstract_device
    return default if abstract is None or abstract.device_kind == default.device_kind else abstract


def _device_obstacle(device: Any) -> str | None:
    kind = device.device_kind
    if device.platform not in ("gpu", "cuda") or "AMD" in kind:
        return f"it needs an NVIDIA GPU, and the device is {kind!r}"
    if float(getattr(device, "compute_capability", 8)) < 8 or _BEFORE_AMPERE.search(kind):
        return f"it needs compute capability 8.0 or more, and {kind!r} has less"
    return None


def _installed(backend: str) -> tuple[str, str | None]:
    """The best installed form that `backend` allows, and the obstacle if there is none."""
    for form in installed_forms():
        if backend in (form, "pallas", "auto"):
            return form, None
    needs = "Triton needs jax 0.12.1 or older, and Mosaic needs 0.12.1 or newer"
    return backend, f"{needs}, and this is jax {jax.__version__}"


@functools.cache
def _log_once(kernel: str, choice: str) -> None:
    logging.getLogger("icljax").info("%s uses %s.", kernel, choice)
