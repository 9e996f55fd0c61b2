"""Spreading work over devices."""

import math
import os
from typing import Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh

from icljax.core import FieldError, InputError, Learner, numbered
from icljax.core.shapes import Key
from icljax.core.tracing import equations
from icljax.runtime.edits import cached_until_edited
from icljax.runtime.hosts import one_device_each
from icljax.runtime.limits import cores, limit_threads

AXES = BATCH, PART = ("batch", "part")
MODEL = "model"
_LINALG = {value for name, value in vars(jax.lax.linalg).items() if name.endswith("_p")}
_MAX_CORES_PER_MODEL = 8  # Past this, sharing one batch costs more in waiting than it saves.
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


def max_devices_per_model() -> int:
    """How many devices may share the training of one model."""
    return _MAX_CORES_PER_MODEL * jax.process_count() if cores_are_devices() else jax.device_count()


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
    devices = devices_for(learner)[: max_devices_per_model() if draws else None]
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
