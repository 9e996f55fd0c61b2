"""What predictors are asked: fresh prompts, or prompts from domains that training never saw."""

import abc
import functools
from collections.abc import Callable, Iterator
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from icljax.core import FieldError, Node, Prompt, Range, Task, numbered
from icljax.core.limits import Size
from icljax.core.shapes import Domain, Index, Key
from icljax.core.task import validate
from icljax.runtime.devices import largest_divisor
from icljax.runtime.limits import accelerator_memory
from icljax.runtime.programs import Program
from icljax.tasks import Episodes
from icljax.tasks.wrappers import require_plain_truth, resized

_ROWS_AT_ONCE = 1024
_ANSWERS_AT_ONCE = 2**22  # Counts logits, so a large vocabulary means fewer prompts at once.
_PROMPTS_AT_ONCE = 8  # Where each prompt has many queries.
_BYTES_A_SCALE = 2 * 10**9  # Those three are for a CPU, or for each this much of an accelerator.
_BATCH_SHARE = 64  # A batch's questions take at most this small a part of an accelerator.


def _scale() -> int:
    return max(1, accelerator_memory() // _BYTES_A_SCALE)


class Questions(NamedTuple):
    """One prompt, with Q queries at each of S context sizes.

    Attributes:
      sizes: `[S]`; or `[1, Q]` if only some rows are scored: their numbers, padded with −1.
      queries: `[S, Q, D]`; or `[Q, D]` if every size has the same; or None if the query after i
        examples is `prompt.x[i]`, so that one causal pass answers them all.
      truth: The noiseless labels of the queries.
    """

    prompt: Prompt
    sizes: Int[Array, "S"]
    queries: Float[Array, "*S Q D"] | None
    truth: Float[Array, "S Q E"]

    @property
    def by_row(self) -> bool:
        """Whether `sizes` names the scored rows."""
        return self.sizes.ndim == self.truth.ndim - 1


class UnseenDomain(NamedTuple):
    """A domain's part to adapt on and its part to score, with the keys that adapting needs."""

    seen: Domain
    scored: Domain
    support_key: Key
    loss_key: Key


class Batch(NamedTuple):
    """Questions in groups, one for each device, so each array starts with `[groups, prompts]`.

    Attributes:
      domains: Each group's domain, if its prompts share one.
      wanted: How many of the prompts count. The rest are padding.
    """

    condition: "Condition"
    questions: Questions
    domains: UnseenDomain | None
    wanted: int


def _ask_the_rest(
    task: Task, key: Key, domain: Domain, sizes: tuple[int, ...], limit: int | None = None
) -> Questions:
    """The rows after the longest context, up to `limit` of them, are the queries at every size."""
    (prompt, truth, _), rows = task.sample(key, domain), max(*sizes, 1)
    queries, truth = prompt.x[rows:][:limit], truth[rows:][:limit]
    truth = jnp.broadcast_to(truth, (len(sizes), *truth.shape))
    return Questions(prompt.cut(rows), jnp.array(sizes), queries, truth)


class Condition(Node, abc.ABC):
    """A test of `count` independent units, which are prompts or domains.

    Unit i depends only on the key and on i, so every predictor meets the same questions, on any
    number of devices.
    """

    unit: ClassVar[str] = "prompts"

    task: Task
    count: Annotated[int, Range(1, 2**31 - 1)]

    def check(self) -> None:
        object.__setattr__(self, "task", self.task.data_part())
        if self.task.separate_queries:
            require_plain_truth(self.task)

    def on_split(self, split: str) -> Self:
        """For the random stream `split`. One that starts with "validation" is for tuning."""
        task = self.task.data_part("validation" if split.startswith("validation") else None)
        return self if task is self.task else self.replace(task=task)

    @property
    def _source(self) -> Task:
        """The task that prompts are drawn from."""
        return self.task

    @property
    def units(self) -> tuple[str, int]:
        """What is scored independently, and how many of them: no more than were recorded."""
        listed = self._source.domain_list
        return (listed.unit, min(listed.count, self.count)) if listed else (self.unit, self.count)

    @property
    def context_sizes(self) -> tuple[int, ...]:
        """The numbers of examples that are scored. With a mask, only the longest is."""
        every = tuple(range(self.task.points))
        return every if self.task.most_scored is None else every[-1:]

    @property
    def prompts_per_unit(self) -> int:
        """How many prompts a unit's score averages."""
        return 1

    @property
    def at_once(self) -> int:
        """The most prompts that a device answers together. It bounds the memory."""
        task = self.task
        answers = _ANSWERS_AT_ONCE / ((task.most_scored or task.points) * task.target.outputs)
        rows = _ROWS_AT_ONCE / task.points ** (1 + task.separate_queries)
        return max(1, int(_scale() * min(answers, rows)))

    def ask(self, key: Key, domain: Domain = None) -> Questions:
        """One query after each number of a prompt's examples, or else its scored rows."""
        task = self.task
        prompt, truth, function = task.sample(key, domain)
        if task.most_scored is not None:
            rows = prompt.scored_rows(task.most_scored)
            return Questions(prompt, rows[None], None, truth[rows][None])
        sizes = jnp.arange(len(prompt.x))
        if not task.separate_queries:
            return Questions(prompt, sizes, None, truth[:, None])
        queries = task.sample_queries(jax.random.fold_in(key, 2**28), function, prompt.x)
        return Questions(prompt, sizes, queries[:, None], task.truth(function, queries)[:, None])

    @abc.abstractmethod
    def group_shape(self) -> tuple[int, int]:
        """The groups in a batch, and the prompts in a group."""

    @abc.abstractmethod
    def draw(self, key: Key, group: Index) -> tuple[Questions, UnseenDomain | None]:
        """The group of this number."""

    @property
    def _drawn_as(self) -> "Condition":
        """A condition with the same `draw`, whose compiled program this one can share."""
        return self

    def batches(self, key: Key) -> Iterator[Batch]:
        """All the questions. Drawing them is a separate program, which all predictors share."""
        (groups, size), total = self.group_shape(), self.units[1] * self.prompts_per_unit
        for first in range(0, -(-total // size), groups):
            drawn = jax.device_get(_drawer(self._drawn_as, groups)(key, first))
            validate(self.task, drawn[0].prompt)
            yield Batch(self, *drawn, min(groups * size, total - first * size))  # type: ignore[call-arg, arg-type]


@functools.lru_cache(maxsize=128)
def _drawer(condition: Condition, groups: int) -> Callable[[Key, Index], Any]:
    each = jax.vmap(condition.draw, (None, 0))
    return Program(lambda key, first: each(key, first + jnp.arange(groups)), condition)


class Prompts(Condition):
    """Fresh prompts, each scored after every number of its examples: a learning curve.

    Attributes:
      sizes: Scores only these numbers of examples, each on the same `queries` further inputs.
      n: Scores only these numbers of examples, each on the query that the whole curve has there.
    """

    sizes: tuple[Annotated[int, Range(0)], ...] | None = None
    queries: Size = 32
    n: tuple[Annotated[int, Range(0)], ...] | None = None

    def check(self) -> None:
        if self.n and (self.sizes or self.task.most_scored):
            raise FieldError("n", "these prompts have no curve to choose from. Leave n out.")
        if self.n and max(self.n) >= self.task.points:
            raise FieldError("n", f"must be below the task's {self.task.points} points.")
        object.__setattr__(self, "n", self.n and tuple(sorted({*self.n})))
        if self.sizes and (self.task.separate_queries or self.task.target.vocabulary):
            raise FieldError("sizes", "this task has its own query at each size. Leave sizes out.")
        super().check()

    @property
    def context_sizes(self) -> tuple[int, ...]:
        return self.sizes or self.n or super().context_sizes

    @functools.cached_property
    def _source(self) -> Task:
        if not self.sizes:
            return self.task
        return resized(self.task, points=max(*self.sizes, 1) + self.queries)

    @property
    def prompts_per_unit(self) -> int:
        return -(-self.count // self.units[1])

    @property
    def at_once(self) -> int:
        return _scale() * _PROMPTS_AT_ONCE if self.sizes else super().at_once

    def ask(self, key: Key, domain: Domain = None) -> Questions:
        if self.sizes:
            return _ask_the_rest(self._source, key, domain, self.sizes, self.queries)
        prompt, _, queries, truth = every = super().ask(key, domain)
        if not self.n:
            return every
        n, queries = jnp.array(self.n), prompt.x[:, None] if queries is None else queries
        return Questions(prompt, n, queries[n], truth[n])

    def group_shape(self) -> tuple[int, int]:
        """Each batch visits the host, so an accelerator takes many turns in one."""
        task, each = self._source, -(-self.count // jax.device_count())
        rows = task.points + len(self.context_sizes) * (self.queries if self.sizes else 1)
        turn = 4 * self.at_once * rows * (task.dim + task.target.outputs)
        turns = min(-(-each // self.at_once), accelerator_memory() // (_BATCH_SHARE * turn))
        return jax.device_count(), min(each, self.at_once) * max(1, turns)

    def draw(self, key: Key, group: Index) -> tuple[Questions, None]:
        size = self.group_shape()[1]
        keys, listed = numbered(key, size, group * size), self._source.domain_list
        units = (group * size + jnp.arange(size)) // self.prompts_per_unit
        drawn = keys, listed and jax.vmap(listed.at)(units)
        return in_turns(lambda pair: self.ask(*pair), drawn, self.at_once), None


class Domains(Condition):
    """Fresh domains, each scored by the mean of `prompts` prompts. A predictor may adapt first."""

    unit = "domains"

    prompts: Size = 256

    @property
    def prompts_per_unit(self) -> int:
        return self.prompts

    @property
    def units(self) -> tuple[str, int]:
        listed = self.task.domain_list
        return (listed.unit, min(listed.divisible or 1, self.count)) if listed else super().units

    @property
    def _drawn_as(self) -> Condition:
        return self.replace(count=1) if type(self) is Domains else self

    def domain(self, key: Key, number: Index) -> Domain:
        """The domain of this number."""
        listed = self.task.domain_list
        return listed.at(number) if listed else self.task.sample_domain(key)

    def group_shape(self) -> tuple[int, int]:
        return min(jax.device_count(), self.units[1]), self.prompts

    def draw(self, key: Key, group: Index) -> tuple[Questions, UnseenDomain]:
        keys = jax.random.split(jax.random.fold_in(key, group), 4)
        seen, scored = self.task.split_domain(self.domain(keys[0], group))
        questions = jax.vmap(lambda key: self.ask(key, scored))(numbered(keys[2], self.prompts))
        return questions, UnseenDomain(seen, scored, keys[1], keys[3])


class Trials(Domains):
    """Few-shot episodes of chosen domains. A trial cuts a domain in two, and scores one half.

    Attributes:
      domains: The task's domains to test, by number. They share the `count` trials equally.
      by_class: Whether the halves have different classes, or only different images.
    """

    unit = "trials"

    task: Episodes
    domains: tuple[int, ...]
    by_class: bool = False

    @property
    def context_sizes(self) -> tuple[int, ...]:
        return (self.task.support,)

    @property
    def at_once(self) -> int:
        return _scale() * _PROMPTS_AT_ONCE

    def ask(self, key: Key, domain: Domain = None) -> Questions:
        return _ask_the_rest(self.task, key, domain, self.context_sizes)

    def domain(self, key: Key, number: Index) -> Domain:
        chosen = jnp.asarray(np.repeat(self.domains, self.count // len(self.domains)))[number]
        return self.task.sample_domain(key)._replace(domain=chosen, by_class=self.by_class)


def in_turns(answer: Callable[[Any], Any], group: Any, at_once: int) -> Any:
    """Maps `answer` over a group's prompts, with at most `at_once` of them in memory."""
    prompts = len(jax.tree.leaves(group)[0])
    if prompts <= at_once:
        return jax.vmap(answer)(group)
    return jax.lax.map(answer, group, batch_size=largest_divisor(prompts, at_once))
