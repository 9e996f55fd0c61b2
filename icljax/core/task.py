"""A distribution over prompts, as pure functions."""

import abc
from collections.abc import Callable
from typing import Annotated, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from icljax.core.limits import Deviation, Range
from icljax.core.nodes import Node
from icljax.core.prompt import Prompt
from icljax.core.shapes import Answers, Domain, Function, Index, Inputs, Key, Outputs, Queries


class Sample(NamedTuple):
    """A prompt, with what a learner must not see: its noiseless targets and their source."""

    prompt: Prompt
    truth: Outputs
    function: Function


class Task(Node, abc.ABC):
    """Draws a domain, then a function from the domain, then inputs, then labels.

    A subclass defines `sample_function` and `truth`. The rest defaults to scalar regression on
    Gaussian inputs with one domain. Every method handles one prompt; batch with `jax.vmap`.

    Attributes:
      dim: Input dimension D.
      points: Rows N of a prompt, so the longest context has `points - 1` examples.
      noise: Standard deviation of the label noise.
    """

    family: ClassVar[str] = "task"

    dim: Annotated[int, Range(1, 4096)] = 5
    points: Annotated[int, Range(2, 16384)] = 11
    noise: Deviation = 0.0

    @property
    def outputs(self) -> int:
        """Output dimension E."""
        return 1

    @property
    def categorical(self) -> bool:
        """Whether labels are one-hot rows of `outputs` classes, and predictions are logits."""
        return False

    @property
    def label_shape(self) -> tuple[int, ...]:
        """The shape of one of a user's plain labels."""
        return () if self.outputs == 1 else (self.outputs,)

    @property
    def metric_name(self) -> str:
        """What results call `metric`."""
        return "squared_error"

    @property
    def lower_is_better(self) -> bool:
        """The direction of `metric`."""
        return True

    @property
    def references(self) -> tuple[str, ...]:
        """Kinds of the untrained learners that belong on this task's plots."""
        return ("least_squares",)

    @property
    def solved_by(self) -> tuple[str, ...]:
        """Shortcuts that are the point of the task, so that `icljax.audit` does not flag them."""
        return ()

    @property
    def independent_inputs(self) -> bool:
        """False if each input follows from the one before, so that a shift must not move them."""
        return True

    @property
    def separate_queries(self) -> bool:
        """Whether scoring asks `sample_queries`, and not simply each next input of the prompt."""
        return False

    def with_parts(self, change: Callable[["Task"], "Task"]) -> "Task | None":
        """This task around `change` of each task that it is made from; None if there are none."""
        return None

    def check_wrapping(self) -> None:
        """Raises `FieldError` if a pool or a shift cannot draw this task's prompts step by step."""

    def sample_domain(self, key: Key) -> Domain:
        """What a group of functions has in common; `None` if the task has one domain."""
        return None

    def split_domain(self, domain: Domain) -> tuple[Domain, Domain]:
        """The parts of a domain to adapt on and to score, which differ if its data are finite."""
        return domain, domain

    @abc.abstractmethod
    def sample_function(self, key: Key, domain: Domain, active: Float[Array, "D"]) -> Function:
        """The latent function. `active` is 1 on the input coordinates in use and 0 elsewhere."""

    def sample_inputs(self, key: Key, function: Function) -> Inputs:
        """The inputs, which may depend on the function, as a trajectory does."""
        return jax.random.normal(key, (self.points, self.dim))

    def sample_queries(self, key: Key, function: Function, x: Inputs) -> Queries:
        """Row i is the query that follows the first i examples. See `separate_queries`."""
        return x

    @abc.abstractmethod
    def truth(self, function: Function, x: Inputs) -> Outputs:
        """The noiseless targets at any number of inputs."""

    def observe(self, key: Key, truth: Outputs) -> Outputs:
        """The labels that a learner sees."""
        return truth + self.noise * jax.random.normal(key, truth.shape) if self.noise else truth

    def observe_inputs(self, key: Key, x: Inputs, active: Float[Array, "D"]) -> Inputs:
        """The inputs that a learner sees, still zero where not `active`."""
        return x

    def sample_context_size(self, key: Key, rows: Index) -> Index:
        """How many of `rows` examples a set learner trains with; the rest are its queries."""
        return jax.random.randint(key, (), 0, rows)

    def loss(self, prediction: Outputs, y: Outputs) -> Float[Array, "N"]:
        """The training loss of each row, against the observed labels."""
        return jnp.mean((prediction - y) ** 2, axis=-1)

    def metric(self, prediction: Outputs, truth: Outputs) -> Float[Array, "N"]:
        """The score of each row, against the noiseless targets."""
        return jnp.mean((prediction - truth) ** 2, axis=-1)

    def encode(self, labels: Float[np.ndarray, "N ..."]) -> Float[np.ndarray, "N E"]:
        """A user's plain labels, as a prompt holds them."""
        return labels.reshape(len(labels), self.outputs)

    def decode(self, answers: Answers) -> Float[Array, "Q ..."]:
        """A learner's output, as a user expects it."""
        return answers.reshape(len(answers), *self.label_shape)

    def sample(
        self,
        key: Key,
        domain: Domain = None,
        *,
        n: Index | None = None,
        dims: Index | None = None,
    ) -> Sample:
        """One prompt, from `domain` or else from a fresh one.

        `n` rows count and the first `dims` coordinates are in use; both default to all. They may
        be traced, so changing them does not compile again.
        """
        domain_key, function_key, input_key, noise_key = jax.random.split(key, 4)
        if domain is None:
            domain = self.sample_domain(domain_key)
        active = (jnp.arange(self.dim) < (self.dim if dims is None else dims)).astype(float)
        function = self.sample_function(function_key, domain, active)
        x = self.sample_inputs(input_key, function) * active
        truth = self.truth(function, x)
        x = self.observe_inputs(jax.random.fold_in(noise_key, 2**29), x, active)
        count = jnp.asarray(self.points if n is None else n, jnp.int32)
        return Sample(Prompt(x, self.observe(noise_key, truth), count), truth, function)
