"""Scores on unseen domains, before and after adapting to a few of their tasks."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from icljax.core import FieldError, Learner, Node, Prompt, Task, numbered
from icljax.core.limits import NonNegative, Positive, Size
from icljax.core.shapes import Domain, Index, Key, Params
from icljax.evaluation.curves import mean_curve
from icljax.runtime.devices import mesh_for
from icljax.runtime.programs import map_over_devices
from icljax.training.adaptation import Adapted, adapt
from icljax.training.objectives import domain_prompts
from icljax.training.optimizers import clipped


class Recipe(NamedTuple):
    """One way to adapt."""

    optimizer: str
    rate: float
    steps: int


class Adaptation(Node):
    """Test-time adaptation, and the grid on which every learner's is tuned.

    Attributes:
      tasks: The numbers of adaptation tasks to compare. A smaller set is part of each larger one.
      batch_size: Tasks a step. Steps cycle through the given tasks in order.
      clip: The largest gradient norm; 0 for no limit.
    """

    tasks: tuple[Size, ...] = (64, 256, 1024)
    optimizers: tuple[Literal["sgd", "adam"], ...] = ("sgd", "adam")
    sgd_rates: tuple[Positive, ...] = (0.01, 0.03, 0.1)
    adam_rates: tuple[Positive, ...] = (0.001, 0.003, 0.01)
    steps: tuple[Size, ...] = (1, 2, 4, 8, 16, 32, 64)
    batch_size: Size = 64
    clip: NonNegative = 1.0

    def check(self) -> None:
        for name in ("tasks", "sgd_rates", "adam_rates", "steps"):
            values = getattr(self, name)
            if list(values) != sorted(set(values)):
                raise FieldError(name, f"must increase, as in {tuple(sorted(set(values)))}.")

        if len(set(self.optimizers)) < len(self.optimizers):
            raise FieldError("optimizers", "names one twice. List each once.")

    def rates(self, optimizer: str) -> tuple[float, ...]:
        """The rates to try with one of `optimizers`."""
        return self.sgd_rates if optimizer == "sgd" else self.adam_rates

    @property
    def grid(self) -> list[Recipe]:
        """Every recipe to try."""
        rules = [(name, rate) for name in self.optimizers for rate in self.rates(name)]
        return [Recipe(*rule, steps) for rule, steps in itertools.product(rules, self.steps)]


def _open(task: Task, key: Key, i: Index) -> tuple[Domain, Key, Key, Key]:
    """Domain i, and separate keys for its adaptation tasks, its scored tasks and the loss."""
    domain_key, support_key, query_key, loss_key = jax.random.split(jax.random.fold_in(key, i), 4)
    return task.sample_domain(domain_key), support_key, query_key, loss_key


def reference_curves(
    rules: Sequence[tuple[Learner, Callable[[Domain], Params]]],
    keys: Sequence[Key],
    domains: int,
    prompts: int,
) -> Float[np.ndarray, "rules keys domains N"]:
    """Curves on the prompts that `DomainScorer` scores, for learners that do not adapt.

    A rule is a learner, and a function from the true domain to its parameters.
    """
    task = rules[0][0].task

    def one(i: Index, key: Key) -> Float[Array, "rules N"]:
        domain, _, query_key, _ = _open(task, key, i)
        bound = [functools.partial(rule.prequential, knowing(domain)) for rule, knowing in rules]
        return mean_curve(
            task, lambda p: jnp.stack([f(p) for f in bound]), query_key, domain, prompts
        )

    mesh = min((mesh_for(learner) for learner, _ in rules), key=lambda mesh: mesh.size)
    mapped = map_over_devices(one, mesh)
    return np.moveaxis(np.stack([mapped(domains, key) for key in keys]), 2, 0)


class DomainScorer:
    """Adapts one learner to each domain of a stream, and scores it on `prompts` other tasks.

    All weights, rates, task counts and step counts share one program for each optimizer.
    """

    def __init__(self, learner: Learner, adaptation: Adaptation, prompts: int) -> None:
        self.learner, self.adaptation, self.prompts = learner, adaptation, prompts
        self._programs = {
            name: map_over_devices(functools.partial(self._one_domain, name), mesh_for(learner))
            for name in adaptation.optimizers
        }

    def open(self, key: Any, i: Index) -> tuple[Domain, Domain, Key, Key, Key]:
        """The parts of domain i to adapt on and to score, and the keys of `_open`."""
        domain, support_key, query_key, loss_key = _open(self.learner.task, key, i)
        return *self.learner.task.split_domain(domain), support_key, query_key, loss_key

    def score(self, params: Params, key: Key, domain: Domain) -> Array:
        """The mean curve on a domain."""
        predict = functools.partial(self.learner.prequential, params)
        return mean_curve(self.learner.task, predict, key, domain, self.prompts)

    def curves(
        self, params: Params, key: Any, domains: int, tasks: int, recipes: Sequence[Recipe]
    ) -> Float[np.ndarray, "recipes domains N"]:
        """Each domain's mean curve under each recipe, given `tasks` of its tasks.

        Neighbouring recipes that differ only by increasing steps share one run.
        """
        runs = []
        for (optimizer, rate), group in itertools.groupby(recipes, key=lambda recipe: recipe[:2]):
            steps = [recipe.steps for recipe in group]
            marks = np.full(len(self.adaptation.steps) + 1, -1, np.int32)
            marks[: len(steps)] = steps
            run = self._programs[optimizer](domains, key, params, tasks, rate, marks)
            runs.append(run.swapaxes(0, 1)[: len(steps)])
        return np.concatenate(runs)

    def _one_domain(
        self,
        name: str,
        i: Index,
        key: Key,
        params: Params,
        tasks: Index,
        rate: float,
        marks: Int[Array, "M"],
    ) -> Float[Array, "M N"]:
        """The curve after each number of steps in `marks`; negative ones are padding."""
        learner, settings = self.learner, self.adaptation
        seen, unseen, support_key, query_key, loss_key = self.open(key, i)
        score = jax.jit(lambda params: self.score(params, query_key, unseen))
        support = domain_prompts(learner.task, seen, numbered(support_key, settings.tasks[-1]))
        size = min(settings.batch_size, settings.tasks[-1])
        optimizer = clipped((optax.sgd if name == "sgd" else optax.adam)(rate), settings.clip)

        def batch(step: Index) -> Prompt:
            rows = (step * size + jnp.arange(size)) % tasks
            return jax.tree.map(lambda a: a[rows], support)

        def reach(so_far: Adapted, mark: Array) -> tuple[Adapted, Array]:
            more = mark - so_far.steps
            adapted = adapt(learner, so_far, batch, loss_key, optimizer=optimizer, steps=more)
            return adapted, score(adapted.params)

        def skip(so_far: Adapted, mark: Array) -> tuple[Adapted, Array]:
            return so_far, jnp.zeros_like(jax.eval_shape(score, params))

        start = Adapted(params, optimizer.init(learner.partition(params)[0]), jnp.int32(0))
        return jax.lax.scan(lambda a, m: jax.lax.cond(m < 0, skip, reach, a, m), start, marks)[1]
