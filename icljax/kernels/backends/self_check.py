"""Comparing a kernel with XLA on the device at hand, before "auto" relies on it."""

import dataclasses
import functools
import logging
import math
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from icljax.kernels.arrays import matmul_precision, wants_full_precision

Result = TypeVar("Result")
Shapes = tuple[tuple[int, ...], ...]

TYPICAL_TOKENS = 8192  # Under `vmap` a kernel cannot see its batch, so it is timed on this many.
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


def _eagerly(work: Callable[[], Result], device: Any, precision: str | None, x64: bool) -> Result:
    """The caller is usually being traced. Traces belong to a thread, so a new one gets values."""

    def placed() -> Result:
        with (
            jax.default_device(device),
            jax.enable_x64(x64),
            jax.transfer_guard("allow"),
            jax.default_matmul_precision(precision),
        ):
            return work()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(placed).result()


@functools.cache
def _failure(
    trial: Trial, form: str, dtype: Any, device: jax.Device, precision: str | None, x64: bool
) -> str | None:
    def compare() -> float:
        # Stacked models map a kernel a second time.
        inputs = [np.stack([x, x[::-1]]).astype(dtype) for x in trial.inputs]
        found = _both_passes(jax.vmap(functools.partial(trial.run, form)))(*inputs)
        with jax.default_matmul_precision("highest"):
            exact = _both_passes(jax.vmap(functools.partial(trial.run, "xla")))
            wanted = exact(*(x.astype(np.float32) for x in inputs))
        pairs = ((np.float32(a), np.asarray(b)) for a, b in zip(found, wanted, strict=True))
        error = np.max([np.abs(got - want).max() / np.abs(want).max() for got, want in pairs])
        tolerance = 1e-3 if dtype == jnp.float32 and wants_full_precision() else 0.05
        return 0.0 if error < tolerance else float(error)  # NaN is not below it.

    try:
        error = _eagerly(compare, device, precision, x64)
    except Exception as fault:  # Importing, lowering and compiling can each raise anything.
        message = " ".join(str(fault).split())[:200].rstrip(".")
        return f"its {form} kernel failed with {type(fault).__name__}: {message}"
    return f"its {form} kernel differs from XLA by a relative {error:.2g}" if error else None


def slowness(form: str, dtype: Any, device: Any, trial: Trial, shapes: Shapes) -> str | None:
    """Why the kernel should not be taken for its speed on inputs of these `shapes`, or None."""
    if device not in jax.local_devices():
        return None
    if jax.process_count() > 1:
        return "several processes could time it differently"
    settings = device, matmul_precision(), jax.config.jax_enable_x64  # type: ignore[attr-defined]
    fused, plain = (_seconds(trial, each, dtype, shapes, *settings) for each in (form, "xla"))
    return None if fused < plain else f"its {form} kernel is no faster at these sizes"


@functools.cache
def _seconds(trial: Trial, backend: str, dtype: Any, shapes: Shapes, *settings: Any) -> float:
    """The least time of both passes, or infinity if they fail, as for want of memory."""

    def timed() -> float:
        inputs = [jnp.asarray(a, dtype) for a in map(np.resize, trial.inputs, shapes)]
        both = _both_passes(functools.partial(trial.run, backend))
        return min(timeit.repeat(lambda: jax.block_until_ready(both(*inputs)), number=1, repeat=8))

    try:
        return _eagerly(timed, *settings)
    except Exception:
        return math.inf


def _both_passes(function: Callable[..., Any]) -> Callable[..., tuple[jax.Array, ...]]:
    @jax.jit
    def both(*inputs: jax.Array) -> tuple[jax.Array, ...]:
        out, pull = jax.vjp(jax.vmap(function), *inputs)
        return out, *pull(inputs[0])  # An output has the shape of the first input.

    return both
