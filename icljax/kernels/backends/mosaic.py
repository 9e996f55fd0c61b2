"""Pallas's Mosaic GPU back end, using only instructions that every GPU from Ampere on has.

Mosaic differs from Triton in three ways. Its loads and stores have no masks, so arrays are padded
to whole blocks. Each value needs a layout, which says what thread holds each entry. And its matrix
instruction takes no float32, so float32 operands are split into bfloat16 parts.
"""

# This module is imported only by a JAX newer than the one that the types are checked against.
# mypy: disable-error-code="attr-defined, call-arg"

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array

from icljax.core.shapes import Index
from icljax.kernels.arrays import round_up, wants_full_precision
from icljax.kernels.backends.form import (
    MOSAIC_ROWS,
    Block,
    Form,
    Inputs,
    Kernel,
    Outputs,
    Shape,
    Span,
)

# Despite its name, this is only an arrangement of registers, which any GPU accepts.
_TILE = plgpu.Layout.WGMMA
# The operands of the matrix instruction, which sums over a slice of 16 entries.
_LEFT, _RIGHT = plgpu.Layout.MMA_LHS(jnp.bfloat16), plgpu.Layout.MMA_RHS(jnp.bfloat16)
_SLICE = 16


def _layout(shape: Shape, along: int = 0) -> Any:
    if len(shape) == 1:
        return _TILE.reduce(1 - along)
    # A shorter tile is only ever the right operand of `dot`, which lays it out anew.
    return plgpu.Layout.WG_STRIDED(shape, vec_size=2) if shape[0] % MOSAIC_ROWS else _TILE


def _laid_out(value: Array) -> Array:
    return plgpu.layout_cast(value, _layout(value.shape))


def _whole_blocks(shape: Shape, block: Block) -> Shape:
    return tuple(round_up(size, side or 1) for size, side in zip(shape, block.shape, strict=True))


def _padded(array: Array, block: Block) -> Array:
    sizes = zip(array.shape, _whole_blocks(array.shape, block), strict=True)
    return jnp.pad(array, [(0, whole - size) for size, whole in sizes])


class _Window(NamedTuple):
    """One program's block of an array, which `load` and `store` reach in a single indexing."""

    ref: Any
    shape: tuple[int | None, ...]
    place: tuple[Index, ...]

    @property
    def dtype(self) -> Any:
        return self.ref.dtype

    def view(self, spans: Sequence[Span]) -> Any:
        indices, remaining = [], iter(spans)
        for side, i in zip(self.shape, self.place, strict=True):
            start, size, _ = Span(0, None, 1) if side is None else next(remaining)
            start += i * (side or 1)
            indices.append(start if size is None else pl.ds(start, size))
        return self.ref.at[tuple(indices)]


def _callable(kernel: Kernel, blocks: list[Block], outputs: list[Any]) -> Callable[..., Any]:
    """The kernel, as a function of padded arrays.

    Only one axis of a CUDA grid may be longer than 65,535. So all of the grid after its first axis
    is folded into that one, and so is each axis that `jax.vmap` adds.
    """
    body, name, grid = kernel[:3]

    def program(*refs: Any) -> None:
        place, rest = [jax.lax.axis_index("tile")], jax.lax.axis_index("rest")
        for size in map(jnp.int32, grid[1:]):
            place.append(jax.lax.rem(rest, size))
            rest = jax.lax.div(rest, size)
        pairs = zip(refs, blocks, strict=True)
        body(*(_Window(ref, block.shape, block.locate(*place)) for ref, block in pairs))

    @jax.custom_batching.custom_vmap
    def run(*arrays: Array) -> tuple[Array, ...]:
        return plgpu.kernel(
            program,
            out_type=tuple(outputs),
            grid=(grid[0], math.prod(grid[1:])),
            grid_names=("tile", "rest"),
            kernel_name=name,
        )(*arrays)

    @run.def_vmap
    def run_mapped(size: int, mapped: Sequence[bool], *arrays: Array) -> Any:
        all_mapped = (True,) * len(outputs)
        wider = list(map(_with_new_axis, blocks, (*mapped, *all_mapped)))
        stacked = [jax.ShapeDtypeStruct((size, *x.shape), x.dtype) for x in outputs]
        return _callable(kernel._replace(grid=(*grid, size)), wider, stacked)(*arrays), all_mapped

    return run


def _with_new_axis(block: Block, mapped: bool) -> Block:
    """The block on a grid with a new last axis, which is a mapped array's first."""
    if mapped:
        return Block((None, *block.shape), lambda *place: (place[-1], *block.locate(*place[:-1])))
    return Block(block.shape, lambda *place: block.locate(*place[:-1]))


