"""The compiled part of training: sampling, gradients and updates, many steps to a call."""

import bisect
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh
from jaxtyping import Array, Float

from icljax.core import FieldError, Learner, numbered
from icljax.core.nodes import contents
from icljax.core.shapes import Index, Key, Params, Scalar
from icljax.kernels.rows import is_wide
from icljax.learners import InContext
from icljax.learners.sizing import skips_optimisation, weight_shapes
from icljax.models.stacking import Stacking
from icljax.runtime.devices import BATCH, largest_divisor
from icljax.runtime.edits import user_classes
from icljax.runtime.limits import accelerator_memory, device_memory
from icljax.runtime.programs import Program, replicated
from icljax.tasks.dynamics.maps import Dynamics
from icljax.training.costs import draw_cost, training_passes
from icljax.training.given_optimizers import BUILT_IN
from icljax.training.memory import step_bytes
from icljax.training.objectives import Loss, Objective, Plain
from icljax.training.optimizers import Rates, optimizer, schedule
from icljax.training.settings import Train
from icljax.training.sharding import AXES, PART, local_keys, local_loss, mean_over, training_mesh

MAX_STEPS_PER_CALL = 100
_CPU_MICROBATCH_ROWS = 256
_HEADROOM = 2  # Over the estimate of a step's memory, for what the compiler adds.

Scalars: TypeAlias = dict[str, Float[np.ndarray, "count"]]


class State(NamedTuple):
    """All that the next step depends on, apart from its number and the seed."""

    params: Params
    optimizer: optax.OptState


class Member(NamedTuple):
    """What differs between the models that one trainer advances."""

    state: State
    key: Key
    rates: Rates


