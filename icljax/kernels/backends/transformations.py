"""Lets a kernel be differentiated in reverse mode, repeatedly, and run on sharded arrays."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding, PartitionSpec

from icljax.kernels.arrays import matmul_precision

Arrays = tuple[jax.Array, ...]


def _copied(residuals: Any) -> Any:
    """Works around a bug in JAX 0.10 to 0.12, at no cost, since XLA removes the copies.

    Under vmap and scan together, a residual that is simply one of the arguments can reach the
    backward rule as the wrong array.
    """
    return jax.tree.map(jnp.copy, residuals)


def differentiable(
    reference: Callable[[Arrays, Any], jax.Array],
    forward: Callable[[Arrays, Any], tuple[jax.Array, Any]],
    backward: Callable[[Arrays, Any, Any, jax.Array], Arrays],
) -> Callable[[Arrays, Any], jax.Array]:
    """One function of `(inputs, fixed)`, where `fixed` holds integers and has no derivative.

    Its value and first gradient run the kernels alone. JAX cannot differentiate a kernel, so a
    derivative of that gradient differentiates `reference` in its place.

    Args:
      reference: The same function in plain JAX.
      forward: Gives the output, and whatever `backward` needs of the forward pass.
      backward: `(inputs, fixed, saved, cotangent)` to the cotangents of the inputs.
    """
    # JAX traces the rules below later, when the caller's precision may no longer be in force.
    precision = matmul_precision()

    @jax.custom_vjp
    def value(inputs: Arrays, fixed: Any) -> tuple[jax.Array, Any]:
        with jax.default_matmul_precision(precision):
            return forward(inputs, fixed)

    def value_forward(inputs: Arrays, fixed: Any) -> Any:
        # Not the bare kernel: an outer derivative will differentiate this line in its turn.
        output, saved = value(inputs, fixed)
        return (output, saved), _copied((inputs, fixed, saved))

    def value_backward(residuals: Any, cotangents: Any) -> Any:
        inputs, fixed, saved = residuals
        return gradient(inputs, cotangents[0], fixed, saved), None

    @jax.custom_vjp
    def gradient(inputs: Arrays, cotangent: jax.Array, fixed: Any, saved: Any) -> Arrays:
        with jax.default_matmul_precision(precision):
            return backward(inputs, fixed, saved, cotangent)

    def gradient_forward(inputs: Arrays, cotangent: jax.Array, fixed: Any, saved: Any) -> Any:
        return gradient(inputs, cotangent, fixed, saved), _copied((inputs, cotangent, fixed))

    def gradient_backward(residuals: Any, direction: Arrays) -> Any:
        inputs, cotangent, fixed = residuals

        def plain(inputs: Arrays, cotangent: jax.Array) -> Arrays:
            return jax.vjp(lambda inputs: reference(inputs, fixed), inputs)[1](cotangent)[0]

        # This is the whole derivative, so none is left to flow through `saved`.
        with jax.default_matmul_precision(precision):
            return *jax.vjp(plain, inputs, cotangent)[1](direction), None, None

    value.defvjp(value_forward, value_backward)
    gradient.defvjp(gradient_forward, gradient_backward)
    return lambda inputs, fixed: value(inputs, fixed)[0]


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
        return function(*varying_alike(arrays))
    words = layout.split()
    split = dict(zip(words[0], shardings[0].spec, strict=False))
    specs = tuple(PartitionSpec(*(split.get(c) if c.isupper() else None for c in w)) for w in words)
    placed = [
        jax.reshard(a, NamedSharding(meshes[0], s)) for a, s in zip(arrays, specs, strict=True)
    ]
    return jax.shard_map(
        function, mesh=meshes[0], in_specs=specs, out_specs=specs[0], check_vma=False
    )(*placed)


def varying_alike(arrays: tuple[Any, ...]) -> list[Any]:
    """Inside a `shard_map`, marks every array as varying over the axes that any of them does."""
    axes = [jax.typeof(array).manual_axis_type.varying for array in arrays]
    missing = [tuple(frozenset().union(*axes) - varying) for varying in axes]
    pairs = zip(arrays, missing, strict=True)
    return [jax.lax.pcast(array, more, to="varying") if more else array for array, more in pairs]
