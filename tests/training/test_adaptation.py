"""Differentiating through `adapt` where an inner gradient is exactly zero."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree

from icljax import Learner, Prompt, adapt
from icljax.learners import InContext, LoRA
from icljax.tasks import Linear
from icljax.training import MetaMAML
from icljax.training.adaptation import mean_loss
from icljax.training.sharding import local_loss, training_mesh

KEY = jax.random.key(0)
TASK = Linear(dim=2, points=4)
X, Y = np.random.default_rng(0).normal(size=(2, 3, 4, 2))
ADAM = optax.adam(0.1, eps=0.01)
OPTIMIZERS = {
    "adam": lambda: ADAM,
    "clipped_sgd": lambda: optax.chain(optax.clip_by_global_norm(0.5), optax.sgd(0.1)),
    "accumulated_adam": lambda: optax.MultiSteps(ADAM, 2, accumulator_dtype=float),
}
PROMPTS = Prompt(X.astype("f4"), Y[..., :1].astype("f4"), np.full(3, 4))


class Product(Learner):
    """⟨a b, x⟩. As in LoRA, each factor's gradient is zero where the other factor is."""

    def predict(self, params, prompt, x_query):
        return (x_query @ params.prod(axis=0))[:, None]


def meta_loss(learner, optimizer, steps=2):
    def loss(params):
        tuned = adapt(learner, params, PROMPTS, KEY, optimizer=optimizer, steps=steps).params
        held_out = Prompt(PROMPTS.x[0], PROMPTS.y[1], 4)
        return learner.loss(tuned, held_out, KEY) + ravel_pytree(tuned)[0].sum()

    return loss


def assert_matches_finite_differences(value_and_gradient, start):
    gradient = value_and_gradient(start)[1]
    for direction in np.random.default_rng(0).normal(size=(3, *start.shape)):
        ahead, behind = (value_and_gradient(start + h * direction)[0] for h in (1e-9, -1e-9))
        assert np.vdot(gradient, direction) == pytest.approx(float(ahead - behind) / 2e-9, rel=1e-3)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_the_meta_gradient_is_right_where_some_or_all_gradients_are_zero(float64, name):
    loss = jax.jit(jax.value_and_grad(meta_loss(Product(task=TASK), OPTIMIZERS[name]())))
    for start in ([[1.0, -2.0], [0.0, 0.0]], [[0.0, 0.0], [0.0, 0.0]], [[1.0, -2.0], [0.5, 0.3]]):
        assert_matches_finite_differences(loss, np.array(start))


@pytest.mark.slow
def test_the_meta_gradient_of_adam_on_lora_matches_finite_differences(float64):
    learner = LoRA(rank=2).attach(InContext(task=TASK, width=8, heads=2, layers=1))
    flat, unravel = ravel_pytree(jax.tree.map(np.float64, jax.jit(learner.init)(KEY)))
    loss = meta_loss(learner, ADAM)
    assert_matches_finite_differences(jax.jit(jax.value_and_grad(lambda w: loss(unravel(w)))), flat)


@pytest.mark.slow
def test_the_learning_rate_has_a_derivative_too(float64):
    def loss(rate):
        return meta_loss(Product(task=TASK), optax.adam(rate))(jnp.array([[1.0, -2.0], [0.0, 0.0]]))

    assert_matches_finite_differences(jax.jit(jax.value_and_grad(loss)), np.array(0.1))


@pytest.mark.parametrize("rule", [optax.adam, optax.adafactor, optax.sign_sgd])
def test_in_float32_the_values_are_the_optimizers_own_and_the_slopes_are_finite(rule):
    learner, optimizer = Product(task=TASK), rule(0.1)

    def adapted(start):
        return adapt(learner, start, PROMPTS, KEY, optimizer=optimizer, steps=1).params

    def by_hand(start):
        grads = jax.grad(mean_loss, 1)(learner, start, PROMPTS, jax.random.split(KEY, 3))
        return start + optimizer.update(grads, optimizer.init(start), start)[0]

    starts = jnp.array([[[1.0, -2.0], [size, size]] for size in (0, 1e-30, 1e-19, 1e-12, 1)])
    got, pull_back = jax.vjp(jax.jit(jax.vmap(adapted)), starts)
    chex.assert_trees_all_close(got, jax.jit(jax.vmap(by_hand))(starts), rtol=1e-6)
    assert np.isfinite(pull_back(jnp.ones_like(got))).all()


@pytest.mark.parametrize(
    ("mixers", "adapter"),
    [
        pytest.param("attention", "lora", marks=pytest.mark.slow),
        pytest.param(("mamba", "hyena"), "full", marks=pytest.mark.long),
    ],
)
def test_forward_over_reverse_gives_the_same_meta_gradient(spec, mixers, adapter):
    model = spec.model.replace(mixers=mixers, layers=np.size(mixers))
    learner, key = spec.replace(model=model, adapter=adapter).learner, jax.random.key(0)
    maml = MetaMAML(inner_steps=2, inner_rate=0.3, inner_clip=1, support_tasks=2, query_tasks=2)
    params = jax.jit(learner.init)(key)
    in_training = local_loss(maml, learner, training_mesh(learner, maml, batch_size=2))
    trained_by = jax.jit(jax.grad(lambda p: in_training(p, key, 0)[0]))
    in_reverse = jax.jit(jax.grad(lambda p: maml.loss(learner, p, key, 0)[0]))
    chex.assert_trees_all_close(trained_by(params), in_reverse(params), rtol=1e-3, atol=1e-5)
