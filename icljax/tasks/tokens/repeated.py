"""Random tokens, said twice: the test for induction heads of Olsson et al. 2022."""

from typing import Annotated

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from icljax.core import FieldError, Prompt, Range, TokenSequence, register
from icljax.core.shapes import Domain, Function, Index, Key
from icljax.core.tokens import Length
from icljax.tasks.tokens.recall import Ids, Solvable


@register("repeated_tokens")
class RepeatedTokens(Solvable):
    """`points // 2` random tokens, and then the same again. The repeat is scored."""

    vocabulary: Annotated[int, Range(2, 2**18)] = 256
    points: Length = 60

    def check(self) -> None:
        if self.points < 4:
            raise FieldError("points", "must be at least 4.")

    @property
    def most_scored(self) -> int:
        return self.points - self.points // 2

    def sample_function(self, key: Key, domain: Domain, active: Float[Array, "D"]) -> Function:
        return jax.random.randint(key, (self.points // 2,), 0, self.vocabulary)

    def sample_sequence(self, key: Key, function: Function) -> TokenSequence:
        ids = function[jnp.arange(self.points + 1) % len(function)]
        return TokenSequence(ids[:-1], ids[1:], jnp.arange(self.points) >= len(function))

    def answer(self, ids: Ids, position: Index) -> Array:
        return ids[position + 1 - self.points // 2]

    def induction_pattern(self, prompt: Prompt) -> Float[Array, "N N"]:
        """For `analysis.head_scores`: the repeat's mean attention to the token that came next."""
        places, period = jnp.arange(len(prompt.x)), self.points // 2
        return (places[:, None] - places == period - 1) * prompt.weights[:, None] / self.most_scored
