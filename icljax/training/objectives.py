"""What training minimises."""

import abc
import functools
import math
from collections.abc import Callable
from typing import Annotated, ClassVar, Literal, TypeAlias

import jax
import jax.numpy as jnp
import optax

from icljax.core import FieldError, Learner, Node, Prompt, Range, register
from icljax.core.fingerprints import is_built_in
from icljax.core.limits import NonNegative, Positive, Size
from icljax.core.nodes import contents
from icljax.core.shapes import Domain, Index, Key, Params, Scalar
from icljax.core.task import Task
from icljax.runtime.devices import mean_over, own_keys
from icljax.runtime.numerics import full_precision
from icljax.tasks import Pooled
from icljax.tasks.wrappers import nested
from icljax.training.adaptation import adapt, mean_loss
from icljax.training.curriculum import Curriculum
from icljax.training.optimizers import clipped

Loss: TypeAlias = tuple[Scalar, dict[str, Scalar]]


class Objective(Node, abc.ABC):
    """The loss of one draw: a prompt, or a whole domain. The trainer averages a batch of draws."""

    family: ClassVar[str] = "objective"

    @property
    def prompts(self) -> int:
        """How many prompts one draw holds in memory at once."""
        return 1

    @property
    def cost(self) -> int:
        """The arithmetic of one draw's gradient, in forward-and-backward passes over a prompt."""
        return self.prompts

    @property
    def weight_copies(self) -> int:
        """How many more copies of the weights one draw holds in memory."""
        return 0

    @property
    def parts(self) -> int:
        """Any number of devices that divides this can share one draw, through `shared_loss`."""
        return 1

    def check_training(self, task: Task, steps: int) -> None:
        """Raises `FieldError` if training on `task` for `steps` would make no sense."""
        if task.separate_queries:
            raise FieldError(
                "task", "shifts the queries, which only scoring asks. Train on its base."
            )
        if (settled := self.settled(task)) >= steps:
            raise FieldError(
                "train.steps",
                f"the curriculum reaches the task's size only at step {settled:,}. Train for "
                "longer than that, or lower its stage_steps.",
            )

    def settled(self, task: Task) -> int:
        """The first step from which the draws no longer change with the step."""
        return 0

    def stage(self, task: Task, step: int) -> tuple["Objective", int | None]:
        """A cheaper objective that equals this one from `step` on, and the step where that ends."""
        return self, None

    def held_out(self) -> "Objective":
        """The objective for validation, whose draws training never sees."""
        return self

    def shared_loss(
        self, learner: Learner, params: Params, key: Key, step: Index, axis: str | None
    ) -> Loss:
        """One device's term of `loss`, which is the mean of these over the mesh axis `axis`."""
        return self.loss(learner, params, key, step)

    @abc.abstractmethod
    def loss(self, learner: Learner, params: Params, key: Key, step: Index) -> Loss:
        """The loss of the draw that `key` determines, and any other scalars to log."""

    def bind(self, learner: Learner) -> Callable[[Params, Key, Index], Loss]:
        """The pure function `(params, key, step) -> (loss, metrics)`."""
        return functools.partial(self.loss, learner)


class Staged(Objective):
    """An objective that draws its prompts through `sample`, and so can follow a curriculum."""

    curriculum: Curriculum | None = None

    def settled(self, task: Task) -> int:
        return self.curriculum.settled(task) if self.curriculum else 0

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
        prompt_key, loss_key = jax.random.split(key)
        task = Pooled(base=learner.task, size=self.pool) if self.pool else learner.task
        prompt = self.sample(task, prompt_key, step)
        if self.scored == "last" or self.emphasis:
            rows = jnp.arange(1, len(prompt.x) + 1)
            last = prompt.n if task.most_scored is None else jnp.max(rows * (prompt.weights > 0))
            weights = rows == last if self.scored == "last" else (rows / prompt.n) ** self.emphasis
            prompt = prompt._replace(scored=weights * prompt.weights)
            _require_weighing(learner, params, prompt, loss_key)
        return learner.loss(params, prompt, loss_key), {}


