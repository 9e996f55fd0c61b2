import functools
import math

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.extend import core as jax_core
from jax.flatten_util import ravel_pytree

from icljax import Learner, adapt
from icljax.core import numbered
from icljax.learners import Full, InContext, LoRA, Prefix
from icljax.runtime.programs import Program
from icljax.tasks import LinearDomains
from icljax.training import MetaMAML, Plain, meta_loss
from icljax.training.costs import draw_cost
from icljax.training.sharding import local_loss, training_mesh

KEY = jax.random.key(0)
TASK = LinearDomains(dim=2, points=4)
MODEL = InContext(task=TASK, width=8, heads=2, layers=1)
MAML = MetaMAML(inner_steps=2, inner_rate=0.1, support_tasks=3, query_tasks=3)


class Fixed(Learner):
    """⟨θ, x⟩, whatever the context, so that gradient descent has a closed form."""

    def init(self, key):
        return jnp.array([0.5, -1.0])

    def predict(self, params, prompt, x_query):
        return (x_query @ params)[:, None]


def prompts_of(count):
    return jax.jit(lambda: jax.vmap(TASK.sample)(numbered(KEY, count)).prompt)()


def quadratic(prompts):
    """H and b, where the mean loss has the gradient H θ − b."""
    x, y = np.reshape(prompts.x, (-1, 2)), np.ravel(prompts.y)
    return 2 * x.T @ x / len(x), 2 * x.T @ y / len(x)


@pytest.mark.parametrize("first_order", [False, True])
def test_adapt_and_its_jacobian_match_the_closed_form(float64, first_order):
    learner, prompts = Fixed(task=TASK), prompts_of(4)
    start, (h, b) = learner.init(KEY), quadratic(prompts)
    shrink, optimum = np.linalg.matrix_power(np.eye(2) - 0.1 * h, 3), np.linalg.solve(h, b)

    def adapted(params):
        rule = {"optimizer": optax.sgd(0.1), "steps": 3, "first_order": first_order}
        return adapt(learner, params, prompts, KEY, **rule).params

    chex.assert_trees_all_close(adapted(start), optimum + shrink @ (start - optimum), atol=1e-12)
    jacobian = np.eye(2) if first_order else shrink
    chex.assert_trees_all_close(jax.jit(jax.jacrev(adapted))(start), jacobian, atol=1e-12)


def test_the_meta_loss_scores_the_query_tasks_after_a_step_on_the_support_tasks():
    learner, both = Fixed(task=TASK), jax.device_get(prompts_of(6))
    support, query = (jax.tree.map(lambda a, i=i: a[i : i + 3], both) for i in (0, 3))
    start, (h, b), keys = np.array([0.5, -1.0]), quadratic(support), numbered(KEY, 3)
    one_step = functools.partial(adapt, optimizer=optax.sgd(0.1), steps=1)
    loss = jax.jit(lambda w: meta_loss(one_step, learner, w, (support, keys), (query, keys)))
    errors = query.x @ (start - 0.1 * (h @ start - b)) - query.y[..., 0]
    assert loss(start) == pytest.approx(np.mean(errors**2), rel=1e-5)


def test_devices_do_not_divide_a_loss_that_a_subclass_has_changed():
    class Zero(MetaMAML):
        def loss(self, learner, params, key, step):
            return 0.0, {}

    mesh = training_mesh(MODEL, Zero(), batch_size=1)
    assert dict(mesh.shape) == {"batch": 1, "part": 2}
    assert local_loss(Zero(), MODEL, mesh)(None, KEY, 0) == (0.0, {})


def test_adapting_in_parts_equals_adapting_at_once():
    learner, prompts = Fixed(task=TASK), prompts_of(10)

    @jax.jit
    def go(params, steps):
        def batch(i):
            return jax.tree.map(lambda a: a[i][None], prompts)

        return adapt(learner, params, batch, KEY, optimizer=optax.adam(0.1), steps=steps)

    start = learner.init(KEY)
    chex.assert_trees_all_close(go(go(start, 2), 5), go(start, 7), atol=1e-6)


@pytest.mark.parametrize(
    "adapter",
    [Full(), *(pytest.param(a, marks=pytest.mark.slow) for a in (LoRA(rank=2), Prefix(length=2)))],
    ids=str,
)
def test_the_meta_gradient_matches_finite_differences(float64, adapter):
    learner, rng = adapter.attach(MODEL), np.random.default_rng(0)
    shapes = jax.eval_shape(learner.init, KEY)
    flat, unravel = ravel_pytree(jax.tree.map(lambda s: rng.normal(0, 0.5, s.shape), shapes))
    objective = MAML.replace(inner_clip=1.0).bind(learner)
    loss = jax.jit(jax.value_and_grad(lambda flat: objective(unravel(flat), KEY, 0)[0]))
    gradient = loss(flat)[1]
    for direction in rng.normal(size=(3, len(flat))):
        slope = (loss(flat + 1e-6 * direction)[0] - loss(flat - 1e-6 * direction)[0]) / 2e-6
        assert float(gradient @ direction) == pytest.approx(float(slope), rel=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("adapter", [LoRA(), Prefix()], ids=str)
def test_adaptation_changes_only_the_adapter(adapter):
    learner = adapter.attach(MODEL)

    @Program
    def change(key):
        params, prompts = learner.init(key), jax.vmap(TASK.sample)(numbered(key, 4)).prompt
        after = adapt(learner, params, prompts, key, optimizer=optax.sgd(0.1), steps=2).params
        return jax.tree.map(lambda a, b: jnp.any(a != b), params, after)

    changed = change(KEY)
    assert all(jax.tree.leaves(changed["adapter"]))
    assert not any(jax.tree.leaves(changed["base"]))


def test_memory_grows_by_one_copy_of_the_weights_a_step():
    weights = jax.eval_shape(MODEL.init, KEY)

    def kept(steps):
        loss = MAML.replace(inner_steps=steps, support_tasks=64).bind(MODEL)
        backward = jax.eval_shape(lambda p: jax.vjp(lambda p: loss(p, KEY, 0)[0], p)[1], weights)
        return sum(leaf.size for leaf in jax.tree.leaves(backward))

    copy = sum(leaf.size for leaf in jax.tree.leaves(weights))
    assert 0 < (kept(12) - kept(2)) / 10 <= 1.01 * copy


def multiplications(jaxpr):
    total = 0
    for eqn in jaxpr.eqns:
        if eqn.primitive.name == "dot_general":
            contracted = eqn.params["dimension_numbers"][0][0]
            depth = math.prod(eqn.invars[0].aval.shape[axis] for axis in contracted)
            total += eqn.outvars[0].aval.size * depth
        inner = sum(map(multiplications, jax_core.jaxprs_in_params(eqn.params)))
        total += inner * eqn.params.get("length", 1)
    return total


@pytest.mark.slow
@pytest.mark.parametrize("first_order", [False, True])
def test_the_stated_cost_covers_the_real_arithmetic(first_order):
    model = MODEL.replace(width=32, layers=3)

    def count(objective):
        gradient = jax.grad(lambda params: objective.loss(model, params, KEY, 0)[0])
        return multiplications(jax.make_jaxpr(gradient)(jax.eval_shape(model.init, KEY)).jaxpr)

    maml = MAML.replace(inner_steps=5, first_order=first_order)
    assert 0.9 * draw_cost(maml).passes <= count(maml) / count(Plain()) <= draw_cost(maml).passes
