"""What a kernel's body may ask of the back end that runs it.

A body sees one `Block` of each array. Blocks have convenient sizes and prompts do not, so a block
can overhang its array. Bodies therefore touch memory only through `load` and `store`.
"""

import abc
import dataclasses
import importlib
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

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
      shape: Its size along each axis, where None is a single place whose axis is dropped.
      locate: From a program's place in the grid to the block's place, counted in blocks.
    """

    shape: tuple[int | None, ...]
    locate: Callable[..., tuple[Index, ...]]


class Span(NamedTuple):
    """`size` places from `start` along one axis of a block, of which the first `valid` exist.

    With no `size` it is the single place `start`, and the axis is dropped.
    """

    start: Index
    size: int | None
    valid: Index


@dataclasses.dataclass(frozen=True)
class Form(abc.ABC):
    """One way to run a kernel's body. The methods defined here suit a form with no layouts.

    Attributes:
      least_columns: The narrowest tile that it can hold.
    """

    least_columns: ClassVar[int] = 1

    @abc.abstractmethod
    def launch(
        self,
        body: Callable[..., None],
        name: str,
        grid: Shape,
        inputs: Sequence[tuple[Array, Block]],
        outputs: Sequence[tuple[Shape, Any, Block]],
        *,
        warps: int,
        stages: int,
    ) -> tuple[Array, ...]:
        """Runs `body(*refs)` at each place in the grid. An output is `(shape, dtype, block)`."""

    @abc.abstractmethod
    def tile_index(self) -> Int[Array, ""]:
        """The running program's place along the grid's first axis."""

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
