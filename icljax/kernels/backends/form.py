"""The interface between a kernel's body and the back end that runs it.

A kernel runs as a grid of programs, each of which sees one `Block` of each array. Blocks have sizes
that suit the GPU and prompts do not, so a block can overhang its array. Bodies therefore read and
write only through `Form.load` and `Form.store`, which handle the edge.
"""

import abc
import importlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from icljax.core.shapes import Index
from icljax.kernels.arrays import accumulator

MOSAIC_ROWS = 64  # Mosaic lays a tile out over its 128 threads in groups of this many rows.

Shape = tuple[int, ...]


class Block(NamedTuple):
    """The part of an array that one program sees.

    Attributes:
      shape: Its size along each axis, where None selects one index and drops the axis.
      locate: Maps a program's index in the grid to the block's index, counted in blocks.
    """

    shape: tuple[int | None, ...]
    locate: Callable[..., tuple[Index, ...]]


class Span(NamedTuple):
    """`size` entries from `start` along one axis of a block, of which the first `valid` exist.

    With no `size` it is the single entry `start`, and the axis is dropped.
    """

    start: Index
    size: int | None
    valid: Index


class Kernel(NamedTuple):
    """A `body(*refs)` to run at each index of a grid. Only Triton reads `warps` and `stages`."""

    body: Callable[..., None]
    name: str
    grid: Shape
    warps: int = 4
    stages: int = 1


Inputs = Sequence[tuple[Array, Block]]
Outputs = Sequence[tuple[Shape, Any, Block]]  # The shape, dtype and block of each.


class Form(abc.ABC):
    """One way to run a kernel's body: on Triton, on Mosaic GPU or in the interpreter."""

    min_columns = 1  # The width of the narrowest tile that it can hold.

    @abc.abstractmethod
    def launch(self, kernel: Kernel, inputs: Inputs, outputs: Outputs) -> tuple[Array, ...]:
        """Runs the kernel, whose body gets a ref to its block of each input and then output."""

    @abc.abstractmethod
    def tile_index(self) -> Int[Array, ""]:
        """The running program's index along the grid's first axis."""

    @abc.abstractmethod
    def load(self, ref: Any, *spans: Span, along: int = 0) -> Array:
        """A tile, a vector or a scalar, with zeros past the edge of the array.

        A vector will lie `along` one axis of a tile: 0 for a column, and 1 for a row.
        """

    @abc.abstractmethod
    def store(self, ref: Any, value: Array, *spans: Span) -> None:
        """Writes a tile or a vector. What lies past the edge of the array is lost."""

    def zeros(self, shape: Shape, dtype: Any) -> Array:
        """A tile or a column of zeros."""
        return jnp.zeros(shape, dtype)

    def iota(self, shape: Shape, axis: int) -> Int[Array, "rows columns"]:
        """A tile that holds each entry's index along `axis`."""
        return jax.lax.broadcasted_iota(jnp.int32, shape, axis)

    def column(self, vector: Float[Array, "rows"], shape: Shape) -> Float[Array, "rows #columns"]:
        """`vector[:, None]`, ready to be combined with a tile of this shape."""
        return vector[:, None]

    def row(self, vector: Float[Array, "columns"], shape: Shape) -> Float[Array, "#rows columns"]:
        """`vector[None]`, ready to be combined with a tile of this shape."""
        return vector[None]

    def hold(self, ref: Any, *spans: Span) -> Any:
        """Like `load`, for a tile whose only use is as the left operand of many calls to `dot`."""
        return self.load(ref, *spans)

    def dot(self, a: Any, b: Array, *, transpose: bool = False, onto: Array | None = None) -> Array:
        """`onto` plus a b, or a bᵀ, with operands of b's type and sums in float32 or wider."""
        axes = (((1,), (int(transpose),)), ((), ()))
        product = jax.lax.dot_general(
            a.astype(b.dtype), b, axes, preferred_element_type=accumulator(b.dtype)
        )
        return product if onto is None else onto + product


def form_named(name: str) -> Form:
    """The form "triton", "mosaic" or "interpret". This is what first imports Pallas."""
    return importlib.import_module(f"icljax.kernels.backends.{name}").FORM
