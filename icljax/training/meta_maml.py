"""Meta-level MAML: training a learner to do well after it adapts to a domain."""

import functools
from collections.abc import Callable
from typing import Annotated, TypeAlias

import jax
import optax

from icljax.core import FieldError, Learner, Prompt, Range, Task, numbered, register
from icljax.core.limits import NonNegative, Positive, Size
from icljax.core.shapes import Domain, Index, Key, Params, Scalar
from icljax.tasks import Pooled
from icljax.tasks.wrappers import nested
from icljax.training.adaptation import Adapted, adapt, mean_loss
from icljax.training.objectives import Loss, Staged
from icljax.training.optimizers import clipped

Tasks: TypeAlias = tuple[Prompt, Key]  # A batch of prompts, and a key for the loss of each.


def meta_loss(
    inner_loop: Callable[..., Adapted],
    learner: Learner,
    params: Params,
    support: Tasks,
    query: Tasks,
) -> Scalar:
    """loss(G(g, support), query), for two sets of one domain's tasks: Wu et al. 2025, equation 8.

    G is the `inner_loop`, which is `adapt` with an optimizer and a number of steps.
    """
    adapted = inner_loop(learner, params, *support).params
    return mean_loss(learner, adapted, *query)


@register("maml")
class MetaMAML(Staged):
    """The `meta_loss` of a freshly drawn domain, with gradient descent as the inner loop.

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
    def inner_loop(self) -> functools.partial[Adapted]:
        """`adapt`, with these settings."""
        sgd, steps = clipped(optax.sgd(self.inner_rate), self.inner_clip), self.inner_steps
        return functools.partial(adapt, optimizer=sgd, steps=steps, first_order=self.first_order)

    def draw_tasks(
        self, task: Task, key: Key, step: Index, split: Callable[[Key, int], Key] = numbered
    ) -> tuple[Tasks, Tasks]:
        """The support tasks and the query tasks of one domain. `split` gives each task's key."""
        domain_key, support_key, query_key, inner_key, outer_key = jax.random.split(key, 5)
        seen, unseen = task.split_domain(task.sample_domain(domain_key))

        def tasks(domain: Domain, count: int, prompt_key: Key, loss_key: Key) -> Tasks:
            sample = jax.vmap(lambda key: self.sample(task, key, step, domain))
            return sample(split(prompt_key, count)), split(loss_key, count)

        support = tasks(seen, self.support_tasks, support_key, inner_key)
        return support, tasks(unseen, self.query_tasks, query_key, outer_key)

    def loss(self, learner: Learner, params: Params, key: Key, step: Index) -> Loss:
        support, query = self.draw_tasks(learner.task, key, step)
        return meta_loss(self.inner_loop, learner, params, support, query), {}
