"""Spreading work over the local devices."""

import functools
import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import psutil
from jax.sharding import Mesh, PartitionSpec

from icljax.core import Learner
from icljax.core.tracing import equations

AXIS = "batch"
_LINALG = {value for name, value in vars(jax.lax.linalg).items() if name.endswith("_p")}
_MOST_CPU_DEVICES = 8
_CPU_OPTIONS = {
    # Higher levels triple the time to compile a sampler, and the steps run no faster.
    "xla_backend_optimization_level": 1,
    # By default XLA aborts when one CPU device waits 40 s for another, as after Ctrl-Z.
    "xla_cpu_collective_call_terminate_timeout_seconds": 10**7,
}


def use_cpu_cores() -> None:
    """Makes each CPU core a JAX device, up to 8. Call it before any other JAX work.

    XLA splits a small model's operations poorly, so giving each core its own prompts is faster.
    A device count set through `JAX_NUM_CPU_DEVICES` or `XLA_FLAGS` is left alone.
    """
    forced = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if jax.config.jax_num_cpu_devices < 0 and not forced:  # type: ignore[attr-defined]
        process = psutil.Process()
        cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count()
        jax.config.update("jax_num_cpu_devices", min(cores or 1, _MOST_CPU_DEVICES))


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """`jax.jit` for an outermost function, with the compiler settings that suit the device."""
    settings = _CPU_OPTIONS if jax.default_backend() == "cpu" else None
    return jax.jit(function, compiler_options=settings, **options)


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
    can deadlock. Such work gets one device.
    """
    devices = jax.local_devices()
    shared = jax.default_backend() == "cpu" and len(devices) > 1
    return devices[:1] if shared and _factorises(learner) else devices


def mesh_for(learner: Learner, draws: int | None = None) -> Mesh:
    """The learner's devices, or as many of them as can share `draws` equally."""
    devices = devices_for(learner)
    return Mesh(np.array(devices[: largest_divisor(draws or len(devices), len(devices))]), (AXIS,))


def on_each_device(function: Callable[..., Any], mesh: Mesh, *, gather: bool = False) -> Any:
    """Runs `function` once a device, on copies of its arguments.

    `jax.lax.axis_index(AXIS)` tells the copies apart. With `gather` their results are
    concatenated; without, they must be equal.
    """
    results = PartitionSpec(AXIS) if gather else PartitionSpec()
    return jax.shard_map(
        function, mesh=mesh, in_specs=PartitionSpec(), out_specs=results, check_vma=False
    )
