"""Plain interpretation, which turns a kernel into ordinary JAX operations for any device."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jaxtyping import Array, Bool

from icljax.core import InputError
from icljax.kernels.backends.form import Block, Form, Shape, Span


def view(ref: Any, spans: Sequence[Span]) -> Any:
    """The part of `ref` that the spans cover."""
    starts = [(jnp.int32(span.start), span.size) for span in spans]
    return ref.at[tuple(start if size is None else pl.ds(start, size) for start, size in starts)]


def inside(spans: Sequence[Span]) -> Bool[Array, "..."] | None:
    """Which of the spans' places exist, or None if all are known to."""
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
    return mask


@dataclasses.dataclass(frozen=True)
class Interpret(Form):
    """Masks what overhangs. Pallas fills an overhang with NaN, so a missing mask would show."""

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
        arrays, blocks = zip(*inputs, strict=True)
        varying, options = jax.typeof(arrays[0]).manual_axis_type, self.options(warps, stages)
        if options.get("interpret") and varying.varying:
            raise InputError(
                "backend 'interpret' cannot run in this shard_map. Pass check_vma=False."
            )
        return pl.pallas_call(
            body,
            name=name,
            grid=grid,
            in_specs=tuple(pl.BlockSpec(*block) for block in blocks),
            out_specs=tuple(pl.BlockSpec(*block) for *_, block in outputs),
            out_shape=tuple(
                jax.ShapeDtypeStruct(shape, dtype, manual_axis_type=varying)
                for shape, dtype, _ in outputs
            ),
            **options,
        )(*arrays)

    def options(self, warps: int, stages: int) -> dict[str, Any]:
        """The arguments that tell `pallas_call` how to run."""
        return {"interpret": True}

    def tile_index(self) -> Array:
        return pl.program_id(0)

    def load(self, ref: Any, *spans: Span, along: int = 0) -> Array:
        tile, mask = view(ref, spans)[...], inside(spans)
        return tile if mask is None else jnp.where(mask, tile, 0)

    def store(self, ref: Any, value: Array, *spans: Span) -> None:
        part, mask, value = view(ref, spans), inside(spans), value.astype(ref.dtype)
        part[...] = value if mask is None else jnp.where(mask, value, part[...])


FORM = Interpret()
