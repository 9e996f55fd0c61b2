"""What training minimises."""

import abc
import functools
from collections.abc import Callable
from typing import Annotated, ClassVar, Literal, TypeAlias

import jax
import jax.numpy as jnp

from icljax.core import FieldError, Learner, Node, Prompt, Range, Task, register
from icljax.core.nodes import contents
from icljax.core.shapes import Domain, Index, Key, Params, Scalar
from icljax.runtime.edits import user_classes
from icljax.runtime.numerics import full_precision
from icljax.tasks import Pooled, Recorded
from icljax.training.curriculum import Curriculum

Loss: TypeAlias = tuple[Scalar, dict[str, Scalar]]


class Objective(Node, abc.ABC):
    """The loss of one draw: a prompt, or a whole domain. The trainer averages a batch of draws."""

    family: ClassVar[str] = "objective"

    def check_training(self, task: Task, steps: int) -> None:
        """Raises `FieldError` if training on `task` for `steps` would make no sense."""
        if task.separate_queries:
            raise FieldError(
                "task", "shifts the queries, which only scoring asks. Train on its base."
            )
        if any(isinstance(part, Recorded) and part.part for part in contents(task)):
            raise FieldError("task", "is one part of its data. Train on the whole, which is split.")
        if (growing := self.curriculum_steps(task)) >= steps:
            raise FieldError(
                "train.steps",
                f"the curriculum reaches the task's size only at step {growing:,}. Train for "
                "longer than that, or lower its stage_steps.",
            )

    def curriculum_steps(self, task: Task) -> int:
        """How many steps pass before the draws reach their final size."""
        return 0

    def stage(self, task: Task, step: int) -> tuple["Objective", int | None]:
        """A cheaper objective that equals this one from `step` on, and the step where that ends."""
        return self, None

    def held_out(self) -> "Objective":
        """The objective for validation, whose draws training never sees."""
        return self

    @abc.abstractmethod
    def loss(self, learner: Learner, params: Params, key: Key, step: Index) -> Loss:
        """The loss of the draw that `key` determines, and any other scalars to log."""

    def bind(self, learner: Learner) -> Callable[[Params, Key, Index], Loss]:
        """The pure function `(params, key, step) -> (loss, metrics)`."""
        return functools.partial(self.loss, learner)


class Staged(Objective):
    """An objective that draws its prompts through `sample`, and so can follow a curriculum."""

    curriculum: Curriculum | None = None

    def curriculum_steps(self, task: Task) -> int:
        return self.curriculum.steps(task) if self.curriculum else 0

    def stage(self, task: Task, step: int) -> tuple[Objective, int | None]:
        if self.curriculum is None:
            return self, None
        shorter, end = self.curriculum.bucket(task, step)
        return self.replace(curriculum=shorter), end

    @full_precision
    def sample(self, task: Task, key: Key, step: Index, domain: Domain = None) -> Prompt:
        """One training prompt for `step`."""
        if self.curriculum is None:
            return task.sample(key, domain).prompt
        return self.curriculum.sample(task, key, step, domain)


@register("plain")
class Plain(Staged):
    """The learner's loss on a fresh prompt: Wu et al. 2025, equation 13.

    Attributes:
      pool: Trains on just this many functions. Validation and tests still draw new ones.
      scored: "last" scores only the last row: "Probing In-Context Learning", section 3.4.
      emphasis: Weighs row i, counted from 1, by i to this power. The best predictions stay the
        same, but the error that short contexts cannot avoid adds less noise to the gradient.
    """

    pool: Annotated[int, Range(1, 2**31 - 1)] | None = None
    scored: Literal["all", "last"] = "all"
    emphasis: Annotated[float, Range(0, 16)] = 0.0

    def check(self) -> None:
        if self.emphasis and self.scored == "last":
            raise FieldError("emphasis", "weighs several rows. Set it to 0, or scored to 'all'.")

    def held_out(self) -> Objective:
        return self.replace(pool=None)

    def loss(self, learner: Learner, params: Params, key: Key, step: Index) -> Loss:
        return self.loss_on(learner, params, *self.draw(learner.task, key, step))

    def draw(self, task: Task, key: Key, step: Index) -> tuple[Prompt, Key]:
        """The prompt, and a key for its loss."""
        prompt_key, loss_key = jax.random.split(key)
        task = Pooled(base=task, size=self.pool) if self.pool else task
        return self.sample(task, prompt_key, step), loss_key

    def loss_on(self, learner: Learner, params: Params, prompt: Prompt, loss_key: Key) -> Loss:
        """The loss of what `draw` gave."""
        if self.scored == "last" or self.emphasis:
            task, rows = learner.task, jnp.arange(1, len(prompt.x) + 1)
            last = prompt.n if task.most_scored is None else jnp.max(rows * (prompt.weights > 0))
            weights = rows == last if self.scored == "last" else (rows / prompt.n) ** self.emphasis
            prompt = prompt._replace(scored=weights * prompt.weights)
            _require_weighing(learner, params, prompt, loss_key)
        return learner.loss(params, prompt, loss_key), {}


def _require_weighing(learner: Learner, params: Params, prompt: Prompt, key: Key) -> None:
    """Raises `FieldError` if a user's own `loss` takes no notice of the rows' weights."""
    if not any(issubclass(cls, Learner) for cls in user_classes(learner)):
        return
    traced = jax.make_jaxpr(lambda w: learner.loss(params, prompt._replace(scored=w), key))
    program = traced(prompt.scored).jaxpr
    if not any(used is program.invars[0] for eqn in program.eqns for used in eqn.invars):
        raise FieldError(
            "objective",
            "emphasis and scored='last' weigh the rows, and this learner's own `loss` ignores "
            "prompt.weights. Define `row_losses` in its place, or drop them.",
        )
