"""Distributions over prompts, and over whole tables, as pure functions."""

import abc
from collections.abc import Callable
from typing import Annotated, ClassVar, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from icljax.core.errors import FieldError, InputError
from icljax.core.limits import Deviation, Dimension, Length, Range
from icljax.core.nodes import Node
from icljax.core.prompt import Prompt
from icljax.core.scaling import Scaling
from icljax.core.shapes import Domain, Function, Index, Inputs, Key, Outputs, Queries, Vector
from icljax.core.targets import Classes, Target, Values

Part = Literal["train", "validation", "test"]
PARTS = get_args(Part)


class DomainList(NamedTuple):
    """The only `count` domains that there are.

    Attributes:
      unit: What results call them.
      divisible: This many, from the first on, are large enough for `split_domain`.
      at: Gives the domain of a number.
    """

    unit: str
    count: int  # type: ignore[assignment]
    divisible: int
    at: Callable[[Index], Domain]


class Sample(NamedTuple):
    """A prompt, with what a learner must not see: its noiseless targets and their source."""

    prompt: Prompt
    truth: Outputs
    function: Function


class Task(Node, abc.ABC):
    """Draws a domain, then a function from the domain, then inputs, then labels.

    A subclass defines `sample_function` and `truth`. The rest defaults to scalar regression on
    Gaussian inputs with one domain. Every method handles one prompt; batch with `jax.vmap`.

    The loss, the metrics and the coding of labels belong to its `target`. To change only the loss
    or the default metric, a subclass may instead override `loss`, or `metric` and `metric_name`.

    >>> class Sine(Task):
    ...     def sample_function(self, key, domain, active):
    ...         return jax.random.normal(key, (self.dim,)) * active
    ...
    ...     def truth(self, w, x):
    ...         return jnp.sin(x @ w)[:, None]
    >>> Sine(dim=2, points=5).sample(jax.random.key(0)).prompt.y.shape
    (5, 1)

    Attributes:
      dim: Input dimension D.
      points: Rows N of a prompt, so the longest context has `points - 1` examples.
      noise: Standard deviation of the label noise.
    """

    family: ClassVar[str] = "task"

    dim: Dimension = 5
    points: Length = 11
    noise: Deviation = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.target, Target):
            raise FieldError("target", "must give an icljax.Target. If it is a field, rename it.")

    @property
    def target(self) -> Target:
        """What the labels are: `Values`, `Classes`, `Tokens`, or a target of your own."""
        return Values()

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

    @property
    def most_scored(self) -> int | None:
        """The most rows that `prompt.scored` marks in one prompt, or None if all rows are scored.

        Only the marked rows are then computed, and a prompt's score is their mean.
        """
        return None

    @property
    def missing_cells(self) -> bool:
        """Whether inputs may hold NaN, which stands for a missing value."""
        return False

    @property
    def scalings(self) -> tuple[Scaling, Scaling]:
        """How its inputs, and its labels, were standardised from a user's units."""
        return Scaling(), Scaling()

    @property
    def domain_list(self) -> DomainList | None:
        """For recorded data, the domains that exist. Intervals count those, and not prompts."""
        return None

    def data_part(self, part: Part | None = None) -> "Task":
        """The task on one part of its recorded data: by default the test, unless one was chosen.

        A task that draws everything afresh is every part of itself.
        """
        return self

    def sample_domain(self, key: Key) -> Domain:
        """What a group of functions has in common; `None` if the task has one domain."""
        return None

    def split_domain(self, domain: Domain) -> tuple[Domain, Domain]:
        """The parts of a domain to adapt on and to score, which differ if its data are finite."""
        return domain, domain

    @abc.abstractmethod
    def sample_function(self, key: Key, domain: Domain, active: Vector) -> Function:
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

    def observe_inputs(self, key: Key, x: Inputs, active: Vector) -> Inputs:
        """The inputs that a learner sees, still zero where not `active`."""
        return x

    def sample_context_size(self, key: Key, rows: Index) -> Index:
        """How many of `rows` examples a set learner trains with; the rest are its queries."""
        return jax.random.randint(key, (), 0, rows)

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
        active = active_coordinates(self.dim, dims)
        function = self.sample_function(function_key, domain, active)
        x = self.sample_inputs(input_key, function) * active
        truth = self.truth(function, x)
        x = self.observe_inputs(jax.random.fold_in(noise_key, 2**29), x, active)
        count = jnp.asarray(self.points if n is None else n, jnp.int32)
        return Sample(Prompt(x, self.observe(noise_key, truth), count), truth, function)

    def loss(self, prediction: Outputs, y: Outputs) -> Float[Array, "N"]:
        """The training loss of each row, against the observed labels."""
        return self.target.loss(prediction, y)

    def metric(self, prediction: Outputs, truth: Outputs) -> Float[Array, "N"]:
        """The score of each row, against the noiseless targets."""
        return next(iter(self.target.metrics.values()))(prediction, truth)

    @property
    def metric_name(self) -> str:
        """What results call `metric`."""
        return next(iter(self.target.metrics))


