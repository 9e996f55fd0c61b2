"""Strings of a regular language that is new in each prompt: Akyürek et al. 2024 (RegBench)."""

from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from icljax.core import Range, TokenSequence, TokenTask, register
from icljax.core.limits import Length, Size
from icljax.core.shapes import Domain, Key, Vector
from icljax.tasks.tokens.draws import weighted

_EDGES = 3


class Automaton(NamedTuple):
    """State s has `edges[s]` edges. Edge e writes `symbols[s, e]` and goes to `targets[s, e]`."""

    edges: Int[Array, "states"]
    symbols: Int[Array, "states 3"]
    targets: Int[Array, "states 3"]


@register("regular_language")
class RegularLanguage(TokenTask):
    """Uniform walks from the start of a random automaton, each after a separator.

    An automaton has at least 4 states and 4 symbols. A state has 1 to 3 edges, with different
    symbols and targets, and no loop. The separator is the last id. It also pads the end, and is
    never a scored target. Strings that do not fit the `points` are cut off.

    Attributes:
      most_states: The number of states is uniform up to this.
      strings: A prompt has from half this many, rounded up, to this many.
      longest: A string's length is uniform from 1 to this.
    """

    scored_by = "legal"

    vocabulary: Annotated[int, Range(5, 1024)] = 19
    points: Length = 950
    most_states: Annotated[int, Range(4, 1024)] = 12
    strings: Annotated[int, Range(2, 16_384)] = 19
    longest: Size = 49

    references = ("uniform", "backoff_bigram", "backoff_trigram")

    @property
    def separator(self) -> int:
        """The id before each string."""
        return self.vocabulary - 1

    def sample_function(self, key: Key, domain: Domain, active: Vector) -> Automaton:
        draws, places, size = jax.random.split(key, 6), jnp.arange(self.most_states), self.separator
        states = jax.random.randint(draws[0], (), 4, self.most_states + 1)
        letters = jax.random.randint(draws[2], (), 4, size + 1)
        alphabet = jax.random.permutation(draws[1], size) < letters

        def choose(key: Key, allowed: Array) -> Array:
            each = jax.vmap(lambda key, row: weighted(key, _EDGES, jnp.where(row, 0, -jnp.inf)))
            return each(jax.random.split(key, len(places)), allowed)

        return Automaton(
            jax.random.randint(draws[3], places.shape, 1, _EDGES + 1),
            choose(draws[4], jnp.tile(alphabet, (len(places), 1))),
            choose(draws[5], (places < states) & (places != places[:, None])),
        )

    def sample_sequence(self, key: Key, function: Automaton) -> TokenSequence:
        draws, places = jax.random.split(key, 3), jnp.arange(1, self.points + 1)
        count = jax.random.randint(draws[0], (), (self.strings + 1) // 2, self.strings + 1)
        lengths = jax.random.randint(draws[1], (self.strings,), 1, self.longest + 1)
        ends = jnp.cumsum(lengths + 1)
        in_string = ~(places[:, None] == ends).any(axis=1) & (places < ends[count - 1])

        def advance(state: Array, now: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array]]:
            goes_on, chance = now
            edge = (chance * function.edges[state]).astype(jnp.int32)
            symbol = jnp.where(goes_on, function.symbols[state, edge], self.separator)
            return jnp.where(goes_on, function.targets[state, edge], 0), (state, symbol)

        chances = jax.random.uniform(draws[2], places.shape)
        states, targets = jax.lax.scan(advance, jnp.int32(0), (in_string, chances))[1]
        edges = function.edges[states, None]
        return TokenSequence(
            jnp.concatenate([jnp.array([self.separator]), targets[:-1]]),
            targets,
            in_string,
            (jnp.arange(_EDGES) < edges) / edges,
            function.symbols[states],
        )
