"""Spreading work over devices."""

import os
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from icljax.core import InputError, Learner
from icljax.core.tracing import equations
from icljax.runtime.edits import cached_until_edited
from icljax.runtime.hosts import one_device_each
from icljax.runtime.limits import cores, limit_threads

BATCH = "batch"
_LINALG = {value for name, value in vars(jax.lax.linalg).items() if name.endswith("_p")}
_cores_are_devices = False


def use_cpu_cores() -> None:
    """Makes each CPU core a JAX device. Call it before any other JAX work.

    XLA splits a small model's operations poorly, so giving each core its own work is faster.
    A device count set through `JAX_NUM_CPU_DEVICES` or `XLA_FLAGS` is left alone.
    """
    global _cores_are_devices
    limit_threads()
    forced = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if jax.config.jax_num_cpu_devices < 0 and not forced:  # type: ignore[attr-defined]
        jax.config.update("jax_num_cpu_devices", cores())
        _cores_are_devices = True


def cores_are_devices() -> bool:
    """Whether the devices are those that `use_cpu_cores` made, and not the user's."""
    return _cores_are_devices and jax.default_backend() == "cpu"


def fills_the_cores(devices: int) -> bool:
    """Whether that many CPU devices, made by `use_cpu_cores`, leave no core spare."""
    return _cores_are_devices and devices >= cores()


def may_leave_devices_idle() -> bool:
    """The user did not choose the number of devices, so it must never cause an error."""
    return _cores_are_devices and jax.process_count() == 1


def cpu() -> jax.Device:
    """This process's first CPU device, which has float64 even beside an accelerator."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        raise InputError("this needs the CPU too. Add ',cpu' to JAX_PLATFORMS.") from None


def largest_divisor(number: int, at_most: int) -> int:
    """The largest divisor of `number` that does not exceed `at_most`, or 1."""
    return next(d for d in range(max(1, min(number, at_most)), 0, -1) if number % d == 0)


@cached_until_edited
def primitives(learner: Learner) -> set[Any]:
    """The kinds of operation in the learner's loss and its task's sampler."""

    def work() -> jax.Array:
        key = jax.random.key(0)
        return learner.loss(learner.init(key), learner.task.sample(key).prompt, key)

    return {eqn.primitive for eqn in equations(work)}


def devices_for(learner: Learner) -> list[jax.Device]:
    """The devices that may work for a learner at the same time.

    On a CPU a batched factorisation waits for the thread pool that runs it, so one on every core
    can deadlock. Such work gets one device in each process.
    """
    devices = jax.devices()
    shares_threads = jax.default_backend() == "cpu" and jax.local_device_count() > 1
    if shares_threads and any(primitive in _LINALG for primitive in primitives(learner)):
        return one_device_each()
    return devices


def mesh_for(learner: Learner) -> Mesh:
    """The learner's devices, along the axis `BATCH`."""
    return Mesh(np.array(devices_for(learner)), (BATCH,))