def _split(value: Array, parts: int) -> Iterator[Array]:
    """Arrays of bfloat16 that sum to `value`. Each holds eight more of its bits."""
    for _ in range(parts):
        part = value.astype(jnp.bfloat16)
        yield part
        value -= part.astype(value.dtype)


class Mosaic(Form):
    """One warpgroup of 128 threads runs each program."""

    min_columns = 8

    def launch(self, kernel: Kernel, inputs: Inputs, outputs: Outputs) -> tuple[Array, ...]:
        blocks = [block for _, block in inputs] + [block for _, _, block in outputs]
        types = [
            jax.ShapeDtypeStruct(_whole_blocks(shape, block), dtype)
            for shape, dtype, block in outputs
        ]
        results = _callable(kernel, blocks, types)(*(_padded(*pair) for pair in inputs))
        # Inside a `shard_map`, Mosaic's results forget which mesh axes they vary over.
        if varying := tuple(jax.typeof(inputs[0][0]).manual_axis_type.varying):
            results = jax.lax.pcast(results, varying, to="varying")
        pairs = zip(results, outputs, strict=True)
        return tuple(result[tuple(map(slice, shape))] for result, (shape, *_) in pairs)

    def tile_index(self) -> Array:
        return jax.lax.axis_index("tile")

    def load(self, ref: Any, *spans: Span, along: int = 0) -> Array:
        if not spans:
            return ref.ref[ref.place]
        part = ref.view(spans)
        return plgpu.load(part, layout=_layout(part.shape, along), optimized=False)

    def store(self, ref: Any, value: Array, *spans: Span) -> None:
        plgpu.store(ref.view(spans), value.astype(ref.dtype), optimized=False)

    def zeros(self, shape: Shape, dtype: Any) -> Array:
        return _laid_out(jnp.zeros(shape, dtype))

    def iota(self, shape: Shape, axis: int) -> Array:
        return _laid_out(super().iota(shape, axis))

    def column(self, vector: Array, shape: Shape) -> Array:
        return _laid_out(jax.lax.broadcast_in_dim(vector, shape, (0,)))

    def row(self, vector: Array, shape: Shape) -> Array:
        return _laid_out(jax.lax.broadcast_in_dim(vector, shape, (1,)))

    def hold(self, ref: Any, *spans: Span) -> Any:
        """Leaves the tile in memory, for `dot` to read a slice at a time, which frees registers."""
        return ref.view(spans)

    def dot(self, a: Any, b: Array, *, transpose: bool = False, onto: Array | None = None) -> Array:
        """Sums the products of the operands' parts, leaving out those too small to matter.

        Two parts take three products, for a relative error near 5e-6, which is better than TF32's.
        Three parts take six, and are as accurate as float32. Operands pass through shared memory,
        since Mosaic cannot turn one product's result into another's operand in registers.
        """
        parts = 1 if b.dtype == jnp.bfloat16 else 3 if wants_full_precision() else 2
        inner, columns = b.shape[::-1] if transpose else b.shape
        start = self.zeros((a.shape[0], columns), jnp.float32) if onto is None else onto

        def multiply(b_refs: list[Any], a_ref: Any = a) -> Array:
            if a_ref is not a:
                a_ref[...] = a.astype(b.dtype)
            for ref, part in zip(b_refs, _split(b, parts), strict=True):
                ref[...] = part

            def add_slice(i: Index, total: Array) -> Array:
                window = pl.ds(i * _SLICE, _SLICE)
                left = plgpu.load(a_ref.at[:, window], layout=_LEFT, optimized=False)
                lefts = list(_split(left, parts))
                for j, ref in enumerate(b_refs):
                    ref = ref.at[:, window].transpose((1, 0)) if transpose else ref.at[window]
                    right = plgpu.load(ref, layout=_RIGHT, optimized=False)
                    for left in lefts[: parts - j]:
                        total = plgpu.mma(total, left, right)
                return total

            # A loop, since unrolled code spills registers and takes far longer to compile.
            return jax.lax.fori_loop(jnp.int32(0), jnp.int32(inner // _SLICE), add_slice, start)

        a_buffer = [plgpu.SMEM(a.shape, b.dtype)] if isinstance(a, jax.Array) else []
        return pl.run_scoped(multiply, [plgpu.SMEM(b.shape, jnp.bfloat16)] * parts, *a_buffer)


FORM = Mosaic()
