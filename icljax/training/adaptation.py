"""Gradient descent on a domain's tasks: MAML's inner loop, and adaptation at test time."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from icljax.core import Learner, Prompt, numbered
from icljax.core.shapes import Index, Key, Params, Scalar

# An optimizer is differentiated at gradients of at least this size. In float32, its cube is not 0.
_MIN_GRADIENT = 1e-12


class Adapted(NamedTuple):
    """Adapted weights, and what `adapt` needs to carry on from them."""

    params: Params
    optimizer_state: optax.OptState
    steps: Index


def mean_loss(learner: Learner, params: Params, prompts: Prompt, keys: Key) -> Scalar:
    """The learner's loss, averaged over a batch of prompts with one key each."""
    return jax.vmap(learner.loss, (None, 0, 0))(params, prompts, keys).mean()


def adapt(
    learner: Learner,
    params: Params | Adapted,
    prompts: Prompt | Callable[[Index], Prompt],
    key: Key,
    *,
    optimizer: optax.GradientTransformation,
    steps: Index,
    first_order: bool = False,
    forward_over_reverse: bool = False,
) -> Adapted:
    """G(g, Ω): with `optax.sgd`, θ ← θ − η ∇ loss(θ; Ω), repeated. Wu et al. 2025, section 5.1.

    `jax.grad` differentiates through it when `steps` is a Python integer. Each step is
    rematerialised, so the backward pass keeps only one copy of the adapted weights a step.
    Where a gradient is zero, as LoRA's first is, Adam's slope is `learning_rate / eps`. So give it
    a larger `eps`, such as 1e-3, for meta-learning.

    Args:
      learner: Its `partition` says which weights change.
      params: The weights to start from, or an earlier result to carry on from.
      prompts: A batch of the domain's tasks, or a function from step number to batch.
      key: For losses that draw random numbers: one key, or one for each prompt of a batch.
      optimizer: The update rule.
      steps: How many more steps to take.
      first_order: Treats the gradients as constants when differentiated.
      forward_over_reverse: Takes second derivatives in forward mode, which is faster. Only
        `params` then get a derivative, and the learner must allow `jax.jvp`.
    """
    if not isinstance(params, Adapted):
        params = Adapted(params, optimizer.init(learner.partition(params)[0]), 0)
    tuned, rebuild = learner.partition(params.params)

    def step(i: Index, carry: tuple[Params, optax.OptState]) -> tuple[Params, optax.OptState]:
        tuned, state = carry
        batch = prompts(i) if callable(prompts) else prompts
        keys = key if key.ndim else numbered(key, len(batch.x))
        keys = jax.vmap(jax.random.fold_in, (0, None))(keys, i)
        gradient = _symmetric_gradient if forward_over_reverse else _gradient
        grads = gradient(learner, rebuild(tuned), batch, keys)
        if first_order:
            grads = jax.lax.stop_gradient(grads)
        updates, state = _differentiable_update(optimizer, grads, state, tuned)
        return optax.apply_updates(tuned, updates), state

    stop = params.steps + steps
    remat = step if forward_over_reverse else jax.checkpoint(step, prevent_cse=False)
    tuned, state = jax.lax.fori_loop(params.steps, stop, remat, (tuned, params.optimizer_state))
    return Adapted(rebuild(tuned), state, jnp.asarray(stop, jnp.int32))


def _gradient(learner: Learner, params: Params, prompts: Prompt, keys: Key) -> Params:
    """Of the weights that adaptation changes."""
    tuned, rebuild = learner.partition(params)
    return jax.grad(lambda w: mean_loss(learner, rebuild(w), prompts, keys))(tuned)


def _hessian_times(learner: Learner, inputs: tuple[Params, Prompt, Key], v: Params) -> tuple:
    """A Hessian is symmetric, so vᵀH is the change in the whole gradient along v."""
    params, prompts, keys = inputs
    tuned, rebuild = learner.partition(params)
    whole = jax.grad(lambda params: mean_loss(learner, params, prompts, keys))
    return jax.jvp(lambda w: whole(rebuild(w)), (tuned,), (v,))[1], None, None


_symmetric_gradient = jax.custom_vjp(_gradient, nondiff_argnums=(0,))
_symmetric_gradient.defvjp(lambda g, *inputs: (_gradient(g, *inputs), inputs), _hessian_times)


def _differentiable_update(
    optimizer: optax.GradientTransformation, grads: Params, state: optax.OptState, params: Params
) -> tuple[Params, optax.OptState]:
    """`optimizer.update`, with a finite derivative where a gradient is zero.

    Adam's m / (√v + ε) and clipping by a norm both have a derivative there, but the chain rule
    reaches it as 0 × ∞, which is NaN. So the derivative is taken at a point just beside zero.
    """

    def off_zero(grad: Array) -> Array:
        return grad + jnp.where(jnp.abs(grad) < _MIN_GRADIENT, 2 * _MIN_GRADIENT, 0)

    exact = jax.lax.stop_gradient(optimizer.update(grads, state, params))
    nearby = optimizer.update(jax.tree.map(off_zero, grads), state, params)
    return cast(tuple[Params, optax.OptState], _with_derivative_of(exact, nearby))


@jax.custom_jvp
def _with_derivative_of(value: Any, other: Any) -> Any:
    return value


_with_derivative_of.defjvp(lambda values, tangents: (_with_derivative_of(*values), tangents[1]))
