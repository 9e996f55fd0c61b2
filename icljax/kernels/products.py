"""Many small matrix products at once, in the form that XLA takes fastest on a CPU.

There a small product takes four times as long if an operand is stored transposed, as one is in each
product of a gradient. So `products` lays out both operands by rows, and so do its derivatives.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Float

from icljax.kernels.backends.transformations import varying_alike

_product = Primitive("small_products")


def products(a: Float[Array, "... i k"], b: Float[Array, "... k j"]) -> Float[Array, "... i j"]:
    """a b, for operands of one dtype and with the same leading axes."""
    if jax.default_backend() != "cpu":
        return a @ b
    return _product.bind(*varying_alike((a, b)))


def spread(x: Float[Array, "..."], size: int) -> Float[Array, "... size"]:
    """Copies of `x` along a new last axis, as a product, since a CPU is slow to sum short rows."""
    if jax.default_backend() != "cpu":
        return jnp.broadcast_to(x[..., None], (*x.shape, size))
    return jnp.einsum("...,k->...k", x, jnp.ones(size, x.dtype))


def _by_rows(a: Array, b: Array) -> Array:
    return jnp.matmul(*jax.lax.optimization_barrier((a, b)))


def _mapped(axis: Any, operands: Any, axes: Any) -> tuple[Array, int | None]:
    if axes[0] is None and axes[1] is None:
        return _product.bind(*operands), None
    pairs = zip(operands, axes, strict=True)
    return _product.bind(*(batching.bdim_at_front(x, i, axis.size) for x, i in pairs)), 0


def _transposed(cotangent: Array, a: Any, b: Any) -> tuple[Array | None, Array | None]:
    cotangent = ad.instantiate_zeros(cotangent)
    if ad.is_undefined_primal(a):
        return products(cotangent, b.mT), None
    return None, products(a.mT, cotangent)


_product.def_impl(jnp.matmul)
_product.def_abstract_eval(lambda a, b: jax.make_jaxpr(jnp.matmul)(a, b).out_avals[0])
batching.fancy_primitive_batchers[_product] = _mapped
ad.defjvp(_product, lambda da, a, b: products(da, b), lambda db, a, b: products(a, db))
ad.primitive_transposes[_product] = _transposed
mlir.register_lowering(_product, mlir.lower_fun(_by_rows, multiple_results=False))
