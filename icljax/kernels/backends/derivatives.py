"""Makes a pair of forward and backward kernels differentiable in reverse mode, repeatedly."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from icljax.kernels.backends.precision import matmul_precision

Arrays = tuple[jax.Array, ...]


def _copied(residuals: Any) -> Any:
    """Works around a bug in JAX 0.10 to 0.12, at no cost, since XLA removes the copies.

    Under vmap and scan together, a residual that is simply one of the arguments can reach the
    backward rule as the wrong array.
    """
    return jax.tree.map(jnp.copy, residuals)


def differentiable(
    reference: Callable[[Arrays, Any], jax.Array],
    forward: Callable[[Arrays, Any], tuple[jax.Array, Any]],
    backward: Callable[[Arrays, Any, Any, jax.Array], Arrays],
) -> Callable[[Arrays, Any], jax.Array]:
    """One function of `(inputs, fixed)`, where `fixed` holds integers and has no derivative.

    Its value and first gradient run the kernels alone. JAX cannot differentiate a kernel, so a
    derivative of that gradient differentiates `reference` in its place.

    Args:
      reference: The same function in plain JAX.
      forward: Gives the output, and whatever `backward` needs of the forward pass.
      backward: `(inputs, fixed, saved, cotangent)` to the cotangents of the inputs.
    """
    # JAX traces the rules below later, when the caller's precision may no longer be in force.
    precision = matmul_precision()

    @jax.custom_vjp
    def value(inputs: Arrays, fixed: Any) -> tuple[jax.Array, Any]:
        with jax.default_matmul_precision(precision):
            return forward(inputs, fixed)

    def value_forward(inputs: Arrays, fixed: Any) -> Any:
        # Not the bare kernel: an outer derivative will differentiate this line in its turn.
        output, saved = value(inputs, fixed)
        return (output, saved), _copied((inputs, fixed, saved))

    def value_backward(residuals: Any, cotangents: Any) -> Any:
        inputs, fixed, saved = residuals
        return gradient(inputs, cotangents[0], fixed, saved), None

    @jax.custom_vjp
    def gradient(inputs: Arrays, cotangent: jax.Array, fixed: Any, saved: Any) -> Arrays:
        with jax.default_matmul_precision(precision):
            return backward(inputs, fixed, saved, cotangent)

    def gradient_forward(inputs: Arrays, cotangent: jax.Array, fixed: Any, saved: Any) -> Any:
        return gradient(inputs, cotangent, fixed, saved), _copied((inputs, cotangent, fixed))

    def gradient_backward(residuals: Any, direction: Arrays) -> Any:
        inputs, cotangent, fixed = residuals

        def plain(inputs: Arrays, cotangent: jax.Array) -> Arrays:
            return jax.vjp(lambda inputs: reference(inputs, fixed), inputs)[1](cotangent)[0]

        # This is the whole derivative, so none is left to flow through `saved`.
        with jax.default_matmul_precision(precision):
            return *jax.vjp(plain, inputs, cotangent)[1](direction), None, None

    value.defvjp(value_forward, value_backward)
    gradient.defvjp(gradient_forward, gradient_backward)
    return lambda inputs, fixed: value(inputs, fixed)[0]
