"""Runs a kernel that is written for one device on sharded arrays."""

from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec


def per_shard(function: Callable[..., jax.Array], layout: str, *arrays: Any) -> jax.Array:
    """`function(*arrays)`, on each device's share if the arrays are explicitly sharded.

    Args:
      function: Its result has the axes of its first argument.
      layout: A word for each array and a letter for each axis. Capitals mark the axes that may
        stay split, as the first array splits them; the others are gathered.
      *arrays: The arguments.
    """
    shardings = [jax.typeof(array).sharding for array in arrays]
    meshes = [sharding.mesh for sharding in shardings if sharding.mesh.explicit_axes]
    if not meshes:
        return function(*_varying_alike(arrays))
    words = layout.split()
    split = dict(zip(words[0], shardings[0].spec, strict=False))
    specs = tuple(PartitionSpec(*(split.get(c) if c.isupper() else None for c in w)) for w in words)
    placed = [
        jax.reshard(a, NamedSharding(meshes[0], s)) for a, s in zip(arrays, specs, strict=True)
    ]
    return jax.shard_map(
        function, mesh=meshes[0], in_specs=specs, out_specs=specs[0], check_vma=False
    )(*placed)


def _varying_alike(arrays: tuple[Any, ...]) -> list[Any]:
    """Inside a `shard_map`, marks every array as varying over the axes that any of them does."""
    axes = [jax.typeof(array).manual_axis_type.varying for array in arrays]
    missing = [tuple(frozenset().union(*axes) - varying) for varying in axes]
    pairs = zip(arrays, missing, strict=True)
    return [jax.lax.pcast(array, more, to="varying") if more else array for array, more in pairs]
