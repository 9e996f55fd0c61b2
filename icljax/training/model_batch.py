"""Training several models in one compiled program.

Each device trains models of its own, and never waits for another's gradient. An accelerator stacks
its models with `jax.vmap`, so that one kernel launch serves them all.
"""

import logging
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

from icljax.core import Learner
from icljax.learners.sizing import skips_optimisation
from icljax.runtime.devices import cores_are_devices, devices_for
from icljax.runtime.programs import Program
from icljax.training.costs import training_passes
from icljax.training.objectives import Objective
from icljax.training.optimizers import Rates
from icljax.training.settings import Train
from icljax.training.sharding import AXES, mesh_shape
from icljax.training.trainer import Member, Scalars, State, Trainer

_MODEL = "model"
_SCALES = ("learning_rate", "weight_decay", "clip")
_ANY_STEPS = 10**9
_MAX_MODELS_PER_DEVICE = 64  # Each model in training holds a lock, and so an open file.


def shared_settings(train: Train) -> Train:
    """Equal for two settings if one program can train with both."""
    unit = {name: float(bool(getattr(train, name))) for name in _SCALES}
    return train.replace(**unit)


def _side_by_side(learner: Learner, objective: Objective, train: Train, models: int) -> int:
    """As many models as there are devices, or fewer if more devices then have work.

    CPU cores do more with a model each than by sharing one, even if a core is then left over.
    """
    devices = len(devices_for(learner))
    if cores_are_devices():
        return min(models, devices)
    used = {
        count: count * math.prod(mesh_shape(devices // count, objective, train.batch_size))
        for count in range(min(models, devices), 0, -1)
    }
    best = max(used, key=used.__getitem__)
    if used[best] < devices:
        logging.getLogger("icljax").warning(
            "%d of %d devices are idle. A batch_size that they divide would use them all.",
            *(devices - used[best], devices),
        )
    return best


class ModelBatch(Trainer):
    """Trains `slots` models at once. They may differ in their seeds, steps so far and `Rates`.

    A model's bits depend on the two sizes below, never on its slot or on the other models. So a
    run that is stopped and resumed ends the same, whichever models were left.

    Args:
      devices: How many train different models. Any further devices help them with their batches.
      models_per_device: How many models each of them stacks.
    """

    def __init__(
        self,
        learner: Learner,
        objective: Objective,
        train: Train,
        devices: int,
        models_per_device: int = 1,
    ) -> None:
        available = devices_for(learner)
        shape = devices, *mesh_shape(len(available) // devices, objective, train.batch_size)
        mesh = Mesh(np.reshape(available[: math.prod(shape)], shape), (_MODEL, *AXES))
        super().__init__(learner, objective, train, mesh)
        self.slots, self._stacked = devices * models_per_device, models_per_device > 1
        self._validate = Program(self._validation_loss, learner)

    def _program(self, objective: Objective) -> Program:
        def steps(state: State, key_data: Array, rates: Rates, starts: Array, counts: Array) -> Any:
            def one(state: State, key_data: Array, rates: Rates, start: Array) -> Any:
                key = jax.random.wrap_key_data(key_data)
                return self._steps(objective, state, key, start, counts[0], rates)

            models = (state, key_data, rates, starts)
            if self._stacked:
                return jax.vmap(one)(*models)
            # Without `vmap`, dense layers stay plain products of two matrices.
            return jax.tree.map(lambda a: a[None], one(*jax.tree.map(lambda a: a[0], models)))

        specs = (PartitionSpec(_MODEL), PartitionSpec(_MODEL))
        return Program(steps, self.learner, self.mesh, specs=specs, **self._options)

    def takes(self, models: int, waiting: int) -> bool:
        # A remainder that would leave devices idle takes turns with the others.
        return models < self.slots or (not self._stacked and models + waiting < 2 * self.slots)

    def _filled(self, rows: Sequence[Any]) -> Any:
        """Rows as one tree of arrays. Spare slots repeat the last, to no effect."""
        rows = [*rows, *[rows[-1]] * (self.slots - len(rows))]
        return jax.tree.map(lambda *leaves: np.stack(leaves), *rows)

    def load(self, members: Sequence[Member]) -> Member:
        """One `Member` whose arrays have a row for each slot, with the keys as plain data."""
        rows = [
            Member(self.stacking.stack(state), jax.random.key_data(key), rates)
            for state, key, rates in members
        ]
        return jax.device_put(self._filled(rows), NamedSharding(self.mesh, PartitionSpec(_MODEL)))

    def unload(self, loaded: Member) -> list[State]:
        on_host = jax.tree.map(np.array, loaded.state)
        states = [jax.tree.map(lambda a, i=i: a[i], on_host) for i in range(self.slots)]
        return [self.stacking.unstack(state) for state in states]

    def advance_all(
        self, loaded: Member, starts: Sequence[int], count: int
    ) -> tuple[Member, list[Scalars]]:
        objective, _ = self.objective.stage(self.learner.task, starts[0])
        first, counts = self._filled(starts).astype(np.int32), np.full(self.slots, count, np.int32)
        state, scalars = self.program(objective)(*loaded, first, counts)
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
    devices = _side_by_side(learner, objective, train, models)
    needed = math.ceil(models / devices)
    # The fewest rounds that fit, and then the smallest stack that needs no more of them.
    rounds = math.ceil(needed / min(fit, _MAX_MODELS_PER_DEVICE))
    models_per_device = 1 if on_cpu else math.ceil(needed / rounds)
    if devices * models_per_device == 1:
        return Trainer(learner, objective, train)
    settings = shared_settings(train)
    brief = skips_optimisation(learner, training_passes(objective, train))
    if not (brief or train.validates):  # Only those two read the length outside `Rates`.
        settings = settings.replace(steps=_ANY_STEPS, keep=None)
    return ModelBatch(learner, objective, settings, devices, models_per_device)
