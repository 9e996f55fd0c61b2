"""Counting the arithmetic of training from its traced program."""

import math
from typing import Any

import jax
from jax.extend.core import subjaxprs

from icljax.core import Learner
from icljax.learners.sizing import weight_shapes
from icljax.training.objectives import Objective
from icljax.training.optimizers import optimizer
from icljax.training.settings import Train


def training_operations(learner: Learner, objective: Objective, train: Train, steps: int) -> int:
    """The multiplications and additions in the matrix products of the first `steps` steps.

    It counts sampling, both passes and the optimizer, with the padding of a curriculum's buckets.
    It leaves out fused kernels, and counts a loop of unknown length once.
    """
    weights, update = weight_shapes(learner), optimizer(train)

    def updating(params: Any) -> Any:
        return update.update(params, update.init(params), params)

    def one_draw(stage: Objective) -> int:
        gradient = jax.grad(lambda params: stage.loss(learner, params, jax.random.key(0), 0)[0])
        return _products(jax.make_jaxpr(gradient)(weights).jaxpr)

    total, step = steps * _products(jax.make_jaxpr(updating)(weights).jaxpr), 0
    while step < steps:
        stage, end = objective.stage(learner.task, step)
        end = min(end or steps, steps)
        total, step = total + (end - step) * train.batch_size * one_draw(stage), end
    return total


def _products(jaxpr: Any) -> int:
    total = 0
    for eqn in jaxpr.eqns:
        name = eqn.primitive.name
        if name in ("dot_general", "rows_times"):
            summed = eqn.params["dimension_numbers"][0][0] if name == "dot_general" else (1,)
            terms = math.prod(eqn.invars[0].aval.shape[axis] for axis in summed)
            total += 2 * terms * eqn.outvars[0].aval.size
        elif name != "pallas_call":
            inner = [_products(part) for part in subjaxprs(jaxpr.replace(eqns=[eqn]))]
            total += max(inner) if name == "cond" else eqn.params.get("length", 1) * sum(inner)
    return total
