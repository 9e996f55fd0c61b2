"""The labelled examples that a learner sees."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from icljax.core.shapes import Index, Inputs, Outputs


class _Examples(NamedTuple):
    x: Inputs
    y: Outputs
    n: Index


class Prompt(_Examples):
    """Examples `(x[i], y[i])`. The row count N is static, and only the first `n` rows count.

    It unpacks as `x, y, n = prompt`. Optional parts are attributes, which `_replace` keeps.

    Attributes:
      scored: How much each row's prediction weighs in the loss. By default all weigh the same.
    """

    scored: Float[Array, "N"] | None = None

    def __new__(
        cls, x: Inputs, y: Outputs, n: Index, scored: Float[Array, "N"] | None = None
    ) -> "Prompt":
        prompt = super().__new__(cls, x, y, n)
        prompt.scored = scored
        return prompt

    def _replace(self, **changes: Any) -> "Prompt":  # type: ignore[misc]
        parts: dict[str, Any] = self._asdict() | {"scored": self.scored}
        return Prompt(**parts | changes)

    @property
    def mask(self) -> Bool[Array, "N"]:
        """Which rows count."""
        return jnp.arange(len(self.x)) < self.n

    @property
    def weights(self) -> Float[Array, "N"]:
        """Each row's weight in the loss, which is zero for a row that does not count."""
        return jnp.where(self.mask, 1.0 if self.scored is None else self.scored, 0)

    def scored_rows(self, count: int) -> Int[Array, "count"]:
        """The numbers of the first `count` rows with a positive weight, padded with −1."""
        return jnp.nonzero(self.weights > 0, size=count, fill_value=-1)[0]

    def first(self, n: Index) -> "Prompt":
        """The first `n` examples, at the same static shape."""
        return self._replace(n=jnp.minimum(n, self.n))

    def cut(self, rows: int) -> "Prompt":
        """The first `rows` rows, in shorter arrays."""
        scored = None if self.scored is None else self.scored[:rows]
        return Prompt(self.x[:rows], self.y[:rows], jnp.minimum(self.n, rows), scored)

    def zero_padded(self) -> "Prompt":
        """The same prompt with zeros in the rows that do not count, even if they held NaN."""
        keep = self.mask[:, None]
        return self._replace(x=jnp.where(keep, self.x, 0), y=jnp.where(keep, self.y, 0))


_PARTS = (*Prompt._fields, "scored")
jax.tree_util.register_pytree_with_keys(
    Prompt,
    lambda prompt: ([(jax.tree_util.GetAttrKey(p), getattr(prompt, p)) for p in _PARTS], None),
    lambda _, parts: Prompt(*parts),
)
