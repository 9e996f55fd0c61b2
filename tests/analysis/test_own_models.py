"""Taps in a whole model of the user's, looped blocks, and the order of the examples."""

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import icljax
from icljax import InputError
from icljax.analysis import activations, order_sensitivity, patched, probe, read_outs
from icljax.learners import InContext
from icljax.models import Tapped
from icljax.tasks import Linear, Prototype

TASK, KEY = Linear(dim=2, points=5), jax.random.key(0)


class Moments(Tapped):
    @nn.compact
    def __call__(self, x, y, n, queries):
        mean = self.tap("products", x * y).sum(axis=0) / jnp.maximum(n, 1)
        return self.tap("terms", self.tap("mean", mean) * queries) @ self.param(
            "weights", nn.initializers.ones, (2, 1)
        )


class Averager(icljax.Learner):
    def init(self, key):
        return {
            "inner": Moments().init(key, jnp.ones((1, 2)), jnp.ones((1, 1)), 1, jnp.ones((1, 2)))
        }

    def predict(self, params, prompt, x_query):
        return Moments().apply(params["inner"], *prompt.zero_padded(), x_query)


class Mapped(Averager):
    def predict(self, params, prompt, x_query):
        return jax.vmap(lambda q: Averager.predict(self, params, prompt, q[None])[0])(x_query)


class Projection(Tapped):
    @nn.compact
    def __call__(self, prompt, queries):
        return nn.Dense(1)(self.tap("terms", (prompt.x * prompt.y).sum(axis=0) * queries))


@pytest.mark.slow
def test_a_flax_learner_keeps_the_rules_of_a_learner():
    class Mine(icljax.learners.FlaxLearner):
        module = Projection()

    icljax.check(Mine(task=TASK))


def test_a_users_model_is_read_and_patched():
    learner, (prompt, truth, w) = Averager(task=TASK), TASK.sample(KEY)
    params = learner.init(KEY)
    found = jax.jit(activations, static_argnums=0)(learner, params, prompt)
    assert np.allclose(found["mean"], (prompt.x * prompt.y)[:4].mean(axis=0))
    assert not found["products"][4].any()  # The query's label is hidden.
    told = activations(learner, params, prompt, {"mean": w})
    assert told["output"] == pytest.approx(np.asarray(truth[4:]), abs=1e-6)
    silent = patched(learner, params, {"terms": lambda terms: 0 * terms})
    models = {"silent": silent, "whole": (learner, params), "zero": icljax.learners.Zero(task=TASK)}
    scores = icljax.evaluate(models, prompts=8, references=False).scores
    assert (scores["silent"] == scores["zero"]).all() and (scores["whole"] != scores["zero"]).any()
    with pytest.raises(InputError, match="Did you mean 'mean'"):
        patched(learner, params, {"maen": 0})
    with pytest.raises(InputError, match="inside vmap"):
        activations(Mapped(task=TASK), params, prompt)


@pytest.mark.slow
def test_a_probe_of_a_users_model_has_the_known_fit():
    learner = Averager(task=TASK)
    products, mean, terms = probe((learner, learner.init(KEY)), "function", prompts=4096).model
    # The mean of x y over n examples has the variance 1 + (d + 1) / n, in units of Var w.
    assert [products.mean, mean.mean] == pytest.approx([1 / (1 + 3 / 4)] * 2, abs=0.05)
    assert terms.mean == pytest.approx(0, abs=0.02)


@pytest.mark.parametrize("loops", [2, pytest.param(5, marks=pytest.mark.slow)])
def test_a_looped_model_is_a_deep_one_with_tied_weights(loops):
    sizes, cycle = {"task": TASK, "width": 4, "heads": 1}, ("attention", "gla", "attention")
    looped = InContext(layers=3, loops=loops, mixers=cycle[:2], **sizes)
    deep = InContext(layers=3 * loops, mixers=cycle, **sizes)
    params, prompt = jax.jit(looped.init)(KEY), TASK.sample(KEY).prompt
    assert [name for name in params["params"] if "block" in name] == ["block0", "block1", "block2"]

    def untied(params):
        own = params["params"]
        return {"params": own | {f"block{i}": own[f"block{i % 3}"] for i in range(3 * loops)}}

    got = jax.jit(jax.grad(looped.loss))(params, prompt, KEY)
    wanted = jax.jit(jax.grad(lambda p: deep.loss(untied(p), prompt, KEY)))(params)
    chex.assert_trees_all_close(got, wanted, atol=1e-5)
    assert f"block{3 * loops - 1}.residual" in jax.eval_shape(looped.activations, params, prompt)
    assert read_outs((looped, params), fit=False)["loop 1"][0].depth == 3


def test_order_sensitivity_has_its_closed_form():
    # A label is w x + noise. Copying one of n labels has the variance (n − 1) / n (d + σ²) over
    # orders, and the error 2d + σ².
    task = Linear(dim=2, points=5, noise=1.0)
    found = order_sensitivity(icljax.learners.CopyLast(task=task), prompts=4096)
    assert found.low < 0.75 * 3 / 5 < found.high and found.high - found.low < 0.1


@pytest.mark.slow
def test_a_set_has_no_order_and_positions_do():
    task, shares = Prototype(points=5), []
    for encoding in ("set", "packed"):
        learner = InContext(task=task, width=8, heads=1, layers=1, encoding=encoding)
        shares.append(order_sensitivity((learner, learner.init(KEY)), prompts=16, orders=2).mean)
    assert shares[0] < 1e-9 and shares[1] > 1e-6


def test_n_asks_only_those_questions_of_the_whole_curve():
    sizes = []

    def costly(x, y, query):
        sizes.append(len(x))
        return query @ x.T @ y

    models = {"costly": costly, "ridge": icljax.learners.Ridge(task=TASK)}
    some = icljax.evaluate(models, prompts=4, n=[4, 1], references=False, keep=True)
    assert sorted(sizes) == [1] * 4 + [4] * 4 and some.sizes == (1, 4)
    whole = icljax.evaluate(models, prompts=4, references=False, keep=True)
    for name in models:
        np.testing.assert_allclose(some.scores[name], whole.scores[name][:, [1, 4]], atol=1e-5)
    assert (some.kept.queries == whole.kept.queries[:, [1, 4]]).all()
    with pytest.raises(InputError, match="n: must be below the task's 5 points"):
        icljax.evaluate(models, n=5)
