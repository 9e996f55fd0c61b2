"""Predictors that first see a few tasks of each unseen domain, and adapt to them or pool them."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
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
from icljax.evaluation.predictors import BatchAnswers, Model, Predictor, answer
from icljax.learners.classical.pooling import Pooling
from icljax.learners.sizing import skips_optimisation
from icljax.runtime.devices import mesh_for
from icljax.runtime.programs import map_over_devices
from icljax.training.adaptation import Adapted, adapt
from icljax.training.optimizers import clipped


class Recipe(NamedTuple):
    """One way to adapt. Under the "cosine" schedule, the rate decays to zero over the steps."""

    optimizer: str
    rate: float
    steps: int
    schedule: str = "constant"

    def __str__(self) -> str:
        optimizer = {"sgd": "gradient descent", "adam": "Adam"}[self.optimizer]
        rate = "a constant" if self.schedule == "constant" else "a decaying"
        return f"{self.steps:,} steps of {optimizer} at {rate} rate of {self.rate:g}"


class Adaptation(Node):
    """Test-time adaptation, and the grid on which every learner's is tuned.

    Attributes:
      tasks: The numbers of adaptation tasks to compare. A smaller set is part of each larger one.
      schedules: Whether the rate stays "constant", or decays to zero along a "cosine".
      batch_size: Tasks a step. Steps cycle through the given tasks in order.
      clip: The largest gradient norm; 0 for no limit.
      growth: How many times a learner's grid may grow, by a rate or by twice the steps, while its
        best recipe is at an edge.
    """

    tasks: tuple[Size, ...] = (64, 256, 1024)
    optimizers: tuple[Literal["sgd", "adam"], ...] = ("sgd", "adam")
    schedules: tuple[Literal["constant", "cosine"], ...] = ("constant",)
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
        for name in ("optimizers", "schedules"):
            if len(set(getattr(self, name))) < len(getattr(self, name)):
                raise FieldError(name, "names one twice. List each once.")

    def rates(self, optimizer: str) -> tuple[float, ...]:
        """The rates to try with one of `optimizers`."""
        return self.sgd_rates if optimizer == "sgd" else self.adam_rates

    @property
    def grid(self) -> list[Recipe]:
        """Every recipe to try."""
        return [
            Recipe(optimizer, rate, steps, schedule)
            for optimizer, schedule in itertools.product(self.optimizers, self.schedules)
            for rate, steps in itertools.product(self.rates(optimizer), self.steps)
        ]

    def passes(self, validation: int, test: int) -> int:
        """About how many passes over a prompt one model spends on that many domains."""
        steps = steps_taken(self.grid) * validation + self.steps[-1] * test
        return round(len(self.tasks) * steps * 2 ** (self.growth / 2) * self.batch_size)


def _runs(recipes: Sequence[Recipe]) -> Iterator[list[Recipe]]:
    """Groups neighbouring recipes that one run of the optimizer passes through.

    A decaying rate depends on the number of steps, so its run serves no other recipe, apart from
    one with no steps.
    """
    run: list[Recipe] = []
    for recipe in recipes:
        if run and (
            run[-1]._replace(steps=recipe.steps) != recipe
            or run[-1].steps > recipe.steps
            or (run[-1].steps and recipe.schedule != "constant")
        ):
            yield run
            run = []
        run.append(recipe)
    yield run


def steps_taken(recipes: Sequence[Recipe]) -> int:
    """How many steps it takes to try all the recipes on one domain."""
    return sum(run[-1].steps for run in _runs(recipes))


@dataclasses.dataclass(frozen=True, eq=False)
class FineTuned(Predictor):
    """A learner that adapts to `tasks` tasks of each of the `Domains` before it answers.

    Each recipe is a variant, so its scores are `[seeds, recipes, domains, context sizes]`.
    Neighbouring recipes with a constant rate share one run if they differ only by increasing steps.
    """

    learner: Learner
    params: Params
    adaptation: Adaptation
    tasks: int
    recipes: Sequence[Recipe]

    def require_no_leak(self, batch: Batch) -> None:
        Model(self.learner, self.params).require_no_leak(batch)

    def answer(self, batch: Batch) -> BatchAnswers:
        condition, questions, domains, _ = batch
        if domains is None:
            raise InputError("a fine-tuned predictor needs a domain to adapt to. Use `Domains`.")
        if not 1 <= self.tasks <= self.adaptation.tasks[-1]:
            raise InputError(f"tasks must be from 1 to the last of {self.adaptation.tasks}.")
        settings, runs = self.adaptation, []
        each = settings.steps[-1] * settings.batch_size + condition.prompts_per_unit
        brief = skips_optimisation(self.learner, condition.count * len(settings.grid) * each)
        program = _fine_tuner(self.learner, condition.task, settings, condition.at_once, brief)
        for run in _runs(self.recipes):
            # One length for every run, so that all share a program.
            stops = np.full(max(len(settings.steps) + 1, len(run)), -1, np.int32)
            stops[: len(run)] = [recipe.steps for recipe in run]
            rule = _as_numbers(run[-1])
            answers = program((questions, domains), self.params, self.tasks, rule, stops)
            runs.append(answers.swapaxes(0, 1)[: len(run)])
        return np.concatenate(runs)


def _as_numbers(recipe: Recipe) -> tuple[bool, float, float]:
    """The arguments of `_optimizer`. They are traced, so that one program serves every recipe."""
    optimizer, rate, steps, schedule = recipe
    if optimizer not in ("sgd", "adam") or schedule not in ("constant", "cosine"):
        raise InputError(f"{recipe!r} needs 'sgd' or 'adam', and 'constant' or 'cosine'.")
    decay_steps = max(steps, 1) if schedule == "cosine" else math.inf
    return optimizer == "adam", float(rate), float(decay_steps)


def _optimizer(uses_adam: bool, rate: float, decay_steps: float) -> optax.GradientTransformation:
    """Gradient descent or Adam, at a rate that reaches zero after `decay_steps`."""

    def schedule(step: Index) -> Array:
        return rate * ((1 + jnp.cos(jnp.pi * step / decay_steps)) / 2)

    adam = optax.conditionally_transform(optax.scale_by_adam(), lambda _: uses_adam)
    return optax.chain(adam, optax.scale_by_learning_rate(schedule))


@functools.lru_cache(maxsize=16)
def _fine_tuner(
    learner: Learner, task: Task, settings: Adaptation, at_once: int, brief: bool
) -> Callable[..., np.ndarray]:
    def one_domain(
        asked: tuple[Questions, UnseenDomain],
        params: Params,
        tasks: Index,
        rule: tuple[bool, float, float],
        stops: Int[Array, "stops"],
    ) -> Array:
        """The answers after each number of steps in `stops`; negative ones are padding."""
        questions, (seen, _, support_key, loss_key) = asked
        keys = numbered(support_key, settings.tasks[-1])
        support = jax.vmap(task.sample, (0, None))(keys, seen).prompt
        size = min(settings.batch_size, settings.tasks[-1])
        optimizer = clipped(_optimizer(*rule), settings.clip)

        def batch(step: Index) -> Prompt:
            rows = (step * size + jnp.arange(size)) % tasks
            return jax.tree.map(lambda array: array[rows], support)

        def reach(so_far: Adapted, stop: Array) -> tuple[Adapted, Array]:
            more = stop - so_far.steps
            adapted = adapt(learner, so_far, batch, loss_key, optimizer=optimizer, steps=more)
            ask = functools.partial(answer, learner, adapted.params)
            return adapted, in_turns(ask, questions, at_once).astype(float)

        def skip(so_far: Adapted, stop: Array) -> tuple[Adapted, Array]:
            return so_far, jnp.zeros((*questions.truth.shape[:-1], task.target.outputs))

        start = Adapted(params, optimizer.init(learner.partition(params)[0]), jnp.int32(0))
        return jax.lax.scan(lambda a, s: jax.lax.cond(s < 0, skip, reach, a, s), start, stops)[1]

    return map_over_devices(one_domain, mesh_for(learner), (learner, task), brief)


@dataclasses.dataclass(frozen=True, eq=False)
class GivenTasks(Predictor):
    """A pooling learner that first sees the very `tasks` tasks that a `FineTuned` one adapts to."""

    learner: Pooling
    params: Params
    tasks: int

    def answer(self, batch: Batch) -> BatchAnswers:
        condition, questions, domains, _ = batch
        if domains is None:
            raise InputError("a pooling predictor needs a domain's tasks. Use `Domains`.")
        prompts = condition.count * (self.tasks + condition.prompts_per_unit)
        brief = skips_optimisation(self.learner, prompts)
        program = _pooler(self.learner, condition.task, self.tasks, condition.at_once, brief)
        return program((questions, domains), self.params)


@functools.lru_cache(maxsize=16)
def _pooler(
    learner: Pooling, task: Task, tasks: int, at_once: int, brief: bool
) -> Callable[..., np.ndarray]:
    def one_domain(asked: tuple[Questions, UnseenDomain], params: Params) -> Array:
        questions, (seen, _, support_key, _) = asked
        support = jax.vmap(task.sample, (0, None))(numbered(support_key, tasks), seen).prompt
        ask = functools.partial(answer, learner, learner.pool(params, support))
        return in_turns(ask, questions, at_once)

    return map_over_devices(one_domain, mesh_for(learner), (learner, task), brief)
