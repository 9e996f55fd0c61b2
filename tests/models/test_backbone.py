import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import icljax
from icljax import InputError
from icljax.learners import InContext
from icljax.models import Attention, Mixer
from icljax.models.encodings import Interleaved, Packed
from icljax.tasks import Linear


def test_encodings():
    x, y = jnp.array([[1, 2], [3, 4]]), jnp.array([[5], [6]])
    prompt = icljax.Prompt(x, y, 2)
    assert Interleaved().tokens(prompt).tolist() == [[1, 2], [5, 0], [3, 4], [6, 0]]
    assert Packed().tokens(prompt).tolist() == [[1, 2, 0, 0, 0], [3, 4, 1, 2, 5]]


class RunningMean(Mixer):
    def __call__(self, layer, x):
        gain = layer.param("gain", nn.initializers.ones, x.shape[1:])
        mean = jnp.cumsum(x, axis=0) / jnp.arange(1, len(x) + 1)[:, None]
        return layer.architecture.dense(x.shape[1], "out", residual=True)(gain * mean)


@pytest.mark.slow
def test_a_users_mixer_cycles_with_attention():
    mixers = (RunningMean(), "attention")
    model = InContext(task=Linear(dim=2, points=4), width=8, layers=3, mixers=mixers)
    params = jax.jit(model.init)(jax.random.key(0))
    assert ["gain" in params["params"][f"block{i}"]["mixer"] for i in range(3)] == [1, 0, 1]
    icljax.check(model, params)


def test_bfloat16_rounds_products_but_keeps_float32_weights(spec):
    half = spec.model.replace(dtype="bfloat16")
    params, prompt = jax.jit(half.init)(jax.random.key(0)), spec.task.sample(jax.random.key(1))[0]
    got, want = (jax.jit(m.prequential)(params, prompt) for m in (half, spec.model))
    chex.assert_type([got, *jax.tree.leaves(params)], jnp.float32)
    assert 1e-5 < np.abs(got - want).max() < 0.05


def test_a_prompt_past_the_positions_is_refused(spec):
    model, prompt = spec.model, spec.task.sample(jax.random.key(0)).prompt
    params = jax.jit(model.init)(jax.random.key(0))
    with pytest.raises(InputError, match="5 positions"):
        model.predict(params, prompt, prompt.x)
    with pytest.raises(InputError, match="5 positions"):
        model.prequential(params, spec.task.replace(points=6).sample(jax.random.key(0)).prompt)
    assert np.isnan(jax.jit(model.predict)(params, prompt, prompt.x)).all()


def test_attention_without_an_mlp_is_the_full_block_with_a_silent_one(spec):
    prompt = spec.task.sample(jax.random.key(1)).prompt
    lean = spec.model.replace(mixers=(Attention(mlp=False),))
    params, own = (jax.jit(model.init)(jax.random.key(0)) for model in (spec.model, lean))
    for i in range(lean.layers):
        block = params["params"][f"block{i}"]
        block["contract"] = jax.tree.map(jnp.zeros_like, block["contract"])
        assert set(own["params"][f"block{i}"]) == {"mixer", "mixer_norm"}
    got, want = jax.jit(lean.prequential)(own, prompt), jax.jit(spec.model.prequential)
    chex.assert_trees_all_close(got, want(params, prompt), atol=1e-6)
