"""Markov chains with a new table of transitions in each prompt: Edelman et al. 2024."""

from typing import Annotated

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from icljax.core import FieldError, Prompt, Range, TokenSequence, TokenTask, register
from icljax.core.limits import Fraction, Length
from icljax.core.shapes import Domain, Key, Vector
from icljax.core.tokens import Vocabulary

Transitions = Float[Array, "states vocabulary"]

_MAX_TRANSITIONS = 2**20
_MIXING_STEPS = 64


@register("markov_chain")
class MarkovChain(TokenTask):
    """Each token depends on the last `order`. The chain starts from its stationary distribution.

    Each row of the table is drawn from Dirichlet(1, …, 1).

    Attributes:
      domain_share: The share of a table that comes from one which its whole domain has in common.
    """

    scored_by = "kl"

    vocabulary: Vocabulary = 2
    points: Length = 100
    order: Annotated[int, Range(1, 19)] = 1
    domain_share: Fraction = 0.0

    def check(self) -> None:
        if self.vocabulary ** (self.order + 1) > _MAX_TRANSITIONS:
            raise FieldError(
                "order",
                f"{self.vocabulary:,} tokens at order {self.order} make over "
                f"{_MAX_TRANSITIONS:,} transitions. Lower it, or the vocabulary.",
            )

    @property
    def references(self) -> tuple[str, ...]:
        return ("uniform", "unigram", "bigram", "trigram", "ngram")[: self.order + 2]

    def _table(self, key: Key) -> Transitions:
        weights = jax.random.exponential(key, (self.vocabulary**self.order, self.vocabulary))
        return weights / weights.sum(axis=1, keepdims=True)

    def sample_domain(self, key: Key) -> Domain:
        return self._table(key) if self.domain_share else None

    def sample_function(self, key: Key, domain: Domain, active: Vector) -> Transitions:
        table = self._table(key)
        return table if domain is None else table + self.domain_share * (domain - table)

    def stationary(self, table: Transitions) -> Float[Array, "states"]:
        """The stationary distribution. A state is the last `order` tokens, read as digits."""

        def mix(_: int, shares: Array) -> Array:
            moved = (shares[:, None] * table).reshape(self.vocabulary, -1).sum(axis=0)
            return 0.2 * shares + 0.8 * moved  # Staying put at times damps a periodic chain.

        return jax.lax.fori_loop(0, _MIXING_STEPS, mix, jnp.full(len(table), 1 / len(table)))

    def sample_sequence(self, key: Key, function: Transitions) -> TokenSequence:
        (start_key, key), size = jax.random.split(key), self.vocabulary
        borders = jnp.cumsum(function, axis=1)[:, :-1]

        def advance(state: Array, chance: Array) -> tuple[Array, tuple[Array, Array]]:
            token = (chance >= borders[state]).sum()
            return (state * size + token) % len(function), (state, token)

        start = jax.random.categorical(start_key, jnp.log(self.stationary(function)))
        states, tokens = jax.lax.scan(advance, start, jax.random.uniform(key, (self.points,)))[1]
        return TokenSequence(states % size, tokens, probabilities=function[states])

    def induction_pattern(self, prompt: Prompt) -> Float[Array, "N N"]:
        """For `analysis.head_scores`: attention to tokens that followed the present context.

        It is a mean over the later half of the queries. Attending by token alone scores 0. So does
        attending to neighbours, since the nearest tenth of the sequence is left out.
        """
        ids, places = prompt.x[:, 0], jnp.arange(len(prompt.x))
        far = (places >= self.order) & (places < places[:, None] - len(ids) // 10)
        follows = far
        for lag in range(self.order):
            follows &= jnp.roll(ids, lag)[:, None] == jnp.roll(ids, lag + 1)
        same_token = (ids[:, None] == ids).astype(float)
        expected = (follows @ same_token) / (far @ same_token).clip(1)
        late = places[:, None] >= len(ids) // 2
        return late * far * (follows - expected) / late.sum()
