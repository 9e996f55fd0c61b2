"""NaN and infinity reach the outputs that depend on them, and no others."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from icljax.kernels import attention, long_convolution
from icljax.learners import InContext
from icljax.models import Attention, Hyena, Mamba
from icljax.tasks import Linear

TIME = 19
NONFINITE = st.sampled_from([np.nan, np.inf, -np.inf])
slow = partial(pytest.param, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("backend", "causal"),
    [("xla", True), ("xla", False), ("interpret", False), slow("interpret", True)],
)
def test_attention_spoils_only_the_tokens_that_see_a_bad_one(oracles, backend, causal):
    @jax.jit
    def run(inputs, context, cotangent):
        mask = {"causal": True} if causal else {"context": context}
        out, pull = jax.vjp(partial(attention, backend=backend, tiles=(16, 16), **mask), *inputs)
        return out, *pull(cotangent)

    entry = st.tuples(st.integers(0, 2), st.integers(0, TIME - 1), st.integers(0, 1), NONFINITE)

    @given(st.lists(entry, max_size=3), st.integers(0, TIME + 2))
    def check(entries, n):
        sound = np.array(oracles.heads(1, TIME, 2, 3))
        sees = (
            np.tri(TIME, dtype=bool) if causal else (np.arange(TIME) < n) | np.eye(TIME, dtype=bool)
        )
        bad, spoiled = sound.copy(), np.zeros(sound.shape[1:], bool)
        for array, token, head, value in entries:
            bad[array, 0, token, head, 1] = value
            spoiled[0, sees[:, token] if array else token, head] = True
        cotangent = np.where(spoiled, 0, sound[0])
        (out, *slopes), (want, *wanted) = (run(x, np.array([n]), cotangent) for x in (bad, sound))
        np.testing.assert_allclose(out, np.where(spoiled, np.nan, want), atol=1e-5)
        np.testing.assert_allclose(slopes, wanted, atol=1e-5, equal_nan=False)

    check()


@pytest.mark.parametrize("method", ["direct", "fft"])
@given(array=st.integers(0, 1), step=st.integers(0, TIME - 1), value=NONFINITE)
def test_a_convolution_spoils_only_later_steps_of_one_channel(method, array, step, value):
    inputs = np.random.default_rng(0).standard_normal((2, TIME, 2), np.float32)
    want = np.transpose([np.convolve(*inputs[..., channel])[:TIME] for channel in range(2)])
    inputs[array, step, 0], want[step:, 0] = value, np.nan
    got = jax.jit(long_convolution, static_argnames="method")(*inputs, method=method)
    np.testing.assert_allclose(got, want, atol=1e-5)


@pytest.mark.parametrize(
    "mixer",
    [Attention(normaliser="l1"), slow(Attention()), slow(Hyena(filter_width=4)), slow(Mamba())],
    ids=["l1 attention", "attention", "hyena", "mamba"],
)
def test_a_later_nan_changes_no_earlier_prediction(mixer):
    learner = InContext(task=Linear(dim=2, points=5), width=8, heads=2, layers=1, mixers=(mixer,))
    rng, key = np.random.default_rng(0), jax.random.key(0)
    shapes = jax.eval_shape(learner.init, key)
    params = jax.tree.map(lambda x: rng.standard_normal(x.shape, "f4") / 3, shapes)
    prompt, predict = jax.jit(learner.task.sample)(key).prompt, jax.jit(learner.prequential)
    got = predict(params, prompt._replace(x=prompt.x.at[3].set(jnp.nan)))
    np.testing.assert_allclose(got[:3], predict(params, prompt)[:3], atol=1e-5, equal_nan=False)
    assert np.isnan(got[3:]).all()