class TableTask(Task):
    """A task whose labels need not be a function of its inputs. A subclass defines `sample_table`.

    A missing cell is NaN. A table with fewer than `dim` columns has zeros in the rest. No noiseless
    label exists, so learners are scored on the observed ones.

    Attributes:
      classes: The most classes that a table has, or 0 for regression.
    """

    classes: Annotated[int, Range(0, 1024)] = 0

    def check(self) -> None:
        if self.classes == 1:
            raise FieldError("classes", "must be at least 2, or 0 for regression.")

    @abc.abstractmethod
    def sample_table(self, key: Key, active: Vector) -> tuple[Inputs, Float[Array, "N"]]:
        """Cells and labels. Classes are numbered from 0. `active` is 1 on the columns in use."""

    @property
    def target(self) -> Target:
        return Classes(self.classes) if self.classes else Values()

    @property
    def references(self) -> tuple[str, ...]:
        return ("mean",) if self.missing_cells else ("mean", "nearest_neighbours")

    def sample_function(self, key: Key, domain: Domain, active: Vector) -> Function:
        return None

    def truth(self, function: Function, x: Inputs) -> Outputs:
        raise InputError("a table's labels are not a function of its cells. Use another task.")

    def sample(
        self, key: Key, domain: Domain = None, *, n: Index | None = None, dims: Index | None = None
    ) -> Sample:
        return self._sample_of(*self.sample_table(key, active_coordinates(self.dim, dims)), n, dims)

    def _sample_of(
        self, x: Inputs, labels: Float[Array, "N"], n: Index | None, dims: Index | None
    ) -> Sample:
        active = active_coordinates(self.dim, dims)
        y = labels[:, None] == jnp.arange(self.classes) if self.classes else labels[:, None]
        count = jnp.asarray(self.points if n is None else n, jnp.int32)
        prompt = Prompt(jnp.where(active > 0, x, 0), y.astype(float), count)
        return Sample(prompt, prompt.y, None)


def active_coordinates(dim: int, dims: Index | None) -> Vector:
    """1 on the first `dims` coordinates, or on all, and 0 on the rest."""
    return (jnp.arange(dim) < (dim if dims is None else dims)).astype(float)


def blank_prompt(task: Task, rows: int) -> Prompt:
    """Zeros in the shapes of the task's prompts, for tracing a learner without the sampler."""
    return Prompt(*task.target.blank(rows, task.dim), jnp.int32(rows))


def lower_is_better(task: Task, metric: str | None = None) -> bool:
    """The direction of one of a task's metrics, by default of `task.metric`.

    A `task.metric` whose name the target does not list has the direction of the target's first.
    """
    target, name = task.target, metric or task.metric_name
    if name == task.metric_name and name not in (*target.metrics, *target.higher_is_better):
        name = next(iter(target.metrics))
    return name not in target.higher_is_better


def validate(task: Task, prompts: Prompt) -> None:
    """Raises `InputError` for a batch of the task's prompts that compiled code would misread."""
    task.target.validate(prompts)
    if task.most_scored is None:
        return
    counts = np.count_nonzero(np.asarray(prompts.scored), axis=-1)
    if counts.max() > task.most_scored:
        raise InputError(
            f"a prompt of the task scores {counts.max()} rows, and its most_scored is "
            f"{task.most_scored}. Raise that."
        )
    if not counts.all():
        raise InputError("a prompt of the task scores no row. Make each score at least one.")
