"""What the Pallas kernels share: launching, and reads and writes that stay inside their array.

Triton's blocks are powers of two and prompts are not, so blocks overhang. Triton does not mask an
overhang by itself; kernels therefore touch memory only through `load` and `store`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl

from icljax.core import InputError
from icljax.core.shapes import Index
from icljax.kernels.backends import triton


class Span(NamedTuple):
    """`size` places from `start` along one axis, of which the first `valid` exist.

    With no `size` it is the single place `start`, and the axis is dropped.
    """

    start: Index
    size: int | None
    valid: Index


def _select(ref: Any, spans: Sequence[Span]) -> tuple[Any, jax.Array | None]:
    """The block, and its mask unless it is known to lie inside."""
    starts = [(jnp.int32(span.start), span.size) for span in spans]
    view = ref.at[tuple(start if size is None else pl.ds(start, size) for start, size in starts)]
    shape = tuple(span.size for span in spans if span.size is not None)
    mask, axis = None, 0
    for _, size, valid in spans:
        if not (isinstance(valid, int) and valid >= (size or 1)):
            places = (
                jax.lax.broadcasted_iota(jnp.int32, shape, axis)
                if size
                else jnp.zeros(shape, jnp.int32)
            )
            mask = places < valid if mask is None else mask & (places < valid)
        axis += size is not None
    return view, mask


def load(ref: Any, *spans: Span) -> jax.Array:
    """A block, with zeros past the edge of the array."""
    view, mask = _select(ref, spans)
    return triton().load(view, mask=mask, other=None if mask is None else 0.0)


def store(ref: Any, value: jax.Array, *spans: Span) -> None:
    """Writes the part of a block that lies inside the array."""
    view, mask = _select(ref, spans)
    triton().store(view, value.astype(ref.dtype), mask=mask)


def power_of_two(size: int, at_least: int = 1) -> int:
    """The least power of two that holds `size`."""
    return max(at_least, 1 << (size - 1).bit_length())


def round_up(size: int, block: int) -> int:
    """The least multiple of `block` that holds `size`."""
    return -(-size // block) * block


def accumulator(dtype: Any) -> Any:
    """The type that sums are kept in: float32, or wider if the inputs are."""
    return jnp.promote_types(dtype, jnp.float32)


def over_batch(function: Callable[..., jax.Array], *arrays: Any) -> jax.Array:
    """`jax.vmap`, but a batch of one loses its axis.

    Models call the kernels on one prompt under their own `vmap`. On a CPU, the spare axis would
    make the sums in the backward pass several times slower.
    """
    if len(arrays[0]) > 1:
        return jax.vmap(function)(*arrays)
    return function(*jax.tree.map(lambda array: array[0], arrays))[None]


def launch(
    kernel: Callable[..., None],
    static: tuple[Any, ...],
    grid: tuple[int, ...],
    inputs: Sequence[tuple[jax.Array, pl.BlockSpec]],
    outputs: Sequence[tuple[tuple[int, ...], Any, pl.BlockSpec]],
    *,
    warps: int,
    stages: int,
    interpret: bool,
) -> tuple[jax.Array, ...]:
    """Runs `kernel(*static, *refs)` from `(array, spec)` to `(shape, dtype, spec)`."""
    arrays, in_specs = zip(*inputs, strict=True)
    varying = jax.typeof(arrays[0]).manual_axis_type
    if interpret and varying.varying:
        raise InputError("backend 'interpret' cannot run in this shard_map. Pass check_vma=False.")
    return pl.pallas_call(
        functools.partial(kernel, *static),
        name=kernel.__name__,
        grid=grid,
        in_specs=in_specs,
        out_specs=tuple(spec for *_, spec in outputs),
        out_shape=tuple(
            jax.ShapeDtypeStruct(shape, dtype, manual_axis_type=varying)
            for shape, dtype, _ in outputs
        ),
        compiler_params=triton().CompilerParams(num_warps=warps, num_stages=stages),
        interpret=interpret,
    )(*arrays)
