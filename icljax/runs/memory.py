"""Refusing work that cannot fit in memory, before anything is compiled or trained.

These estimates come from shapes alone. They are low, so that they refuse only what is sure to fail.
Each `Program` later checks the exact amount, once the compiler has worked it out.
"""

import functools
from typing import Any

import jax

from icljax.core import Learner, Task, kind_of, numbered
from icljax.core.tracing import equations
from icljax.evaluation.conditions import Prompts
from icljax.evaluation.fine_tuning import Adaptation
from icljax.evaluation.predictors import answer
from icljax.learners.sizing import weight_shapes
from icljax.runs.spec import ModelSpec
from icljax.runtime.limits import device_memory, require_memory
from icljax.training.costs import draw_cost
from icljax.training.memory import bytes_of, gradient_bytes, step_bytes
from icljax.training.sharding import PART
from icljax.training.trainer import Trainer

_HEADROOM = 4  # Over the low estimates, for what the compiler adds.


def _one_model_bytes(spec: ModelSpec) -> tuple[int, int]:
    """The memory on each device that trains a model alone, and this host's number of them."""
    trainer = Trainer(spec.learner, spec.objective, spec.train)
    needed = step_bytes(spec.learner, spec.objective, trainer.microbatch, trainer.mesh.shape[PART])
    return needed, len(trainer.mesh.local_devices)


def models_that_fit(spec: ModelSpec) -> int:
    """How many such models one accelerator, or a CPU, has ample room to train at once.

    It is 0 if a model might need the memory of several accelerators.
    """
    each, devices = _one_model_bytes(spec)
    whole = each * (1 if jax.default_backend() == "cpu" else devices)
    return device_memory() // (_HEADROOM * whole + 1)


def check_memory(spec: ModelSpec) -> None:
    """Raises `InputError` if training the model cannot fit."""
    fields = "model.width, model.layers, task.points or train.microbatch"
    if draw_cost(spec.objective).prompts > 1:
        fields += ", or the objective's tasks or inner steps"
    each, devices = _one_model_bytes(spec)
    require_memory(each, f"training {spec.parameters:,} weights", fields, devices=devices)


def require_scoring(learner: Learner, prompts: int, task: Task | None = None) -> None:
    """Raises `InputError` if any one array that scoring computes cannot fit.

    `task` is the one that is scored, if that is not the learner's own.
    """
    if learner.reads_text:  # Its memory was checked when it was opened.
        return
    condition = Prompts(task=task or learner.task, count=prompts)

    def scores(params: Any, key: jax.Array) -> jax.Array:
        questions = jax.vmap(condition.ask)(numbered(key, min(prompts, condition.at_once)))
        return jax.vmap(functools.partial(answer, learner, params))(questions)

    eqns = equations(scores, weight_shapes(learner), jax.random.key(0))
    arrays = [var.aval for eqn in eqns for var in eqn.outvars if hasattr(var.aval, "dtype")]
    what = f"scoring {kind_of(type(learner))}"
    require_memory(max(map(bytes_of, arrays)), what, "task.points, task.dim or model.width")


def require_adapting(learner: Learner, adaptation: Adaptation) -> None:
    """Raises `InputError` if a domain's tasks and one gradient step on them cannot fit."""
    most = adaptation.tasks[-1]
    prompts = most * bytes_of(jax.eval_shape(learner.task.sample, jax.random.key(0)).prompt)
    needed = prompts + gradient_bytes(learner, min(adaptation.batch_size, most))
    fields = "adaptation.batch_size or adaptation.tasks"
    require_memory(needed, "adapting", fields, devices=jax.local_device_count())
