"""Writing a sequence on, a token at a time, through the mixers' states."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from icljax.core.shapes import Index, Key, Params, Scalar
from icljax.learners.neural.in_context import InContext


def generate(
    model: InContext,
    params: Params,
    ids: Int[Array, "T"],
    given: Index,
    key: Key,
    temperature: Scalar,
) -> Int[Array, "T"]:
    """`ids` with all but the first `given` drawn by the model. A temperature of 0 is greedy.

    Only the mixers' states pass between tokens, so a recurrent model needs constant memory.
    """
    backbone = model.backbone

    def advance(carry: tuple[Any, Array], now: tuple[Array, Array]) -> tuple[Any, Array]:
        (state, drawn), (place, known) = carry, now
        token = jnp.where(place < given, known, drawn)
        state, logits = backbone.step(params, state, token[None])
        noise = jax.random.gumbel(jax.random.fold_in(key, place), logits.shape)
        return (state, jnp.argmax(logits + temperature * noise).astype(ids.dtype)), token

    start = backbone.init_state(len(ids)), ids[0]
    return jax.lax.scan(advance, start, (jnp.arange(len(ids)), ids))[1]
