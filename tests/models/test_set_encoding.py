import chex
import jax
import numpy as np
import pytest

import icljax
from icljax import InputError
from icljax.learners import InContext, Prefix
from icljax.models import Architecture, Attention, MixerLayer
from icljax.tasks import Prototype

TASK = Prototype(classes=3, points=5)
KEY = jax.random.key(0)


def model(**attention):
    mixers = (Attention(**attention),)
    return InContext(task=TASK, width=8, heads=2, layers=2, encoding="set", mixers=mixers)


@pytest.mark.slow
def test_it_keeps_the_contract_and_ignores_order_even_with_a_prefix():
    learner = Prefix(length=2).attach(model())
    assert learner.order_invariant
    icljax.check(learner, jax.jit(learner.init)(KEY))


@pytest.mark.parametrize("normaliser", ["softmax", "l1", "linear"])
@pytest.mark.parametrize("examples", [None, 0, 3])
def test_each_attention_matches_its_equation(normaliser, examples):
    sizes = Architecture(width=4, heads=1, layers=1, tokens=5)
    layer = MixerLayer(Attention(normaliser=normaliser), sizes, examples)
    x, *weights = np.random.default_rng(0).normal(size=(4, 5, 4)).astype("f")
    qkv = {"kernel": np.hstack([w[:4] for w in weights]), "bias": np.zeros(12, "f")}
    params = {"qkv": qkv, "out": {"kernel": np.eye(4, dtype="f"), "bias": np.zeros(4, "f")}}
    got = jax.jit(layer.apply)({"params": params}, x)
    q, k, v = (x @ w[:4] for w in weights)
    for i in range(5):
        seen = list(range(i + 1) if examples is None else {*range(examples), i})
        scores = k[seen] @ q[i] / 2
        shares = {
            "softmax": np.exp(scores) / np.exp(scores).sum(),
            "l1": scores / np.abs(scores).sum(),
            "linear": scores / len(seen),
        }
        np.testing.assert_allclose(got[i], shares[normaliser] @ v[seen], rtol=1e-4, atol=1e-4)


def test_the_sampled_loss_is_unbiased_for_equation_13():
    learner = model().replace(layers=1)

    @jax.jit
    def losses(key):
        params = jax.tree.map(lambda w: 3 * w, learner.init(key))
        prompt = TASK.sample(key, n=4).prompt
        orders = jax.vmap(lambda k: jax.random.permutation(k, 4))(jax.random.split(key, 3000))

        def both(order, key):
            rows = jax.numpy.append(order, 4)
            shuffled = prompt._replace(x=prompt.x[rows], y=prompt.y[rows])
            whole = TASK.loss(learner.prequential(params, shuffled), shuffled.y)[:4].mean()
            return learner.loss(params, shuffled, key) - whole

        return jax.vmap(both)(orders, jax.random.split(jax.random.key(1), 3000))

    gaps = np.asarray(losses(KEY))
    assert gaps.std() > 0.1
    assert abs(gaps.mean()) < 3 * gaps.std() / np.sqrt(len(gaps))


@pytest.mark.slow
def test_the_fused_kernel_gives_the_same_loss_and_gradient():
    params, prompts = model().init(KEY), jax.vmap(TASK.sample)(jax.random.split(KEY, 3)).prompt

    def gradient(learner):
        each = jax.vmap(learner.loss, (None, 0, 0))
        return jax.jit(jax.value_and_grad(lambda w: each(w, prompts, keys).mean()))(params)

    keys = jax.random.split(KEY, 3)
    fused, plain = (gradient(model(backend=backend)) for backend in ("interpret", "xla"))
    chex.assert_trees_all_close(fused, plain, rtol=1e-4, atol=1e-5)


def test_combinations_with_no_meaning_are_refused():
    with pytest.raises(InputError, match="encoding: 'set' has no order, and 'mamba' reads"):
        InContext(task=TASK, encoding="set", mixers=("attention", "mamba"))
    with pytest.raises(
        InputError, match="'attention' reads tokens in order. Use attention with no"
    ):
        InContext(task=TASK, encoding="set", mixers=(Attention(taps=2),))
    with pytest.raises(InputError, match="backend: the fused kernel is for softmax only"):
        Attention(normaliser="l1", backend="pallas")
