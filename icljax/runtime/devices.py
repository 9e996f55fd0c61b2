"""Spreading work over devices."""

import contextlib
import functools
import math
import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import psutil
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, PartitionSpec

from icljax.core import FieldError, Learner, numbered
from icljax.core.shapes import Index, Key
from icljax.core.tracing import equations
from icljax.runtime.hosts import one_device_each

AXES = BATCH, PART = ("batch", "part")
_LINALG = {value for name, value in vars(jax.lax.linalg).items() if name.endswith("_p")}
_MOST_CPU_DEVICES = 8
_CPU_OPTIONS: dict[str, Any] = {
    # Higher levels triple the time to compile a sampler, and the steps run no faster.
    "xla_backend_optimization_level": 1,
    # YNNPACK sums faster than XLA's own loops, but its small products are slower than Eigen's.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE",
    "xla_cpu_prefer_vector_width": 512,
    # By default XLA aborts when one CPU device waits 40 s for another, as after Ctrl-Z.
    "xla_cpu_collective_call_terminate_timeout_seconds": 10**7,
}
_WIDE: dict[str, Any] = {
    "xla_cpu_experimental_ynn_fusion_type": (
        "LIBRARY_FUSION_TYPE_REDUCE,LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
    ),
}
# With a device on every core, splitting an operation among threads only adds waiting.
_ONE_THREAD: dict[str, Any] = {
    "xla_cpu_multi_thread_eigen": False,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}
_cores_are_devices = False


def _cores() -> int:
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1


def use_cpu_cores() -> None:
    """Makes each CPU core a JAX device, up to 8. Call it before any other JAX work.

    XLA splits a small model's operations poorly, so giving each core its own prompts is faster.
    A device count set through `JAX_NUM_CPU_DEVICES` or `XLA_FLAGS` is left alone.
    """
    global _cores_are_devices
    forced = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if jax.config.jax_num_cpu_devices < 0 and not forced:  # type: ignore[attr-defined]
        jax.config.update("jax_num_cpu_devices", min(_cores(), _MOST_CPU_DEVICES))
        _cores_are_devices = True


@functools.cache
def _cpu_options(one_thread: bool, wide: bool) -> dict[str, Any]:
    """Those that this release of XLA knows. None of them is needed for a right answer."""
    known, trivial = {}, jax.jit(lambda: 0).lower()
    wanted = _CPU_OPTIONS | (_ONE_THREAD if one_thread else {}) | (_WIDE if wide else {})
    for name, value in wanted.items():
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            trivial.compile({name: value})
            known[name] = value
    return known


def tuned_jit(
    function: Callable[..., Any], devices: int = 1, wide: bool = False, **options: Any
) -> Any:
    """`jax.jit` for an outermost function, with the compiler settings that suit its devices.

    It is `wide` if its weights are: see `icljax.kernels.rows.is_wide`.
    """
    on_cpu = jax.default_backend() == "cpu"
    settings = _cpu_options(_cores_are_devices and devices >= _cores(), wide) if on_cpu else None
    return jax.jit(function, compiler_options=settings, **options)


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """`tuned_jit`, whose calls wait for every device, so that no collective overtakes another."""
    program = tuned_jit(function, **options)
    return lambda *args: jax.block_until_ready(program(*args))


def largest_divisor(number: int, at_most: int) -> int:
    """The largest divisor of `number` that does not exceed `at_most`, or 1."""
    return next(d for d in range(max(1, min(number, at_most)), 0, -1) if number % d == 0)


@functools.cache
def _factorises(learner: Learner) -> bool:
    """Whether the learner or its task uses a matrix factorisation."""

    def work(key: jax.Array) -> jax.Array:
        return learner.loss(learner.init(key), learner.task.sample(key).prompt, key)

    return any(eqn.primitive in _LINALG for eqn in equations(work, jax.random.key(0)))


def devices_for(learner: Learner) -> list[jax.Device]:
    """The devices that may work for a learner at the same time.

    On a CPU a batched factorisation waits for the thread pool that runs it, so one on every core
    can deadlock. Such work gets one device in each process.
    """
    devices = jax.devices()
    if jax.default_backend() == "cpu" and jax.local_device_count() > 1 and _factorises(learner):
        return one_device_each()
    return devices


def mesh_for(learner: Learner, draws: int | None = None, parts: int = 1) -> Mesh:
    """The learner's devices, as a grid of `BATCH` by `PART`.

    Args:
      learner: Who the devices work for.
      draws: The batch to share equally; by default, any.
      parts: Each draw can be cut into any divisor of this, if the draws alone do not go round.
    """
    devices = devices_for(learner)
    counts = [len(devices)]
    if _cores_are_devices and jax.process_count() == 1:
        # The user did not ask for these devices, so their number must never be an error.
        counts += range(len(devices) - 1, 0, -1)
    for count in counts:
        across = math.gcd(draws or count, count)
        if parts % (count // across) == 0:
            return Mesh(np.array(devices[:count]).reshape(across, -1), AXES)
    raise FieldError(
        "batch_size",
        f"a batch of {draws} does not divide among {len(devices)} devices. "
        f"Use a multiple of {len(devices)}, or make fewer of them visible.",
    )


def mean_over(tree: Any, axes: str | tuple[str, ...]) -> Any:
    """The mean of a tree over mesh axes, in a single collective.

    Processes then have no independent collectives that they could start in different orders.
    """
    if jax.process_count() == 1:
        return jax.lax.pmean(tree, axes)
    flat, unravel = ravel_pytree(tree)
    return unravel(jax.lax.pmean(flat, axes))


def own_keys(key: Key, count: int, axis: str | None) -> Key:
    """This device's share of `numbered(key, count)` along a mesh axis; with none, all of them."""
    if axis is None:
        return numbered(key, count)
    share = count // jax.lax.axis_size(axis)
    return numbered(key, share, jax.lax.axis_index(axis) * share)


def on_each_device(function: Callable[..., Any], mesh: Mesh) -> Any:
    """Runs `function` once a device, on copies of its arguments, for one common result.

    `jax.lax.axis_index` tells the copies apart.
    """
    whole = PartitionSpec()
    return jax.shard_map(function, mesh=mesh, in_specs=whole, out_specs=whole, check_vma=False)


def spread(function: Callable[..., jax.Array], mesh: Mesh) -> Callable[..., np.ndarray]:
    """From `function(i, *args)`, makes `(count, *args)`, which stacks it over i below `count`.

    Each device holds one i at a time, so device memory does not grow with `count`.
    """

    def each(first: Index, *args: Any) -> jax.Array:
        return jax.lax.all_gather(function(first + jax.lax.axis_index(BATCH), *args), BATCH)

    program = compiled(on_each_device(each, mesh))

    def stacked(count: int, *args: Any) -> np.ndarray:
        parts = [np.asarray(program(first, *args)) for first in range(0, count, mesh.size)]
        return np.concatenate(parts)[:count]

    return stacked
