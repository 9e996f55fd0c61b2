"""Training several models in one compiled program.

Each device trains models of its own, and never waits for another's gradient. An accelerator stacks
its models with `jax.vmap`, so that one kernel launch serves them all.
"""

import logging
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

from icljax.core import Learner
from icljax.learners.sizing import skips_optimisation
from icljax.runtime.devices import (
    AXES,
    MODEL,
    cores_are_devices,
    devices_for,
    max_devices_per_model,
)
from icljax.runtime.programs import Program
from icljax.training.objectives import Objective
from icljax.training.optimizers import Rates
from icljax.training.settings import Train
from icljax.training.trainer import Member, Scalars, State, Trainer

_SCALES = ("learning_rate", "weight_decay", "clip")
_ANY_STEPS = 10**9
_DEEPEST = 64  # Each model in training holds a lock, and so an open file.


def shared_settings(train: Train) -> Train:
    """Equal for two settings if one program can train with both."""
    unit = {name: float(bool(getattr(train, name))) for name in _SCALES}
    return train.replace(**unit)


def _mesh_shape(devices: int, lanes: int, train: Train, objective: Objective) -> tuple[int, ...]:
    """The lanes, and within each the devices that share a batch and those that share a draw."""
    share = min(devices // lanes, max_devices_per_model())
    across = math.gcd(train.batch_size, share)
    return lanes, across, math.gcd(objective.parts, share // across)


def _lanes(learner: Learner, objective: Objective, train: Train, models: int) -> int:
    """As many models side by side as there are devices, or fewer if more devices then have work.

    CPU cores do more with a model each than by sharing one, even if a core is then left over.
    """
    devices = len(devices_for(learner))
    most = min(models, devices)
    if cores_are_devices():
        return most
    used = {n: math.prod(_mesh_shape(devices, n, train, objective)) for n in range(most, 0, -1)}
    lanes = max(used, key=used.__getitem__)
    if used[lanes] < devices:
        logging.getLogger("icljax").warning(
            "%d of %d devices are idle. A batch_size that they divide would use them all.",
            *(devices - used[lanes], devices),
        )
    return lanes


class Stack(NamedTuple):
    """What differs between the models of one call. Each array has a row for each slot."""

    state: State
    key_data: Array
    rates: Rates


class Together(Trainer):
    """Trains `slots` models at once. They may differ in their seeds, steps so far and `Rates`.

    A model's bits depend on the mesh and on `depth`, never on its slot or on the other models. So
    a run that is stopped and resumed ends the same, whichever models were left.

    Args:
      lanes: How many groups of devices work side by side.
      depth: How many models each group stacks.
    """

    def __init__(
        self, learner: Learner, objective: Objective, train: Train, lanes: int, depth: int = 1
    ) -> None:
        self.lanes, self.depth = lanes, depth
        super().__init__(learner, objective, train)
        self.slots = lanes * depth
        self._validate = Program(self._validation_loss, learner)

    def _mesh(self) -> Mesh:
        devices = devices_for(self.learner)
        shape = _mesh_shape(len(devices), self.lanes, self.train, self.objective)
        return Mesh(np.reshape(devices[: math.prod(shape)], shape), (MODEL, *AXES))

    def _compile(self, objective: Objective, wide: bool) -> Program:
        def lane(state: State, key_data: Array, rates: Rates, starts: Array, counts: Array) -> Any:
            def one(state: State, key_data: Array, rates: Rates, start: Array) -> Any:
                key = jax.random.wrap_key_data(key_data)
                return self._steps(objective, state, key, start, counts[0], rates)

            own = (state, key_data, rates, starts)
            if self.depth > 1:
                return jax.vmap(one)(*own)
            # Without `vmap`, dense layers stay plain products of two matrices.
            return jax.tree.map(lambda a: a[None], one(*jax.tree.map(lambda a: a[0], own)))

        specs = (PartitionSpec(MODEL), PartitionSpec(MODEL))
        options = {"training": True, "wide": wide, "brief": self._brief}
        return Program(lane, self.learner, self.mesh, specs=specs, **options)

    def takes(self, models: int, waiting: int) -> bool:
        # A remainder that would leave devices idle takes turns with the others.
        return models < self.slots or (self.depth == 1 and models + waiting < 2 * self.slots)

    def _filled(self, rows: Sequence[Any]) -> Any:
        """Rows as one tree of arrays. Spare slots repeat the last, to no effect."""
        rows = [*rows, *[rows[-1]] * (self.slots - len(rows))]
        return jax.tree.map(lambda *leaves: np.stack(leaves), *rows)

    def load(self, members: Sequence[Member]) -> Stack:
        rows = [
            Stack(self.stacking.stack(m.state), jax.random.key_data(m.key), Rates.of(m.train))
            for m in members
        ]
        return jax.device_put(self._filled(rows), NamedSharding(self.mesh, PartitionSpec(MODEL)))

    def unload(self, loaded: Stack) -> list[State]:
        on_host = jax.tree.map(np.array, loaded.state)
        states = [jax.tree.map(lambda a, i=i: a[i], on_host) for i in range(self.slots)]
        return [self.stacking.unstack(state) for state in states]

    def executable(self, state: State) -> jax.stages.Compiled:
        loaded = self.load([Member(state, jax.random.key(0), self.train)])
        return self.program(self.objective).lower(*self._arguments(loaded, [0], 1)).compile()

    def _arguments(self, loaded: Stack, starts: Sequence[int], count: int) -> tuple[Any, ...]:
        return *loaded, self._filled(starts).astype(np.int32), np.full(self.slots, count, np.int32)

    def advance_all(
        self, loaded: Stack, starts: Sequence[int], count: int
    ) -> tuple[Stack, list[Scalars]]:
        objective, _ = self.objective.stage(self.learner.task, starts[0])
        state, scalars = self.program(objective)(*self._arguments(loaded, starts, count))
        scalars = jax.device_get(scalars)
        each = [
            {name: rows[i, :count] for name, rows in scalars.items()} for i in range(self.slots)
        ]
        return loaded._replace(state=state), each


def trainer_for(
    learner: Learner, objective: Objective, train: Train, models: int, fit: int
) -> Trainer:
    """The trainer for some like models. A CPU, or one accelerator, has room for `fit` of them."""
    on_cpu, models = jax.default_backend() == "cpu", min(models, train.together or models)
    if on_cpu:
        models = min(models, fit)
    if models < 2 or not fit or jax.process_count() > 1:
        return Trainer(learner, objective, train)
    lanes = _lanes(learner, objective, train, models)
    needed = math.ceil(models / lanes)
    # The fewest rounds that fit, and then the smallest stack that needs no more of them.
    depth = 1 if on_cpu else math.ceil(needed / math.ceil(needed / min(fit, _DEEPEST)))
    if lanes * depth == 1:
        return Trainer(learner, objective, train)
    settings = shared_settings(train)
    brief = skips_optimisation(learner, train.steps * train.batch_size * objective.cost)
    if not (brief or train.validates):  # Only those two read the length outside `Rates`.
        settings = settings.replace(steps=_ANY_STEPS, keep=None)
    return Together(learner, objective, settings, lanes, depth)
