"""A predicted distribution over a real label."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from icljax.core.errors import InputError

_HALVINGS = 64


class Density(NamedTuple):
    """For each query, a mixture of Gaussians. The parts are JAX's arrays or NumPy's.

    >>> standard = Density(np.zeros((1, 1)), np.zeros((1, 1)), np.ones((1, 1)))
    >>> standard.quantile([0.5, 0.975]).round(2) + 0
    array([[0.  , 1.96]])
    """

    log_weights: Float[Any, "Q components"]
    means: Float[Any, "Q components"]
    deviations: Float[Any, "Q components"]

    @classmethod
    def from_outputs(cls, outputs: Float[Array, "Q 3*components"]) -> "Density":
        """The mixture given by a network's logits, means and log deviations, side by side."""
        logits, means, spreads = jnp.split(outputs, 3, axis=-1)
        return cls(jax.nn.log_softmax(logits), means, jnp.exp(12 * jnp.tanh(spreads / 12)))

    @property
    def mean(self) -> Float[Any, "Q"]:
        """The expected label."""
        return (math.e**self.log_weights * self.means).sum(axis=-1)

    @property
    def variance(self) -> Float[Any, "Q"]:
        """The variance of the label, noise included."""
        squares = self.deviations**2 + (self.means - self.mean[..., None]) ** 2
        return (math.e**self.log_weights * squares).sum(axis=-1)

    def log_density(self, y: ArrayLike) -> Float[Any, "Q"]:
        """The log density at one label for each query, in nats."""
        xp = self.means.__array_namespace__()
        if (y := xp.asarray(y)).shape != self.means.shape[:-1]:
            raise InputError(f"y must hold {len(self.means)} labels, not shape {list(y.shape)}.")
        standard = (y[..., None] - self.means) / self.deviations
        terms = self.log_weights - standard**2 / 2 - xp.log(self.deviations)
        total = np.logaddexp.reduce if xp is np else jax.nn.logsumexp
        return total(terms, axis=-1) - math.log(2 * math.pi) / 2

    def quantile(self, levels: ArrayLike) -> Float[np.ndarray, "Q *levels"]:
        """The labels below which these shares of each distribution lie, by bisection in NumPy."""
        from scipy.special import ndtr, ndtri

        levels = np.asarray(levels, float)
        if not ((levels > 0) & (levels < 1)).all():
            raise InputError("levels must lie between 0 and 1, as in [0.05, 0.95].")
        logs, means, deviations = (np.asarray(part, float)[:, None] for part in self)
        # A mixture's quantile lies between those of its components.
        each = means + deviations * ndtri(levels.reshape(-1, 1))
        low, high = each.min(axis=-1), each.max(axis=-1)
        weights = np.exp(logs) / np.exp(logs).sum(axis=-1, keepdims=True)
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            shares = (weights * ndtr((middle[..., None] - means) / deviations)).sum(axis=-1)
            low, high = np.where(shares < levels.ravel(), (middle, high), (low, middle))
        return low.reshape(len(means), *levels.shape)

    def scaled(self, factor: Any, shift: Any) -> "Density":
        """The distribution of `factor * y + shift`, for a positive factor."""
        return Density(self.log_weights, factor * self.means + shift, factor * self.deviations)