class Trainer:
    """Compiled functions for one learner, objective and setting. Seeds share them.

    Draw i of step s has the key `(stream, s, i)`. So neither the cut into calls, microbatches and
    devices nor a restart changes the data.

    Attributes:
      slots: How many models `load` takes. See `ModelBatch` for more than one.
      stacking: How the state of a deep model is laid out while it is on the devices.
      program: Gives the compiled steps of one stage of the objective.
    """

    slots = 1

    def __init__(
        self, learner: Learner, objective: Objective, train: Train, mesh: Mesh | None = None
    ) -> None:
        self.learner, self.objective, self.train = learner, objective, train
        try:
            self.mesh = mesh or training_mesh(learner, objective, train.batch_size)
        except FieldError as error:
            raise error.under("train") from None
        self.stacking = Stacking()
        # A user's code might look for a block's weights by name, or treat each array as a whole.
        ours = train.optimizer in BUILT_IN and not user_classes(objective)
        if type(learner) is InContext and ours and learner.loops == 1:
            self.stacking = learner.backbone.stacking
        share = train.batch_size // self.mesh.shape[BATCH]
        self.microbatch = largest_divisor(share, self._max_draws(share))
        brief = skips_optimisation(learner, training_passes(objective, train))
        wide = any(map(is_wide, jax.tree.leaves(weight_shapes(learner))))
        self._options: dict[str, Any] = {"training": True, "wide": wide, "brief": brief}
        self.program = functools.cache(self._program)
        self._validate = Program(self._validation_loss, learner, self.mesh)
        self._init_params = Program(learner.init, learner, brief=brief)
        self._init_state = Program(self.init, brief=True)

    def _program(self, objective: Objective) -> Program:
        steps = functools.partial(self._steps, objective)
        return Program(steps, self.learner, self.mesh, **self._options)

    def executable(self, state: State) -> jax.stages.Compiled:
        """The program of one model's full-size step, to inspect."""
        state = self.stacking.stack(state)
        return self.program(self.objective).lower(state, jax.random.key(0), 0, 1).compile()

    def _max_draws(self, share: int) -> int:
        """What the user chose, or else what fits an accelerator's memory or a CPU's cache."""
        if self.train.microbatch:
            return self.train.microbatch
        if jax.default_backend() != "cpu" or accelerator_memory():
            needs = functools.partial(step_bytes, self.learner, self.objective)
            room, parts = device_memory() // _HEADROOM, self.mesh.shape[PART]
            return bisect.bisect(range(1, share + 1), room, key=lambda draws: needs(draws, parts))
        task = self.learner.task
        # Each microbatch also adds up the gradient of a whole vocabulary's embeddings.
        rows = max(_CPU_MICROBATCH_ROWS, task.target.vocabulary // 2)
        return rows // (draw_cost(self.objective).prompts * task.points)

    def init(self, params: Params) -> State:
        """The state before the first step."""
        return State(params, optimizer(self.train).init(params))

    def first_state(self, key: Key, params: Params = None) -> State:
        """`init`, compiled once for all seeds, on `params` or else on weights from `key`."""
        if self.stacking.layers:  # Outside `jit`, all its layers share their compiled operations.
            return self.init(self.learner.init(key) if params is None else params)
        return self._init_state(self._init_params(key) if params is None else params)

    def takes(self, models: int, waiting: int) -> bool:
        """Whether `models` in training should be joined by one of those that are waiting."""
        return models < self.slots

    def load(self, members: Sequence[Member]) -> Member:
        """Puts up to `slots` models on the devices."""
        (member,) = members
        return member._replace(state=self.place(member.state))

    def unload(self, loaded: Member) -> list[State]:
        """The state of each loaded model. It may be valid only until the next call."""
        return [self.stacking.unstack(loaded.state)]

    def advance_all(
        self, loaded: Member, starts: Sequence[int], count: int
    ) -> tuple[Member, list[Scalars]]:
        """`advance` for the loaded models, which must stay in one stage of the objective."""
        state, scalars = self.advance(loaded.state, loaded.key, starts[0], count)
        return loaded._replace(state=state), [scalars]

    def place(self, state: State) -> State:
        """A copy of `state` on the devices, which `advance` may consume."""
        return replicated(self.stacking.stack(state), self.mesh)

    def advance(self, state: State, key: Key, start: int, count: int) -> tuple[State, Scalars]:
        """Takes up to `MAX_STEPS_PER_CALL` steps, and gives each one's scalars. Donates `state`."""
        stop, parts = start + count, []
        while start < stop:
            objective, end = self.objective.stage(self.learner.task, start)
            end = min(end or stop, stop)
            state, scalars = self.program(objective)(state, key, start, end - start)
            parts.append(
                {name: row[: end - start] for name, row in jax.device_get(scalars).items()}
            )
            start = end
        return state, jax.tree.map(lambda *rows: np.concatenate(rows), *parts)

    def validate(self, params: Params, key: Key) -> float:
        """The objective on the fixed draws of `key`, at the last step of training."""
        return float(self._validate(params, key))

    def _steps(
        self,
        objective: Objective,
        state: State,
        key: Key,
        start: Index,
        count: Index,
        rates: Rates | None = None,
    ) -> tuple[State, dict]:
        """Takes `count` steps. Their number is traced, so that any count shares the program."""

        def keys(step: Index) -> Key:
            return local_keys(jax.random.fold_in(key, step), self.train.batch_size, BATCH)

        loss, draws = local_loss(objective, self.learner, self.mesh), lambda i: keys(start + i)
        if type(objective) is Plain and self._draws_ahead():
            each = jax.vmap(functools.partial(objective.draw, self.learner.task), (0, None))
            ahead = jax.vmap(lambda s: each(keys(s), s))(start + jnp.arange(MAX_STEPS_PER_CALL))
            loss = lambda params, drawn, _: objective.loss_on(self.learner, params, *drawn)  # noqa: E731
            draws = lambda i: jax.tree.map(lambda array: array[i], ahead)  # noqa: E731
        update: Callable[..., Any] = functools.partial(self._update, loss)
        if self.train.precision != "default":
            update = jax.default_matmul_precision(self.train.precision)(update)
        update, first = jax.jit(update), jnp.int32(0)
        logged = jax.eval_shape(update, state, jax.eval_shape(draws, first), rates, first)[1]

        def body(i: Array, carry: tuple[State, dict]) -> tuple[State, dict]:
            state, scalars = update(carry[0], draws(i), rates, start + i)
            return state, jax.tree.map(lambda rows, value: rows.at[i].set(value), carry[1], scalars)

        rows = jax.tree.map(lambda a: jnp.zeros((MAX_STEPS_PER_CALL, *a.shape), a.dtype), logged)
        return jax.lax.fori_loop(first, jnp.int32(count), body, (state, rows))

    def _draws_ahead(self) -> bool:
        """A trajectory takes many tiny steps in turn, so an accelerator draws a call's at once."""
        task = self.learner.task
        size = 4 * MAX_STEPS_PER_CALL * self.train.batch_size * task.points * task.dim
        serial = any(isinstance(part, Dynamics) for part in contents(task))
        return serial and size < accelerator_memory() // 256

    def _update(
        self,
        loss_fn: Callable[..., Loss],
        state: State,
        draws: Any,
        rates: Rates | None,
        step: Array,
    ) -> tuple[State, dict[str, Scalar]]:
        loss_of = functools.partial(_batch_loss, loss_fn)
        gradient = functools.partial(jax.value_and_grad(loss_of, has_aux=True), state.params, step)
        (loss, metrics), grads = mean_over(_average(gradient, draws, self.microbatch), AXES)

        def loss_at(params: Params) -> Scalar:  # For an optimizer that searches along a line.
            losses = functools.partial(loss_of, params, step)
            return mean_over(_average(losses, draws, self.microbatch), AXES)[0]

        updates, optimizer_state = optimizer(self.train, rates).update(
            grads, state.optimizer, state.params, value=loss, grad=grads, value_fn=loss_at
        )
        scalars = {"loss": loss, "grad_norm": optax.tree.norm(grads)}
        if not self.train.has_own_rate:
            scalars["learning_rate"] = jnp.asarray(schedule(self.train, rates)(step))
        return State(optax.apply_updates(state.params, updates), optimizer_state), scalars | metrics

    def _validation_loss(self, params: Params, key: Key) -> Scalar:
        learner, task = self.learner, self.learner.task.data_part("validation")
        learner = learner if task is learner.task else learner.replace(task=task)
        size, held_out = self.train.validation_size, self.objective.held_out().bind(learner)
        loss = functools.partial(_batch_loss, held_out, params, self.train.steps - 1)
        return _average(loss, numbered(key, size), largest_divisor(size, self.microbatch))[0]


def _batch_loss(loss: Callable[..., Loss], params: Params, step: Index, draws: Any) -> Loss:
    return jax.tree.map(jnp.mean, jax.vmap(lambda draw: loss(params, draw, step))(draws))


def _average(function: Callable[[Any], Any], draws: Any, microbatch: int) -> Any:
    """The mean of `function` over equal groups of draws, or of their keys, one group at a time."""
    if (count := len(jax.tree.leaves(draws)[0]) // microbatch) == 1:
        return function(draws)
    groups = jax.tree.map(lambda a: a.reshape(count, microbatch, *a.shape[1:]), draws)
    function = jax.jit(function)
    zeros = optax.tree.zeros_like(jax.eval_shape(function, jax.tree.map(lambda a: a[0], groups)))
    total, _ = jax.lax.scan(lambda t, k: (optax.tree.add(t, function(k)), None), zeros, groups)
    return optax.tree.scale(1 / count, total)
