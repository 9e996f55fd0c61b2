"""How examples become tokens.

In each causal encoding, the token that is read for row i comes before `y[i]`.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from icljax.core.shapes import Index, Inputs, Outputs


class Encoding(NamedTuple):
    """Each example takes `stride` tokens, and its prediction is read at the first of them."""

    tokenize: Callable[[Inputs, Outputs], Float[Array, "T features"]]
    stride: int


def interleave(x: Inputs, y: Outputs) -> Float[Array, "2*N features"]:
    """x₁, y₁, x₂, y₂, …, zero-padded to one size: Garg et al. 2022."""
    size = max(x.shape[1], y.shape[1])
    pair = [jnp.pad(part, ((0, 0), (0, size - part.shape[1]))) for part in (x, y)]
    return jnp.stack(pair, axis=1).reshape(2 * len(x), size)


def pack(x: Inputs, y: Outputs) -> Float[Array, "N 2*D+E"]:
    """One token an example, [xᵢ | xᵢ₋₁ | yᵢ₋₁]: half the tokens, and each y beside its x."""
    previous = jnp.pad(jnp.concatenate([x, y], axis=1)[:-1], ((1, 0), (0, 0)))
    return jnp.concatenate([x, previous], axis=1)


def as_set(x: Inputs, y: Outputs, examples: Index) -> Float[Array, "N D+E+1"]:
    """[x | y | 0] for the examples, then [x | 0 | 1] for queries: Wu et al. 2025, equation 9."""
    query = jnp.arange(len(x))[:, None] >= examples
    return jnp.concatenate([x, jnp.where(query, 0, y), query], axis=1)


ENCODINGS = {"interleaved": Encoding(interleave, 2), "packed": Encoding(pack, 1)}