def _require_weighing(learner: Learner, params: Params, prompt: Prompt, key: Key) -> None:
    """Raises `FieldError` if a user's own `loss` takes no notice of the rows' weights."""
    if all(is_built_in(type(part)) for part in contents(learner) if isinstance(part, Learner)):
        return
    traced = jax.make_jaxpr(lambda w: learner.loss(params, prompt._replace(scored=w), key))
    program = traced(prompt.scored).jaxpr
    if not any(used is program.invars[0] for eqn in program.eqns for used in eqn.invars):
        raise FieldError(
            "objective",
            "emphasis and scored='last' weigh the rows, and this learner's own `loss` ignores "
            "prompt.weights. Define `row_losses` in its place, or drop them.",
        )


def _allows_forward_mode(learner: Learner) -> bool:
    """The fused kernels have only a reverse mode, and so might a user's code."""
    nodes = [part for part in contents(learner) if isinstance(part, Node)]
    on_xla = ("xla", "auto") if jax.default_backend() == "cpu" else ("xla",)
    return all(is_built_in(type(n)) and getattr(n, "backend", "xla") in on_xla for n in nodes)


@register("maml")
class MetaMAML(Staged):
    """Meta-level MAML, the loss after adapting to a domain: Wu et al. 2025, equation 8.

    Attributes:
      support_tasks: Tasks of the domain to adapt on.
      query_tasks: Other tasks of the domain, which score the adapted learner.
      inner_clip: The largest norm of an inner gradient; 0 for no limit.
      first_order: Drops the second derivatives.
    """

    inner_steps: Annotated[int, Range(1, 10_000)] = 5
    inner_rate: Positive = 0.01
    inner_clip: NonNegative = 0.0
    support_tasks: Size = 64
    query_tasks: Size = 64
    first_order: bool = False

    def check_training(self, task: Task, steps: int) -> None:
        super().check_training(task, steps)
        if any(isinstance(part, Pooled) for part in nested(task)):
            raise FieldError("task", "a pool has no domains to adapt to. Use its base, or 'plain'.")

    @property
    def prompts(self) -> int:
        return self.support_tasks + self.query_tasks

    @property
    def cost(self) -> int:
        # A second-order step takes a gradient (1), recomputes it (1) and differentiates it (2).
        passes = 1 if self.first_order else 4
        return passes * self.inner_steps * self.support_tasks + self.query_tasks

    @property
    def weight_copies(self) -> int:
        return 1 if self.first_order else self.inner_steps

    @property
    def parts(self) -> int:
        return math.gcd(self.support_tasks, self.query_tasks)

    def loss(self, learner: Learner, params: Params, key: Key, step: Index) -> Loss:
        return self._loss(learner, params, key, step, None)

    def shared_loss(
        self, learner: Learner, params: Params, key: Key, step: Index, axis: str | None
    ) -> Loss:
        if type(self).loss is not MetaMAML.loss:  # A subclass's own loss is whole.
            return self.loss(learner, params, key, step)
        return self._loss(learner, params, key, step, axis, _allows_forward_mode(learner))

    def _loss(
        self,
        learner: Learner,
        params: Params,
        key: Key,
        step: Index,
        axis: str | None,
        forward: bool = False,
    ) -> Loss:
        domain_key, support_key, query_key, inner_key, outer_key = jax.random.split(key, 5)
        seen, unseen = learner.task.split_domain(learner.task.sample_domain(domain_key))
        inner, outer = self.support_tasks, self.query_tasks

        def prompts(domain: Domain, keys: Key) -> Prompt:
            return jax.vmap(lambda key: self.sample(learner.task, key, step, domain))(keys)

        support = prompts(seen, own_keys(support_key, inner, axis))
        query = prompts(unseen, own_keys(query_key, outer, axis))
        sgd = clipped(optax.sgd(self.inner_rate), self.inner_clip)
        if axis:
            sgd = optax.chain(optax.stateless(lambda grads, _: mean_over(grads, axis)), sgd)
        adapted = adapt(
            learner,
            params,
            support,
            own_keys(inner_key, inner, axis),
            optimizer=sgd,
            steps=self.inner_steps,
            first_order=self.first_order,
            forward_over_reverse=forward,
        )
        return mean_loss(learner, adapted.params, query, own_keys(outer_key, outer, axis)), {}
