"""Sharing one model's training among devices.

Devices first divide the batch of draws, along the mesh axis `BATCH`. Under meta-level MAML, those
that are left over divide the tasks of each draw's domain, along the axis `PART`.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh

from icljax.core import FieldError, Learner, numbered
from icljax.core.shapes import Index, Key, Params
from icljax.runtime.devices import (
    BATCH,
    cores_are_devices,
    devices_for,
    may_leave_devices_idle,
    primitives,
)
from icljax.runtime.edits import user_classes
from icljax.training.meta_maml import MetaMAML, meta_loss
from icljax.training.objectives import Loss, Objective

PART = "part"
AXES = (BATCH, PART)
_MAX_CORES_PER_MODEL = 8  # Past this, sharing one batch costs more in waiting than it saves.


def mesh_shape(devices: int, objective: Objective, batch_size: int) -> tuple[int, int]:
    """How many of some devices go along each of `AXES`, so that all get equal shares."""
    if cores_are_devices():
        devices = min(devices, _MAX_CORES_PER_MODEL * jax.process_count())
    across = math.gcd(batch_size, devices)
    if not isinstance(objective, MetaMAML):
        return across, 1
    return across, math.gcd(objective.support_tasks, objective.query_tasks, devices // across)


def training_mesh(learner: Learner, objective: Objective, batch_size: int) -> Mesh:
    """The devices of a model that trains alone. Raises `FieldError` if any would be idle."""
    devices = devices_for(learner)
    shapes = (mesh_shape(count, objective, batch_size) for count in range(len(devices), 0, -1))
    shape = max(shapes, key=math.prod)
    if math.prod(shape) < len(devices) and not may_leave_devices_idle():
        raise FieldError(
            "batch_size",
            f"a batch of {batch_size} does not divide among {len(devices)} devices. "
            f"Use a multiple of {len(devices)}, or make fewer of them visible.",
        )
    return Mesh(np.reshape(devices[: math.prod(shape)], shape), AXES)


def local_keys(key: Key, count: int, axis: str) -> Key:
    """This device's share of `numbered(key, count)`, along a mesh axis."""
    share = count // jax.lax.axis_size(axis)
    return numbered(key, share, jax.lax.axis_index(axis) * share)


def mean_over(tree: Any, axes: str | tuple[str, ...]) -> Any:
    """The mean of a tree over mesh axes, in a single collective.

    Processes then have no independent collectives that they could start in different orders.
    """
    if jax.process_count() == 1:
        return jax.lax.pmean(tree, axes)
    flat, unravel = ravel_pytree(tree)
    return unravel(jax.lax.pmean(flat, axes))


def local_loss(objective: Objective, learner: Learner, mesh: Mesh) -> Callable[..., Loss]:
    """This device's term of `objective.bind(learner)`, which is their mean along `PART`."""
    # Nothing is known of how another loss divides, so each device computes all of it.
    if not isinstance(objective, MetaMAML) or type(objective).loss is not MetaMAML.loss:
        return objective.bind(learner)
    inner_loop, split = objective.inner_loop, numbered
    sgd, forward = inner_loop.keywords["optimizer"], _allows_forward_mode(learner)
    if mesh.shape[PART] > 1:
        sgd = optax.chain(optax.stateless(lambda grads, _: mean_over(grads, PART)), sgd)
        split = functools.partial(local_keys, axis=PART)  # type: ignore[assignment]
    inner_loop = functools.partial(inner_loop, optimizer=sgd, forward_over_reverse=forward)

    def loss(params: Params, key: Key, step: Index) -> Loss:
        support, query = objective.draw_tasks(learner.task, key, step, split)
        return meta_loss(inner_loop, learner, params, support, query), {}

    return loss


def _allows_forward_mode(learner: Learner) -> bool:
    """The fused kernels have only a reverse mode, and so might a user's code."""
    return not user_classes(learner) and "custom_vjp_call" not in map(str, primitives(learner))
