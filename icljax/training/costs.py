"""What training costs: in passes over a prompt, and in the operations of its traced program."""

import math
from typing import Any, NamedTuple

import jax
from jax.extend.core import subjaxprs

from icljax.core import Learner
from icljax.learners.sizing import weight_shapes
from icljax.training.meta_maml import MetaMAML
from icljax.training.objectives import Objective
from icljax.training.optimizers import optimizer
from icljax.training.settings import Train

# JAX's primitives that take about one operation for each entry of their largest array.
_ARITHMETIC = """
    add cos cumsum div erf exp exp2 expm1 integer_pow log log1p logistic max min mul neg pow
    reduce_max reduce_sum rsqrt sin sqrt square sub tanh
"""


class DrawCost(NamedTuple):
    """What the gradient of one draw of an objective takes.

    Attributes:
      passes: Its arithmetic, in forward-and-backward passes over a prompt.
      prompts: How many prompts it holds in memory at once.
      weight_copies: How many more copies of the weights it holds.
    """

    passes: int = 1
    prompts: int = 1
    weight_copies: int = 0


def draw_cost(objective: Objective) -> DrawCost:
    """A draw is one prompt, or under meta-level MAML the tasks of one domain."""
    if not isinstance(objective, MetaMAML):
        return DrawCost()
    steps, support, query = objective.inner_steps, objective.support_tasks, objective.query_tasks
    # A second-order step takes a gradient (1), recomputes it (1) and differentiates it (2).
    passes, copies = (1, 1) if objective.first_order else (4, steps)
    return DrawCost(passes * steps * support + query, support + query, copies)


def training_passes(objective: Objective, train: Train) -> int:
    """The compute of a whole run, in forward-and-backward passes over a prompt."""
    return train.steps * train.batch_size * draw_cost(objective).passes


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
        return operations(jax.make_jaxpr(gradient)(weights).jaxpr)[0]

    total, step = steps * operations(jax.make_jaxpr(updating)(weights).jaxpr)[0], 0
    while step < steps:
        stage, end = objective.stage(learner.task, step)
        end = min(end or steps, steps)
        total, step = total + (end - step) * train.batch_size * one_draw(stage), end
    return total


def operations(jaxpr: Any) -> tuple[int, int]:
    """The operations of a traced program: those in matrix products, and all other arithmetic.

    A function such as `exp` counts as one for each entry, and an FFT as 2.5 n log₂ n.
    """
    products = others = 0
    for eqn in jaxpr.eqns:
        name = eqn.primitive.name
        if name in ("dot_general", "rows_times", "small_products"):
            summed = eqn.params["dimension_numbers"][0][0] if name == "dot_general" else (-1,)
            terms = math.prod(eqn.invars[0].aval.shape[axis] for axis in summed)
            products += 2 * terms * eqn.outvars[0].aval.size
        elif name in _ARITHMETIC.split():
            others += max(array.aval.size for array in (*eqn.invars, *eqn.outvars))
        elif name == "fft":
            size = max(array.aval.size for array in (*eqn.invars, *eqn.outvars))
            others += round(2.5 * size * math.log2(eqn.params["fft_lengths"][-1]))
        elif name != "pallas_call":
            inner = [operations(part) for part in subjaxprs(jaxpr.replace(eqns=[eqn]))]
            for multiplied, other in [max(inner)] if name == "cond" else inner:
                products += eqn.params.get("length", 1) * multiplied
                others += eqn.params.get("length", 1) * other
    return products, others
