"""The transformer of Wu et al. 2025's proofs, whose weights are written down and not learned.

The paper's tokens are columns. Here they are rows, as everywhere else.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from icljax.core import Prompt
from icljax.core.shapes import Hidden
from icljax.models.attention import l1_normalised

Token = Float[Array, "W"]


@dataclasses.dataclass(frozen=True)
class ReluStack:
    """Matrices with a ReLU between each two."""

    matrices: tuple[Float[np.ndarray, "outputs inputs"], ...]

    def __call__(self, token: Token) -> Token:
        for matrix in self.matrices[:-1]:
            token = jax.nn.relu(matrix @ token)
        return self.matrices[-1] @ token


class Layer(NamedTuple):
    """Z + σ(P Z norm₁(Zᵀ Q Z)): equations 11 and 16. Every token sees every other."""

    p: Float[np.ndarray, "W W"]
    q: Float[np.ndarray, "W W"]
    sigma: Callable[[Token], Token] = lambda token: token

    def __call__(self, z: Hidden) -> Hidden:
        weights = l1_normalised(z @ self.q.T @ z.T)
        return z + jax.vmap(self.sigma)(weights @ z @ self.p.T)


class FeedForward(NamedTuple):
    """Z + σ(Z): a usual transformer's feed-forward block, which reads each token itself."""

    sigma: Callable[[Token], Token]

    def __call__(self, z: Hidden) -> Hidden:
        return z + jax.vmap(self.sigma)(z)


class ExplicitTransformer(NamedTuple):
    """Layers, and the readout W_r of equation 12.

    A token is [x | one-hot label | query flag | scratch], and `names` says what each entry holds.
    """

    layers: tuple[Layer | FeedForward, ...]
    readout: Float[np.ndarray, "C W"]
    names: tuple[str, ...]

    def tokens(self, prompt: Prompt, query: Float[Array, "D"]) -> list[Hidden]:
        """Z₀ to Z_M. The query is the last token, and padding is tokens of zeros."""
        x, y, _ = prompt.zero_padded()
        z = jnp.zeros((len(x) + 1, len(self.names)), x.dtype)
        z = z.at[:-1, : x.shape[1] + y.shape[1]].set(jnp.concatenate([x, y], axis=1))
        states = [z.at[-1, : len(query)].set(query).at[-1, len(query) + y.shape[1]].set(1)]
        with jax.default_matmul_precision("highest"):
            for layer in self.layers:
                states.append(layer(states[-1]))
        return states

    def __call__(self, prompt: Prompt, query: Float[Array, "D"]) -> Float[Array, "C"]:
        return jnp.dot(self.readout, self.tokens(prompt, query)[-1][-1], precision="highest")
