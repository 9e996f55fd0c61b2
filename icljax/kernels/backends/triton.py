"""Pallas's Triton back end, which JAX has up to release 0.12.1."""

from typing import Any

from jax.experimental.pallas import triton
from jaxtyping import Array

from icljax.kernels.backends.form import Kernel, Span
from icljax.kernels.backends.interpret import Interpret, in_bounds, view


class Triton(Interpret):
    """Compiles the interpreter's blocks and masks. Masked entries are never read or written."""

    def options(self, kernel: Kernel) -> dict[str, Any]:
        params = triton.CompilerParams(num_warps=kernel.warps, num_stages=kernel.stages)
        return {"compiler_params": params}

    def load(self, ref: Any, *spans: Span, along: int = 0) -> Array:
        part, mask = view(ref, spans), in_bounds(spans)
        return triton.load(part, mask=mask, other=None if mask is None else 0.0)

    def store(self, ref: Any, value: Array, *spans: Span) -> None:
        part, mask = view(ref, spans), in_bounds(spans)
        triton.store(part, value.astype(ref.dtype), mask=mask)


FORM = Triton()
