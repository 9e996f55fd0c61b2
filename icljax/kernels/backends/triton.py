"""Pallas's Triton back end, which JAX has up to release 0.12.1."""

import dataclasses
from typing import Any

from jax.experimental.pallas import triton
from jaxtyping import Array

from icljax.kernels.backends.form import Span
from icljax.kernels.backends.interpret import Interpret, inside, view


@dataclasses.dataclass(frozen=True)
class Triton(Interpret):
    """The interpreter's blocks and masks, compiled. A masked place in memory is never touched."""

    def options(self, warps: int, stages: int) -> dict[str, Any]:
        return {"compiler_params": triton.CompilerParams(num_warps=warps, num_stages=stages)}

    def load(self, ref: Any, *spans: Span, along: int = 0) -> Array:
        part, mask = view(ref, spans), inside(spans)
        return triton.load(part, mask=mask, other=None if mask is None else 0.0)

    def store(self, ref: Any, value: Array, *spans: Span) -> None:
        part, mask = view(ref, spans), inside(spans)
        triton.store(part, value.astype(ref.dtype), mask=mask)


FORM = Triton()
