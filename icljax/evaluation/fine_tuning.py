"""A predictor that first adapts to a few tasks of each unseen domain."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Annotated, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Int

from icljax.core import FieldError, InputError, Learner, Node, Prompt, Range, Task, numbered
from icljax.core.limits import NonNegative, Positive, Size
from icljax.core.shapes import Index, Params
from icljax.evaluation.conditions import Batch, Questions, UnseenDomain, in_turns
from icljax.evaluation.predictors import BatchAnswers, Predictor, answer
from icljax.learners.sizing import is_brief
from icljax.runtime.devices import mesh_for
from icljax.runtime.programs import map_over_devices
from icljax.training.adaptation import Adapted, adapt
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
      growth: How many times a learner's grid may grow, by a rate or by twice the steps, while its
        best recipe is at an edge.
    """

    tasks: tuple[Size, ...] = (64, 256, 1024)
    optimizers: tuple[Literal["sgd", "adam"], ...] = ("sgd", "adam")
    sgd_rates: tuple[Positive, ...] = (0.01, 0.03, 0.1)
    adam_rates: tuple[Positive, ...] = (0.001, 0.003, 0.01)
    steps: tuple[Size, ...] = (1, 2, 4, 8, 16, 32, 64)
    batch_size: Size = 64
    clip: NonNegative = 1.0
    growth: Annotated[int, Range(0, 16)] = 0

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

    def passes(self, validation: int, test: int) -> int:
        """About how many passes over a prompt one model spends on that many domains."""
        rules = len(self.grid) // len(self.steps)
        steps = self.steps[-1] * 2 ** (self.growth / 2) * (rules * validation + test)
        return round(len(self.tasks) * steps * self.batch_size)


@dataclasses.dataclass(frozen=True, eq=False)
class FineTuned(Predictor):
    """A learner that adapts to `tasks` tasks of each of the `Domains` before it answers.

    Each recipe is a variant, so its scores are `[seeds, recipes, domains, context sizes]`.
    Neighbouring recipes that differ only by increasing steps share one run.
    """

    learner: Learner
    params: Params
    adaptation: Adaptation
    tasks: int
    recipes: Sequence[Recipe]

    def answer(self, batch: Batch) -> BatchAnswers:
        condition, questions, domains, _ = batch
        if domains is None:
            raise InputError("a fine-tuned predictor needs a domain to adapt to. Use `Domains`.")
        if not 1 <= self.tasks <= self.adaptation.tasks[-1]:
            raise InputError(f"tasks must be from 1 to the last of {self.adaptation.tasks}.")
        settings, runs = self.adaptation, []
        each = settings.steps[-1] * settings.batch_size + condition.prompts_a_unit
        brief = is_brief(self.learner, condition.count * len(settings.grid) * each)
        for (optimizer, rate), group in itertools.groupby(self.recipes, key=lambda own: own[:2]):
            steps = [recipe.steps for recipe in group]
            if steps != sorted(steps):
                raise InputError(f"recipes of one rate must have increasing steps, not {steps}.")
            # One length for every run, so that all share a program.
            stops = np.full(max(len(settings.steps) + 1, len(steps)), -1, np.int32)
            stops[: len(steps)] = steps
            program = _program(
                self.learner, condition.task, settings, optimizer, condition.at_once, brief
            )
            answers = program((questions, domains), self.params, self.tasks, rate, stops)
            runs.append(answers.swapaxes(0, 1)[: len(steps)])
        return np.concatenate(runs)


@functools.lru_cache(maxsize=16)
def _program(
    learner: Learner, task: Task, settings: Adaptation, name: str, at_once: int, brief: bool
) -> Callable[..., np.ndarray]:
    def one_domain(
        asked: tuple[Questions, UnseenDomain],
        params: Params,
        tasks: Index,
        rate: float,
        stops: Int[Array, "stops"],
    ) -> Array:
        """The answers after each number of steps in `stops`; negative ones are padding."""
        questions, (seen, _, support_key, loss_key) = asked
        keys = numbered(support_key, settings.tasks[-1])
        support = jax.vmap(task.sample, (0, None))(keys, seen).prompt
        size = min(settings.batch_size, settings.tasks[-1])
        optimizer = clipped((optax.sgd if name == "sgd" else optax.adam)(rate), settings.clip)

        def batch(step: Index) -> Prompt:
            rows = (step * size + jnp.arange(size)) % tasks
            return jax.tree.map(lambda array: array[rows], support)

        def reach(so_far: Adapted, stop: Array) -> tuple[Adapted, Array]:
            more = stop - so_far.steps
            adapted = adapt(learner, so_far, batch, loss_key, optimizer=optimizer, steps=more)
            own = functools.partial(answer, learner, adapted.params)
            return adapted, in_turns(own, questions, at_once).astype(float)

        def skip(so_far: Adapted, stop: Array) -> tuple[Adapted, Array]:
            return so_far, jnp.zeros((*questions.truth.shape[:-1], task.outputs))

        start = Adapted(params, optimizer.init(learner.partition(params)[0]), jnp.int32(0))
        return jax.lax.scan(lambda a, s: jax.lax.cond(s < 0, skip, reach, a, s), start, stops)[1]

    return map_over_devices(one_domain, mesh_for(learner), (learner, task), brief)
