"""Reading a context once gives what a whole pass for each query gives."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from icljax.core.tracing import equations
from icljax.learners import InContext, LoRA, Prefix
from icljax.models import Attention, Hyena, Mamba, Mixer
from icljax.tasks import Linear

TASK, KEY = Linear(dim=2, points=6), jax.random.key(0)
PROMPT, QUERIES = TASK.sample(KEY).prompt, np.random.default_rng(0).normal(size=(8, 2))


def model_of(*mixers, **fields):
    return InContext(task=TASK, width=8, heads=2, layers=len(mixers), mixers=mixers, **fields)


def both_ways(learner, params):
    """At every context size: all queries at once, and each as the last row of a whole pass."""

    def at(n):
        def whole_pass(query):
            prompt = PROMPT._replace(x=PROMPT.x.at[n].set(query))
            return learner.prequential(params, prompt)[n]

        return learner.predict(params, PROMPT.first(n), QUERIES), jax.vmap(whole_pass)(QUERIES)

    return jax.jit(lambda: jax.lax.map(at, jnp.arange(TASK.points)))()


def disturbed(learner):
    """Weights with no zero bias or unit gain to hide a mistake."""
    random, shapes = np.random.default_rng(1), jax.eval_shape(learner.init, KEY)
    return jax.tree.map(lambda w: 0.4 * random.normal(size=w.shape).astype("f"), shapes)


@pytest.mark.parametrize(
    "model",
    [
        model_of(Attention(), Attention(normaliser="l1"), Attention(normaliser="linear", taps=2)),
        model_of(Mamba(state=2), Hyena(order=3, filter_width=4), encoding="interleaved"),
        pytest.param(model_of(Mamba(taps=1), learned_positions=False), marks=pytest.mark.slow),
        pytest.param(LoRA().attach(model_of(Attention())), marks=pytest.mark.slow),
    ],
    ids=["attention", "recurrent", "no positions", "lora"],
)
def test_a_state_gives_the_answers_of_a_whole_pass(model):
    assert model.shares_context
    chex.assert_trees_all_close(*both_ways(model, disturbed(model)), rtol=1e-4, atol=1e-5)


def test_a_query_costs_one_token():
    model = model_of(Attention())

    def largest_product(queries):
        x_query = jnp.zeros((queries, 2))
        eqns = equations(lambda p: model.predict(p, PROMPT.first(3), x_query), disturbed(model))
        return max(e.outvars[0].aval.shape[0] for e in eqns if e.primitive.name == "rows_times")

    assert (largest_product(100), largest_product(2)) == (100, 2 * TASK.points)


class Doubled(Attention):
    def __call__(self, layer, x):
        return 2 * super().__call__(layer, x)


class RunningSum(Mixer):
    def __call__(self, layer, x):
        return layer.architecture.dense(x.shape[1], "out")(jnp.cumsum(x, axis=0))

    def init_state(self, architecture, tokens):
        return jnp.zeros((1, architecture.width))

    def step(self, layer, state, x):
        return state + x, layer.architecture.dense(x.shape[1], "out")(state + x)


@pytest.mark.parametrize(
    ("model", "shares"),
    [
        (model_of(Doubled()), False),
        (Prefix(length=1).attach(model_of(Attention())), False),
        (model_of(RunningSum()), True),
    ],
    ids=["subclass", "prefix", "own state"],
)
def test_a_state_is_used_only_where_it_is_right(model, shares):
    assert model.shares_context == shares
    chex.assert_trees_all_close(*both_ways(model, disturbed(model)), rtol=1e-4, atol=1e-5)
