"""The inverse of a Cholesky factor, from matrix products alone.

LAPACK's batched factorisations can deadlock when each CPU core is a device, so a learner that used
them could train on one core only.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Square = Float[Array, "N N"]

_MAX_ELIMINATED = 512  # Smaller halves run faster, but each one adds a loop to compile.


@jax.custom_jvp
def whitener(covariance: Square) -> Square:
    """The lower-triangular R with R A Rᵀ = I, so that A⁻¹ = RᵀR, for a positive definite A."""
    size = len(covariance)
    if size > _MAX_ELIMINATED:
        return _by_halves(covariance)
    block = min(size, 16 if size <= 256 else 64)
    padded = jnp.eye(size + -size % block, dtype=covariance.dtype).at[:size, :size].set(covariance)
    with jax.default_matmul_precision("highest"):
        return _eliminate(padded, block)[:size, :size]


def _by_halves(matrix: Square) -> Square:
    """Whitens the first half, then what that leaves of the second, in a third of the operations."""
    half = len(matrix) // 2
    first = whitener(matrix[:half, :half])
    with jax.default_matmul_precision("highest"):
        across = matrix[half:, :half] @ first.T
        second = whitener(matrix[half:, half:] - across @ across.T)
        return jnp.block([[first, jnp.zeros_like(across.T)], [-second @ across @ first, second]])


def _eliminate(matrix: Square, block: int) -> Square:
    """Gaussian elimination turns [A | I] into [Lᵀ | L⁻¹], a block of rows at a time."""
    size = len(matrix)

    def step(i: Array, both: Float[Array, "N 2*N"]) -> Float[Array, "N 2*N"]:
        rows = jax.lax.dynamic_slice_in_dim(both, i * block, block)
        pivot = jax.lax.dynamic_slice_in_dim(rows, i * block, block, axis=1)
        rows = rows * jax.lax.rsqrt(pivot) if block == 1 else _eliminate(pivot, 1) @ rows
        later = jnp.where(jnp.arange(size) // block > i, rows[:, :size], 0).T
        both -= later * rows if block == 1 else later @ rows
        return jax.lax.dynamic_update_slice_in_dim(both, rows, i * block, 0)

    both = jnp.hstack([matrix, jnp.eye(size, dtype=matrix.dtype)])
    return jax.lax.fori_loop(0, size // block, step, both)[:, size:]


@whitener.defjvp
def _derivative(primals: tuple[Square], tangents: tuple[Square]) -> tuple[Square, Square]:
    """dR = −Φ(R dA Rᵀ) R, where Φ keeps the lower triangle and half the diagonal: Murray 2016."""
    factor = whitener(*primals)
    with jax.default_matmul_precision("highest"):
        inner = factor @ tangents[0] @ factor.T
        size, dtype = len(factor), inner.dtype
        halved = jnp.tri(size, dtype=dtype) - jnp.eye(size, dtype=dtype) / 2
        return factor, -(inner * halved) @ factor
