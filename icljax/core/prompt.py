"""The labelled examples that a learner sees."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool

from icljax.core.shapes import Index, Inputs, Outputs


class Prompt(NamedTuple):
    """Examples `(x[i], y[i])`. The row count N is static, and only the first `n` rows count."""

    x: Inputs
    y: Outputs
    n: Index

    @property
    def mask(self) -> Bool[Array, "N"]:
        """Which rows count."""
        return jnp.arange(len(self.x)) < self.n

    def first(self, n: Index) -> "Prompt":
        """The first `n` examples, at the same static shape."""
        return self._replace(n=jnp.minimum(n, self.n))

    def zero_padded(self) -> "Prompt":
        """The same prompt with zeros in the rows that do not count, even if they held NaN."""
        keep = self.mask[:, None]
        return Prompt(jnp.where(keep, self.x, 0), jnp.where(keep, self.y, 0), self.n)
