"""The product of a dense layer, kept a product of two matrices under `jax.vmap`.

Models are written for one prompt. Once they are mapped over a batch, a weight's gradient contracts
two axes at once, and XLA copies an operand into transposed order first. A product of matrices
needs no copy. `jax.custom_batching.custom_vmap` would say this, but it has no reverse mode.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Float

_product = Primitive("rows_times")


def rows_times(x: Float[Array, "... in"], w: Float[Array, "in out"]) -> Float[Array, "... out"]:
    """x w, for operands of one dtype."""
    return _product.bind(x.reshape(-1, len(w)), w).reshape(*x.shape[:-1], w.shape[1])


def _mapped(operands: tuple[Array, Array], axes: tuple[int | None, ...]) -> tuple[Array, int]:
    x, w = operands
    if axes[0] is None or axes[1] is not None:
        return jax.vmap(jnp.matmul, tuple(axes))(x, w), 0
    return rows_times(jnp.moveaxis(x, axes[0], 0), w), 0


def _jvp(operands: tuple[Array, Array], changes: tuple[Any, Any]) -> tuple[Array, Array]:
    """In ordinary products, which JAX can transpose."""
    (x, w), (dx, dw) = operands, changes
    terms = [a @ b for a, b in ((dx, w), (x, dw)) if ad.Zero not in (type(a), type(b))]
    return x @ w, sum(terms[1:], terms[0])


_product.def_impl(jnp.matmul)
_product.def_abstract_eval(lambda x, w: x.update(shape=(x.shape[0], w.shape[1]), weak_type=False))
batching.primitive_batchers[_product] = _mapped
ad.primitive_jvps[_product] = _jvp
mlir.register_lowering(_product, mlir.lower_fun(jnp.matmul, multiple_results=False))
