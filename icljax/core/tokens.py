"""Sequences of integer ids, in which a learner predicts a token at each scored position."""

import abc
import dataclasses
import functools
from typing import Annotated, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from icljax.core.errors import FieldError
from icljax.core.limits import Length, Range
from icljax.core.prompt import Prompt
from icljax.core.registry import kind_of
from icljax.core.shapes import Domain, Function, Index, Inputs, Key, Outputs
from icljax.core.task import Sample, Task, active_coordinates
from icljax.core.token_target import Tokens, distribution

Vocabulary = Annotated[int, Range(2, 65_536)]


class TokenSequence(NamedTuple):
    """What a token task draws.

    Attributes:
      ids: What a learner reads.
      targets: What it should predict once it has read `ids[: i + 1]`.
      scored: Which positions count. By default, all.
      probabilities: The true distribution of each target, if it is random and known.
      candidates: The distinct ids that those probabilities are of. By default, 0 to K − 1.
    """

    ids: Int[Array, "N"]
    targets: Int[Array, "N"]
    scored: Bool[Array, "N"] | None = None
    probabilities: Float[Array, "N K"] | None = None
    candidates: Int[Array, "N K"] | None = None


class TokenTask(Task):
    """Draws a function, such as a table of transitions, and then a sequence that follows it.

    A subclass defines `sample_function` and `sample_sequence`. In a prompt, `x` holds the ids and
    `y` the targets, both as `[points, 1]` integers.

    >>> class Counting(TokenTask):
    ...     def sample_function(self, key, domain, active):
    ...         return jax.random.randint(key, (), 1, 4)
    ...
    ...     def sample_sequence(self, key, stride):
    ...         ids = stride * jnp.arange(self.points + 1) % self.vocabulary
    ...         return TokenSequence(ids[:-1], ids[1:])
    >>> Counting(vocabulary=10, points=6).sample(jax.random.key(0)).prompt.x.shape
    (6, 1)

    Attributes:
      points: The length of a sequence.
      vocabulary: Ids run from 0 to one less than this.
      scored_by: The name of the default metric.
    """

    scored_by: ClassVar[str] = "accuracy"

    dim: int = dataclasses.field(default=1, init=False)
    noise: float = dataclasses.field(default=0.0, init=False)
    points: Length = 64
    vocabulary: Vocabulary = 16

    independent_inputs = False

    @abc.abstractmethod
    def sample_sequence(self, key: Key, function: Function) -> TokenSequence:
        """One sequence of `points` tokens."""

    @property
    def target(self) -> Tokens:
        return Tokens(self.vocabulary)

    @property
    def references(self) -> tuple[str, ...]:
        return ("uniform", "unigram", "bigram")

    @property
    def most_scored(self) -> int | None:
        """Under a mask, every position by default. A subclass with a tighter bound runs faster."""
        return self.points if self._has_mask else None

    @functools.cached_property
    def _has_mask(self) -> bool:
        return jax.eval_shape(self.sample, jax.random.key(0)).prompt.scored is not None

    @property
    def metric_name(self) -> str:
        return self.scored_by

    def metric(self, prediction: Outputs, truth: Outputs) -> Float[Array, "N"]:
        return self.target.metrics[self.scored_by](prediction, truth)

    def truth(self, function: Function, x: Inputs) -> Outputs:
        raise FieldError("task", "a token has no label apart from its sequence. Use `sample`.")

    def sample(
        self, key: Key, domain: Domain = None, *, n: Index | None = None, dims: Index | None = None
    ) -> Sample:
        domain_key, function_key, sequence_key, _ = jax.random.split(key, 4)
        if domain is None:
            domain = self.sample_domain(domain_key)
        function = self.sample_function(function_key, domain, active_coordinates(1, None))
        drawn = self._checked(self.sample_sequence(sequence_key, function))
        x, y = (jnp.asarray(part, jnp.int32)[:, None] for part in drawn[:2])
        scored = None if drawn.scored is None else jnp.asarray(drawn.scored, float)
        count = jnp.asarray(self.points if n is None else n, jnp.int32)
        truth = distribution(y, jnp.ones(y.shape))
        if drawn.probabilities is not None:
            every = jnp.arange(drawn.probabilities.shape[1])
            ids = every if drawn.candidates is None else drawn.candidates
            truth = distribution(ids, drawn.probabilities)
        return Sample(Prompt(x, y, count, scored), truth, function)

    def _checked(self, drawn: TokenSequence) -> TokenSequence:
        def refuse(problem: str) -> FieldError:
            return FieldError("task", f"sample_sequence of {kind_of(type(self))!r} must {problem}.")

        if not isinstance(drawn, TokenSequence):
            raise refuse("return icljax.TokenSequence(ids, targets)")
        for name, part in drawn._asdict().items():
            rank = 2 if name in ("probabilities", "candidates") else 1
            if part is not None and (jnp.ndim(part), jnp.shape(part)[:1]) != (rank, (self.points,)):
                wanted = f"[{self.points}{', K' * (rank - 1)}]"
                raise refuse(f"give {name} of shape {wanted}, not {list(jnp.shape(part))}")
        if any(jnp.issubdtype(jnp.result_type(part), jnp.inexact) for part in drawn[:2]):
            raise refuse("give integer ids and targets")
        return drawn
