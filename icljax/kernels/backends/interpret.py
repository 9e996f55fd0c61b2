"""Plain interpretation, which turns a kernel into ordinary JAX operations for any device."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jaxtyping import Array, Bool

from icljax.core import InputError
from icljax.kernels.backends.form import Form, Inputs, Kernel, Outputs, Span


def view(ref: Any, spans: Sequence[Span]) -> Any:
    """The part of `ref` that the spans cover."""
    starts = [(jnp.int32(span.start), span.size) for span in spans]
    return ref.at[tuple(start if size is None else pl.ds(start, size) for start, size in starts)]


def in_bounds(spans: Sequence[Span]) -> Bool[Array, "..."] | None:
    """Which of the spans' entries lie inside the array, or None if all are known to."""
    shape = tuple(span.size for span in spans if span.size is not None)
    mask, axis = None, 0
    for _, size, valid in spans:
        if not (isinstance(valid, int) and valid >= (size or 1)):
            index = (
                jax.lax.broadcasted_iota("int32", shape, axis)
                if size
                else jnp.zeros(shape, "int32")
            )
            mask = index < valid if mask is None else mask & (index < valid)
        axis += size is not None
    return mask


class Interpret(Form):
    """Masks entries past an array's edge. Pallas fills those with NaN, so a missing mask shows."""

    def launch(self, kernel: Kernel, inputs: Inputs, outputs: Outputs) -> tuple[Array, ...]:
        arrays, blocks = zip(*inputs, strict=True)
        varying, options = jax.typeof(arrays[0]).manual_axis_type, self.options(kernel)
        if options.get("interpret") and varying.varying:
            raise InputError(
                "backend 'interpret' cannot run in this shard_map. Pass check_vma=False."
            )
        return pl.pallas_call(
            kernel.body,
            name=kernel.name,
            grid=kernel.grid,
            in_specs=tuple(pl.BlockSpec(*block) for block in blocks),
            out_specs=tuple(pl.BlockSpec(*block) for *_, block in outputs),
            out_shape=tuple(
                jax.ShapeDtypeStruct(shape, dtype, manual_axis_type=varying)
                for shape, dtype, _ in outputs
            ),
            **options,
        )(*arrays)

    def options(self, kernel: Kernel) -> dict[str, Any]:
        """The arguments that tell `pallas_call` how to run."""
        return {"interpret": True}

    def tile_index(self) -> Array:
        return pl.program_id(0)

    def load(self, ref: Any, *spans: Span, along: int = 0) -> Array:
        tile, mask = view(ref, spans)[...], in_bounds(spans)
        return tile if mask is None else jnp.where(mask, tile, 0)

    def store(self, ref: Any, value: Array, *spans: Span) -> None:
        part, mask, value = view(ref, spans), in_bounds(spans), value.astype(ref.dtype)
        part[...] = value if mask is None else jnp.where(mask, value, part[...])


FORM = Interpret()
