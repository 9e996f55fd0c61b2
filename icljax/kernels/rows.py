"""The product of a dense layer, kept a product of two matrices under `jax.vmap`.

Models are written for one prompt. Once they are mapped over a batch, a weight's gradient contracts
two axes at once, and XLA copies an operand into transposed order first. A product of matrices
needs no copy. `jax.custom_batching.custom_vmap` would say this, but it has no reverse mode.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Float

from icljax.kernels.arrays import matmul_precision

_WIDE = 128
_product = Primitive("rows_times")


def rows_times(x: Float[Array, "... in"], w: Float[Array, "in out"]) -> Float[Array, "... out"]:
    """x w, for operands of one dtype."""
    return _bind(x, w, matmul_precision())


def is_wide(w: Array) -> bool:
    """Whether products with `w` are on a CPU, and large enough for YNNPACK to beat Eigen."""
    return jax.default_backend() == "cpu" and w.ndim == 2 and min(w.shape) >= _WIDE


def _bind(x: Array, w: Array, precision: str | None) -> Array:
    rows = x.reshape(math.prod(x.shape[:-1]), len(w))
    return _product.bind(rows, w, precision=precision).reshape(*x.shape[:-1], w.shape[1])


def _mapped(_: Any, operands: Any, axes: Any, precision: str | None) -> tuple[Array, int | None]:
    x, w = operands
    if axes[0] is None and axes[1] is None:
        return _product.bind(x, w, precision=precision), None
    if axes[0] is None or axes[1] is not None:
        return jax.vmap(functools.partial(jnp.matmul, precision=precision), tuple(axes))(x, w), 0
    return _bind(jnp.moveaxis(x, axes[0], 0), w, precision), 0


def _jvp(operands: Any, tangents: Any, precision: str | None) -> tuple[Array, Array]:
    """The derivative is written in ordinary products, which JAX can transpose."""
    (x, w), (dx, dw) = operands, tangents
    times = functools.partial(jnp.matmul, precision=precision)
    terms = [] if isinstance(dx, ad.Zero) else [times(dx, w)]
    if not isinstance(dw, ad.Zero):
        terms.append(_weight_tangent(times, x, dw))
    return times(x, w), sum(terms[1:], terms[0])


def _weight_tangent(times: Callable[..., Array], x: Array, dw: Array) -> Array:
    """x dw, arranged so that on a CPU the gradient for dw transposes the narrower of its operands.

    For wide weights that transpose is materialised. Otherwise XLA folds it into the product, which
    YNNPACK then leaves to Eigen.
    """
    barrier, narrows = jax.lax.optimization_barrier, dw.shape[0] > dw.shape[1]
    if is_wide(dw):
        return barrier(times(barrier(dw.T), x.T)).T if narrows else times(barrier(x.T).T, dw)
    return times(x, barrier(dw.T).T if narrows and jax.default_backend() == "cpu" else dw)


_product.def_impl(jnp.matmul)
_product.def_abstract_eval(lambda x, w, **_: jax.make_jaxpr(jnp.matmul)(x, w).out_avals[0])
batching.fancy_primitive_batchers[_product] = _mapped
ad.primitive_jvps[_product] = _jvp
mlir.register_lowering(_product, mlir.lower_fun(jnp.matmul, multiple_results=False))
