"""Recalling the value that followed a key: Arora et al. 2023 (Zoology), Poli et al. 2024 (MAD)."""

import abc
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from icljax.core import FieldError, Prompt, Range, TokenSequence, TokenTask, register
from icljax.core.limits import Fraction, Length, Size
from icljax.core.shapes import Domain, Function, Index, Key, Vector
from icljax.core.tokens import Vocabulary
from icljax.tasks.tokens.draws import distinct, weighted

Ids = Int[Array, "N"]


class Solvable(TokenTask):
    """A task whose scored targets follow from the ids alone, by a rule that `Solver` applies."""

    references = ("solver", "uniform")

    @abc.abstractmethod
    def answer(self, ids: Ids, position: Index) -> Int[Array, ""]:
        """The target at a scored position, from the ids up to it."""

    def _require(self, field: str, least: int, parts: str) -> None:
        """Refuses a field that is too small for these parts of a sequence."""
        if getattr(self, field) < least:
            raise FieldError(field, f"{parts} need {least}. Raise it.")


class Pairs(NamedTuple):
    """Keys, and the value of each."""

    keys: Int[Array, "pairs ..."]
    values: Int[Array, "pairs ..."]


def _after_first(ids: Ids, position: Index) -> Int[Array, ""]:
    """The token that followed the first appearance of the one at `position`."""
    return ids[jnp.minimum(jnp.argmax(ids == ids[position]) + 1, position)]


