"""Reference learners for token tasks: counting n-grams in the prompt, or a task's own rule."""

import abc
import dataclasses
from typing import Annotated

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from icljax.core import FieldError, Learner, Prompt, Range, kind_of, register
from icljax.core.limits import Positive
from icljax.core.shapes import Answers, Index, Outputs, Params, Queries
from icljax.core.targets import MIN_PROBABILITY
from icljax.tasks import Mixture, Solvable
from icljax.tasks.wrappers import nested

Ids = Int[Array, "N"]
Probabilities = Float[Array, "vocabulary"]
Length = Annotated[int, Range(1, 64)]


class TokenRule(Learner):
    """Predicts from the ids alone, with nothing to train. A subclass defines `probabilities`."""

    def check(self) -> None:
        if not self.task.target.vocabulary:
            name = kind_of(type(self))
            raise FieldError(
                "kind", f"{name!r} needs a token task. Use one such as 'markov_chain'."
            )

    @abc.abstractmethod
    def probabilities(self, ids: Ids, position: Index) -> Probabilities:
        """The distribution of the target at `position`. Later ids are zeros."""

    def _logits(self, ids: Ids, position: Index) -> Float[Array, "vocabulary"]:
        seen = jnp.where(jnp.arange(len(ids)) <= position, ids, 0)
        return jnp.log(self.probabilities(seen, position).clip(MIN_PROBABILITY))

    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        ids = jnp.pad(prompt.x[:, 0], (0, 1))
        sequences = jax.vmap(ids.at[prompt.n].set)(x_query[:, 0])
        return jax.vmap(self._logits, (0, None))(sequences, prompt.n)

    def prequential_at(self, params: Params, prompt: Prompt, rows: Int[Array, "Q"]) -> Answers:
        return jax.vmap(self._logits, (None, 0))(prompt.x[:, 0], rows)

    def prequential(self, params: Params, prompt: Prompt) -> Outputs:
        return self.prequential_at(params, prompt, jnp.arange(len(prompt.x)))


@register("uniform")
class Uniform(TokenRule):
    """Every token is as likely as any other."""

    def probabilities(self, ids: Ids, position: Index) -> Probabilities:
        return jnp.full(self.task.target.outputs, 1 / self.task.target.outputs)


@register("solver")
class Solver(TokenRule):
    """The exact answer, by the rule of a `Solvable` task."""

    def check(self) -> None:
        if not isinstance(nested(self.task)[-1], Solvable):
            raise FieldError("kind", "'solver' needs a task with an `answer`, such as 'recall'.")

    def probabilities(self, ids: Ids, position: Index) -> Probabilities:
        answer = nested(self.task)[-1].answer(ids, position)  # type: ignore[attr-defined]
        return jnp.zeros(self.task.target.outputs).at[answer].set(1)


@register("ngram")
class NGram(TokenRule):
    """Counts what followed the last n − 1 tokens earlier in the prompt.

    With the defaults it is the Bayes rule of a Markov chain, but for what the first tokens tell.
    If the task has a `separator`, that is never predicted, and no context reaches back past one.

    Attributes:
      n: By default, one more than the task's `order`, or else 2.
      prior: Added to the count of each token.
    """

    n: Length | None = None
    prior: Positive = 1.0

    def counts(self, ids: Ids, position: Index) -> list[Float[Array, "vocabulary"]]:
        """How often each token followed the last 0, 1, …, n − 1 tokens."""
        root = nested(self.task)[-1]
        root = nested(root.tasks[0])[-1] if isinstance(root, Mixture) else root
        separator, places = getattr(root, "separator", -1), jnp.arange(len(ids))
        alike, open_ended = (places <= position) & (ids != separator), jnp.array(True)
        matches = [alike]
        for lag in range(1, self.n or getattr(root, "order", 1) + 1):
            before = jnp.where(places >= lag, jnp.roll(ids, lag), separator)
            recent = jnp.where(position + 1 >= lag, ids[position + 1 - lag], separator)
            alike &= (before == recent) | ~open_ended
            open_ended &= recent != separator
            matches.append(alike)
        return [jnp.zeros(self.task.target.outputs).at[ids].add(match) for match in matches]

    def probabilities(self, ids: Ids, position: Index) -> Probabilities:
        weights = self.counts(ids, position)[-1] + self.prior
        return weights / weights.sum()


@register("unigram")
class Unigram(NGram):
    """How often each token has come."""

    n: int = dataclasses.field(default=1, init=False)


@register("bigram")
class Bigram(NGram):
    """How often each token has followed the present one."""

    n: int = dataclasses.field(default=2, init=False)


@register("trigram")
class Trigram(NGram):
    """How often each token has followed the last two."""

    n: int = dataclasses.field(default=3, init=False)


class Backoff(NGram):
    """An n-gram that falls back on shorter contexts where it has not seen its own.

    Attributes:
      prior: The weight, as a count, of what the next shorter context predicts.
    """

    prior: Positive = 0.1

    def probabilities(self, ids: Ids, position: Index) -> Probabilities:
        shares = jnp.full(self.task.target.outputs, 1 / self.task.target.outputs)
        for counts in self.counts(ids, position):
            shares = (counts + self.prior * shares) / (counts.sum() + self.prior)
        return shares


@register("backoff_bigram")
class BackoffBigram(Backoff):
    """The in-context 2-gram of Akyürek et al. 2024."""

    n: int = dataclasses.field(default=2, init=False)


@register("backoff_trigram")
class BackoffTrigram(Backoff):
    """The in-context 3-gram of Akyürek et al. 2024."""

    n: int = dataclasses.field(default=3, init=False)
