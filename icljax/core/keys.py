"""Random keys, named by what they are for."""

import zlib

import jax
import jax.numpy as jnp

from icljax.core.limits import checked_count
from icljax.core.shapes import Index, Key


def checked_seed(seed: object) -> int:
    """Refuses a seed that does not fit 32 bits, which JAX would silently make equal to another."""
    return checked_count("seed", seed, 0, 2**32 - 1)


def stream(seed: int, name: str) -> Key:
    """The root key of one use of a seed, such as "train" or "test". Streams are independent."""
    if not isinstance(seed, jax.Array):
        seed = checked_seed(seed)
    return jax.random.fold_in(jax.random.key(seed), zlib.crc32(name.encode()))


def numbered(key: Key, count: int, start: Index = 0) -> Key:
    """Keys number `start` to `start + count - 1` of `key`.

    Key i is the same however a range is cut, so microbatches, devices and evaluation chunks
    never change which prompts are drawn.
    """
    return jax.vmap(jax.random.fold_in, (None, 0))(key, start + jnp.arange(count))
