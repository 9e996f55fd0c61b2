import chex
import jax
import numpy as np
import pytest
import scipy.special

from icljax import InputError
from icljax.learners import LeastSquares, LoRA, Prefix
from icljax.models import Architecture, Attention, MixerLayer

KEY = jax.random.key(0)


def test_lora_starts_as_the_identity_and_adds_a_low_rank(spec):
    adapter, params = LoRA(rank=2, alpha=6), jax.jit(spec.model.init)(KEY)
    extra = adapter.init(KEY, spec.model, params)
    chex.assert_trees_all_equal(adapter.merge(params, extra), params)

    pair = extra["params.block0.expand.kernel"]
    pair["b"] = jax.random.normal(KEY, pair["b"].shape)
    change = jax.tree.map(np.subtract, adapter.merge(params, extra), params)
    kernel = change["params"]["block0"]["expand"].pop("kernel")
    chex.assert_trees_all_close(kernel, 3 * pair["a"] @ pair["b"], atol=1e-5)
    assert not any(leaf.any() for leaf in jax.tree.leaves(change))


def test_a_prefix_is_extra_keys_and_values():
    layer = MixerLayer(Attention(), Architecture(width=4, heads=1, layers=1, tokens=3))
    x, prefix = np.random.default_rng(0).normal(size=(2, 3, 4))
    variables = jax.jit(layer.init)(KEY, x)
    with jax.default_matmul_precision("highest"):
        got = layer.apply(variables | {"prefix": {"tokens": prefix}}, x)

    qkv, out = (np.asarray(variables["params"][name]["kernel"], float) for name in ("qkv", "out"))
    q, k, v = np.split(np.concatenate([prefix, x]) @ qkv, 3, axis=1)
    want = [scipy.special.softmax(k[: i + 1] @ q[i] / 2) @ v[: i + 1] @ out for i in range(3, 6)]
    chex.assert_trees_all_close(got, np.array(want), atol=1e-5)


@pytest.mark.parametrize(("adapter", "reason"), [(LoRA(), "dense"), (Prefix(), "sequence model")])
def test_an_adapter_refuses_a_learner_that_it_does_not_fit(spec, adapter, reason):
    with pytest.raises(InputError, match=reason):
        adapter.attach(LeastSquares(task=spec.task))