@register("associative_recall")
class AssociativeRecall(Solvable):
    """Multi-query associative recall: `pairs` of key and value, and then each key asked once.

    Keys come from the lower half of the vocabulary, and values from the upper. Only the queries
    are scored, and no value is written after them.

    Attributes:
      power: The queries take every second position, the jth of those with a weight of j^−power.
      random_filler: Fills the other positions with any tokens, and not with 0.
    """

    vocabulary: Vocabulary = 8192
    pairs: Size = 4
    power: Annotated[float, Range(0, 8)] = 0.99
    random_filler: bool = False

    def check(self) -> None:
        self._require("points", 4 * self.pairs, f"{self.pairs} pairs")
        self._require("vocabulary", 2 * self.pairs + 2, f"{self.pairs} pairs")

    @property
    def most_scored(self) -> int:
        return self.pairs

    def sample_function(self, key: Key, domain: Domain, active: Vector) -> Pairs:
        half, (first, second) = self.vocabulary // 2, jax.random.split(key)
        values = half + distinct(second, self.pairs, self.vocabulary - half)
        return Pairs(1 + distinct(first, self.pairs, half - 1), values)

    def sample_sequence(self, key: Key, function: Pairs) -> TokenSequence:
        (slot_key, filler_key), start = jax.random.split(key), 2 * self.pairs
        slots = jnp.arange(1, (self.points - start) // 2 + 1)
        asked = start + 2 * weighted(slot_key, self.pairs, -self.power * jnp.log(slots))
        ids = blank = jnp.zeros(self.points, jnp.int32)
        if self.random_filler:
            ids = jax.random.randint(filler_key, ids.shape, 0, self.vocabulary, ids.dtype)
        keys, values = (part.astype(ids.dtype) for part in function)
        ids = ids.at[:start].set(jnp.stack([keys, values], axis=1).ravel()).at[asked].set(keys)
        return TokenSequence(ids, blank.at[asked].set(values), blank.at[asked].set(1) > 0)

    def answer(self, ids: Ids, position: Index) -> Int[Array, ""]:
        return _after_first(ids, position)


@register("recall")
class Recall(Solvable):
    """A stream of pairs whose keys recur. The value of a key that has been seen is scored.

    The last key is always one that has.

    Attributes:
      noise_tokens: How many of the vocabulary's last ids are noise, and not keys or values.
      noise_share: The chance that a pair is two tokens of noise.
    """

    points: Length = 128
    noise_tokens: Annotated[int, Range(0)] = 0
    noise_share: Fraction = 0.0

    def check(self) -> None:
        if self._keys < 1:
            raise FieldError("vocabulary", f"must be at least {self.noise_tokens + 2}. Raise it.")
        if self.noise_share and not self.noise_tokens:
            raise FieldError("noise_tokens", "noise_share needs some. Set it to 1 or more.")
        self._require("points", 3, "a pair and a query")

    @property
    def _keys(self) -> int:
        return (self.vocabulary - self.noise_tokens) // 2

    @property
    def most_scored(self) -> int:
        return (self.points - 1) // 2

    def sample_function(self, key: Key, domain: Domain, active: Vector) -> Int[Array, "keys"]:
        last = self.vocabulary - self.noise_tokens
        return jax.random.randint(key, (self._keys,), self._keys, last)

    def sample_sequence(self, key: Key, function: Int[Array, "keys"]) -> TokenSequence:
        draws, count = jax.random.split(key, 4), (self.points + 1) // 2
        places = jnp.arange(count)
        noisy = jax.random.bernoulli(draws[0], self.noise_share, (count,))
        noisy &= (places > 0) & (places < count - 1)
        keys = jax.random.randint(draws[1], (count,), 0, self._keys)
        repeated = jax.random.categorical(draws[2], jnp.where(noisy[:-1], -jnp.inf, 0))
        keys = keys.at[-1].set(keys[repeated])
        noise = self.vocabulary - 1 - jax.random.randint(draws[3], (count, 2), 0, self.noise_tokens)
        pairs = jnp.where(noisy[:, None], noise, jnp.stack([keys, function[keys]], axis=1))
        seen = ~noisy & (jnp.argmax(pairs[:, :1] == pairs[:, 0], axis=1) < places)
        ids, scored = pairs.ravel(), jnp.stack([seen, seen & False], axis=1).ravel()
        return TokenSequence(*(part[: self.points] for part in (ids, jnp.roll(ids, -1), scored)))

    def answer(self, ids: Ids, position: Index) -> Int[Array, ""]:
        return _after_first(ids, position)


@register("noisy_recall")
class NoisyRecall(Recall):
    """Recall in which a fifth of the pairs are noise."""

    vocabulary: Vocabulary = 32
    noise_tokens: Annotated[int, Range(0)] = 16
    noise_share: Fraction = 0.2


@register("fuzzy_recall")
class FuzzyRecall(Solvable):
    """Recall in which keys and values each take from 1 to `longest` tokens.

    Every token of a value is scored if its key has been seen. The last key has the full length, and
    has been. The last id of the vocabulary pads the start.
    """

    points: Length = 128
    longest: Annotated[int, Range(1, 16)] = 3

    def check(self) -> None:
        self._require("vocabulary", 3, "a key, a value and padding")
        self._require("points", 4 * self.longest, "two pairs")

    @property
    def _keys(self) -> int:
        return (self.vocabulary - 1) // 2

    def sample_function(self, key: Key, domain: Domain, active: Vector) -> Pairs:
        """More pairs than can fit, in their order. −1 fills out a short key or value."""
        draws, shape = jax.random.split(key, 4), (self.points // 2 + 1, self.longest)
        lengths = jax.random.randint(draws[0], (2, shape[0], 1), 1, self.longest + 1)
        used = jnp.arange(self.longest) < lengths.at[0, -1].set(self.longest)
        keys = jnp.where(used[0], jax.random.randint(draws[1], shape, 0, self._keys), -1)
        values = jax.random.randint(draws[2], shape, self._keys, self.vocabulary - 1)
        back = jax.random.randint(draws[3], (), 2, self.points // (2 * self.longest) + 1)
        keys = keys.at[-back].set(keys[-1])
        return Pairs(keys, jnp.where(used[1], values, -1)[_same_rows(keys).argmax(axis=1)])

    def sample_sequence(self, key: Key, function: Pairs) -> TokenSequence:
        cells, total = jnp.concatenate(function, axis=1), self.points + 1
        fits = jnp.cumsum((cells >= 0).sum(axis=1)[::-1])[::-1] <= total
        seen = (jnp.tril(_same_rows(function.keys), -1) & fits).any(axis=1)
        kept = ((cells >= 0) & fits[:, None]).ravel()
        places = jnp.where(kept, total - jnp.cumsum(kept[::-1])[::-1], total)
        ids = jnp.full(total, self.vocabulary - 1).at[places].set(cells.ravel(), mode="drop")
        known = (seen[:, None] & (cells >= self._keys)).ravel()
        scored = jnp.zeros(total, bool).at[places].set(known, mode="drop")
        return TokenSequence(ids[:-1], ids[1:], scored[1:])

    def answer(self, ids: Ids, position: Index) -> Int[Array, ""]:
        places, is_key = jnp.arange(len(ids)), ids < self._keys
        starts = is_key & ((places == 0) | ~jnp.roll(is_key, 1))
        start = jnp.max(places * (starts & (places <= position)))
        length, offsets = position + 1 - start, jnp.arange(2 * self.longest)
        spans = jnp.take(ids, places[:, None] + offsets, mode="clip")
        alike = ((spans == spans[start]) | (offsets >= length)).all(axis=1)
        following = jnp.take(ids, jnp.minimum(places + length, position))
        return following[jnp.argmax(starts & alike & (places < start) & (following >= self._keys))]


def _same_rows(rows: Int[Array, "pairs longest"]) -> Array:
    return (rows[:, None] == rows).all(axis=2)


@register("selective_copying")
class SelectiveCopying(Solvable):
    """`copied` tokens among blanks, then a copy token, and a scored blank for each to go in.

    The blank and the copy token are the last two ids.
    """

    points: Length = 256
    copied: Size = 16

    def check(self) -> None:
        self._require("vocabulary", 3, "a token, the blank and the copy token")
        self._require("points", 2 * self.copied + 1, f"{self.copied} tokens")

    @property
    def most_scored(self) -> int:
        return self.copied

    def sample_function(self, key: Key, domain: Domain, active: Vector) -> Int[Array, "copied"]:
        return jax.random.randint(key, (self.copied,), 0, self.vocabulary - 2)

    def sample_sequence(self, key: Key, function: Int[Array, "copied"]) -> TokenSequence:
        cue, blanks = self.points - self.copied - 1, jnp.full(self.points, self.vocabulary - 2)
        ids = blanks.at[jnp.sort(distinct(key, self.copied, cue))].set(function)
        targets, scored = blanks.at[cue + 1 :].set(function), jnp.arange(self.points) > cue
        return TokenSequence(ids.at[cue].set(self.vocabulary - 1), targets, scored)

    def answer(self, ids: Ids, position: Index) -> Int[Array, ""]:
        wanted = position - jnp.argmax(ids == self.vocabulary - 1)
        return ids[jnp.argmax(jnp.cumsum(ids < self.vocabulary - 2) == wanted)]


@register("repeated_tokens")
class RepeatedTokens(Solvable):
    """`points // 2` random tokens, and then the same again. The repeat is scored.

    It is the test for induction heads of Olsson et al. 2022.
    """

    vocabulary: Annotated[int, Range(2, 2**18)] = 256
    points: Length = 60

    def check(self) -> None:
        if self.points < 4:
            raise FieldError("points", "must be at least 4.")

    @property
    def most_scored(self) -> int:
        return self.points - self.points // 2

    def sample_function(self, key: Key, domain: Domain, active: Vector) -> Function:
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
