"""Comparing a kernel with XLA on the device at hand, before "auto" relies on it."""

import dataclasses
import functools
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from icljax.kernels.backends.precision import matmul_precision, wants_full_precision

_warned: set[tuple[Any, ...]] = set()


@dataclasses.dataclass(frozen=True, eq=False)
class Trial:
    """A tiny problem with the caller's tiles, and the caller's head or state size.

    Those decide how many registers and how much shared memory a kernel needs. So a kernel that
    would not compile at the real size fails here, where XLA can still take its place.

    Attributes:
      run: `(backend, *inputs)` gives the operation's output.
      inputs: Seeded arrays that fill one tile and overhang the next. Each has an extra first axis
        to `vmap` over, since that is how models call a kernel.
    """

    run: Callable[..., jax.Array]
    inputs: list[np.ndarray]


# For each kernel, a function from a form to a trial at typical sizes.
TYPICAL_TRIALS: dict[str, Callable[[str], Trial]] = {}


def failure(kernel: str, form: str, dtype: Any, device: Any, trial: Trial) -> str | None:
    """Why the kernel fails its trial, or None. Warns once for each kernel, dtype and device."""
    if device not in jax.local_devices():
        return None  # Nothing can run on a device that is only being compiled for.
    x64 = jax.config.jax_enable_x64  # type: ignore[attr-defined]
    found = _failure(trial, form, dtype, device, matmul_precision(), x64)
    if found and (kernel, dtype, device) not in _warned:
        _warned.add((kernel, dtype, device))
        logging.getLogger("icljax").warning(
            "%s uses XLA for %s on %s, because %s. Pass backend='xla' to skip this check.",
            *(kernel, dtype, device.device_kind, found),
        )
    return found


@functools.cache
def _failure(
    trial: Trial, form: str, dtype: Any, device: jax.Device, precision: str | None, x64: bool
) -> str | None:
    def compare() -> str | None:
        with jax.default_device(device), jax.enable_x64(x64), jax.transfer_guard("allow"):
            inputs = [x.astype(dtype) for x in trial.inputs]
            with jax.default_matmul_precision(precision):
                tolerance = 1e-3 if dtype == jnp.float32 and wants_full_precision() else 0.05
                found = _value_and_gradient(functools.partial(trial.run, form), inputs)
            with jax.default_matmul_precision("highest"):
                wide = [x.astype(np.float32) for x in inputs]
                wanted = _value_and_gradient(functools.partial(trial.run, "xla"), wide)
        pairs = zip(found, wanted, strict=True)
        error = np.max([np.abs(got - want).max() / np.abs(want).max() for got, want in pairs])
        if error < tolerance:  # NaN is not.
            return None
        return f"its {form} kernel differs from XLA by a relative {error:.2g}"

    # The caller is usually being traced. JAX's traces and meshes belong to one thread, so a new
    # thread computes real values.
    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(compare).result()
        except Exception as error:  # Importing, lowering and compiling can each raise anything.
            message = " ".join(str(error).split())[:200].rstrip(".")
            return f"its {form} kernel failed with {type(error).__name__}: {message}"


def _value_and_gradient(function: Callable[..., Any], inputs: list[np.ndarray]) -> list[np.ndarray]:
    def both(*inputs: jax.Array) -> tuple[jax.Array, ...]:
        out, pull = jax.vjp(jax.vmap(function), *inputs)
        return out, *pull(inputs[0])  # An output has the shape of the first input.

    return [np.asarray(x, np.float32) for x in jax.jit(both)(*inputs)]
