"""Few-shot tasks whose inputs and outputs are text."""

import collections
import dataclasses
import functools
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from icljax.core import Classes, FieldError, InputError, Range, Target, Task, register
from icljax.core.limits import Seed
from icljax.core.shapes import Domain, Function, Inputs, Key, Outputs, Queries, Vector
from icljax.core.task import DomainList

_MAX_CLASSES = 32


def exact_match(answers: Outputs, truth: Outputs) -> Float[Array, "N"]:
    """Whether an answer is the right text."""
    return (answers == truth)[:, 0].astype(float)


class Texts(Target):
    """Free text. A label is the number of a text in a list, and −1 stands for any other."""

    metrics = {"exact_match": exact_match}
    higher_is_better = ("exact_match",)

    def loss(self, prediction: Outputs, y: Outputs) -> Float[Array, "N"]:
        raise InputError("free text is only scored. Adapt the model on the texts themselves.")


@register("text")
class TextExamples(Task):
    """One example is the query at every context length, and others are drawn as its context.

    A prompt's `x` holds the numbers of the `inputs`, and its labels stand for the `answers`.

    Attributes:
      classes: Whether a learner chooses among the answers, or must write one. By default it chooses
        if there are at most 32, and each has two examples on average.
      shuffled_labels: Gives each example in the context the output of a random one.
      order: Another number gives the longest context the same examples in another order.
    """

    inputs: tuple[str, ...] = dataclasses.field(repr=False)
    outputs: tuple[str, ...] = dataclasses.field(repr=False)
    points: Annotated[int, Range(2, 1024)] = 9
    classes: bool | None = None
    shuffled_labels: bool = False
    order: Seed = 0
    dim: int = dataclasses.field(default=1, init=False)
    noise: float = dataclasses.field(default=0.0, init=False)

    separate_queries = True

    def check(self) -> None:
        object.__setattr__(self, "outputs", tuple(output.strip() for output in self.outputs))
        if len(self.inputs) != len(self.outputs) or len(self.answers) < 2:
            raise FieldError("outputs", "needs one for each input, and two that differ.")
        for text, count in collections.Counter(self.inputs).items():
            if count > 1:  # It could be its own example.
                raise FieldError("inputs", f"{text!r:.60} stands twice. Give it one output.")
        if len(self.inputs) < self.points:
            raise FieldError("points", f"there are {len(self.inputs)} examples. Lower it to that.")

    @functools.cached_property
    def answers(self) -> tuple[str, ...]:
        """The different outputs, in alphabetical order."""
        return tuple(sorted({*self.outputs}))

    @property
    def target(self) -> Target:
        few = len(self.answers) <= min(_MAX_CLASSES, len(self.outputs) // 2)
        chooses = few if self.classes is None else self.classes
        return Classes(len(self.answers)) if chooses else Texts()

    @property
    def references(self) -> tuple[str, ...]:
        return ("mean",) if self.target.categorical else ("copy_last",)

    @property
    def domain_list(self) -> DomainList:
        # If only some are asked, they must not be the first ones of a sorted file.
        queries = np.random.default_rng(0).permutation(len(self.inputs))
        return DomainList("examples", len(queries), 0, lambda i: jnp.asarray(queries)[i])

    def sample_domain(self, key: Key) -> Domain:
        return jax.random.randint(key, (), 0, len(self.inputs))

    def sample_function(self, key: Key, domain: Domain, active: Vector) -> Function:
        return domain  # The number of the query.

    def sample_inputs(self, key: Key, function: Function) -> Inputs:
        others = jax.random.choice(key, len(self.inputs) - 1, (self.points - 1,), replace=False)
        others = jax.random.permutation(jax.random.fold_in(key, self.order), others)
        return jnp.append(others + (others >= function), function)[:, None].astype(float)

    def sample_queries(self, key: Key, function: Function, x: Inputs) -> Queries:
        return jnp.full_like(x, function)

    def truth(self, function: Function, x: Inputs) -> Outputs:
        numbers = {answer: i for i, answer in enumerate(self.answers)}
        labels = jnp.array([numbers[output] for output in self.outputs])[x.astype(int)]
        coded = labels == jnp.arange(len(numbers)) if self.target.categorical else labels
        return coded.astype(float)

    def observe(self, key: Key, truth: Outputs) -> Outputs:
        if not self.shuffled_labels:
            return truth
        return self.truth(None, jax.random.randint(key, (len(truth), 1), 0, len(self.inputs)))
