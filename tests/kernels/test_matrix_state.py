"""The chunked recurrences, against a token at a time in float64 and against transformers."""

import hypothesis
import hypothesis.strategies as st
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from icljax import InputError
from icljax.kernels import delta_rule, linear_attention

FORMS = ("plain", "scalar", "channels", "delta", "gated_delta")


def arrays(form, time, seed=0, heads=2, keys=5, values=3):
    """q, k, v, beta and log_decay."""
    random = np.random.default_rng(seed)
    q, k, v = (random.normal(size=(2, time, heads, size)) for size in (keys, keys, values))
    k /= np.linalg.norm(k, axis=-1, keepdims=True)
    beta = random.uniform(0, 2, q.shape[:3]) if "delta" in form else None
    shape = {"scalar": q.shape[:3], "gated_delta": q.shape[:3], "channels": q.shape}.get(form)
    return q, k, v, beta, shape and -random.exponential(0.2, shape)


def kernel(q, k, v, beta, log_decay):
    return (
        linear_attention(q, k, v, log_decay)
        if beta is None
        else delta_rule(q, k, v, beta, log_decay)
    )


def by_token(q, k, v, beta, log_decay):
    state, outputs = np.zeros((len(q), *q.shape[2:], v.shape[3])), []
    for t in range(q.shape[1]):
        if log_decay is not None:
            state = state * np.exp(log_decay[:, t]).reshape(*state.shape[:2], -1, 1)
        value = v[:, t]
        if beta is not None:
            value = beta[:, t, :, None] * (value - (state * k[:, t, ..., None]).sum(axis=2))
        state = state + k[:, t, ..., None] * value[:, :, None]
        outputs.append((state * q[:, t, ..., None]).sum(axis=2))
    return np.stack(outputs, axis=1)


@pytest.mark.parametrize("form", FORMS)
def test_float64_is_the_recurrence(form, float64):
    given = arrays(form, 37)
    np.testing.assert_allclose(jax.jit(kernel)(*given), by_token(*given), atol=1e-11)


@pytest.mark.long
@hypothesis.given(
    st.sampled_from(FORMS), st.integers(1, 300), st.integers(1, 9), st.integers(0, 99)
)
def test_any_length_and_size(form, time, size, seed):
    given = arrays(form, time, seed, keys=size, values=10 - size)
    np.testing.assert_allclose(jax.jit(kernel)(*given), by_token(*given), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("form", ["channels", "gated_delta"])
def test_extreme_decay_beside_slow_decay(form):
    *rest, log_decay = arrays(form, 37)
    log_decay[:, [2, 19]], log_decay[:, 7], log_decay[:, 30] = -3e3, -np.inf, -1e30
    loss = jax.jit(jax.value_and_grad(lambda g: ((y := kernel(*rest, g)).sum(), y), has_aux=True))
    (_, got), gradient = loss(log_decay)
    np.testing.assert_allclose(got, by_token(*rest, log_decay), atol=1e-5)
    assert np.isfinite(gradient).all()


def test_one_key_repeated_at_the_largest_step_stays_exact():
    q, k, v, beta, _ = arrays("delta", 37)
    given = (q, np.broadcast_to(k[:, :1], k.shape), v, np.full_like(beta, 2), None)
    np.testing.assert_allclose(jax.jit(kernel)(*given), by_token(*given), atol=1e-3)


@pytest.mark.parametrize("form", [pytest.param("channels", marks=pytest.mark.long), "gated_delta"])
def test_two_derivatives_match_finite_differences(form, float64):
    given, direction = arrays(form, 19), arrays(form, 19, seed=1)

    def along(t, run):
        return (run(*jax.tree.map(lambda a, d: a + t * d, given, direction)) ** 2).sum()

    slope = jax.grad(lambda t: along(t, kernel))
    first, second = jax.jit(jax.value_and_grad(slope))(0.0)
    before, at, after = (along(t, by_token) for t in (-1e-4, 0, 1e-4))
    np.testing.assert_allclose(first, (after - before) / 2e-4, rtol=1e-5)
    np.testing.assert_allclose(second, (after - 2 * at + before) / 1e-8, rtol=1e-5)


@pytest.mark.parametrize("place", range(1, 5))
def test_nan_reaches_only_later_tokens_of_its_head(place):
    given = arrays("gated_delta", 37)
    want = by_token(*given)
    given[place][0, 20, 1], want[0, 20:, 1] = np.nan, np.nan
    np.testing.assert_allclose(jax.jit(kernel)(*given), want, atol=1e-4)


def test_shapes_are_checked_and_types_kept():
    q, k, v, beta, _ = arrays("delta", 3)
    with pytest.raises(InputError, match=r"beta must be \[2, 3, 2\], not \[3, 2\]"):
        delta_rule(q, k, v, beta[0])
    with pytest.raises(InputError, match="log_decay must be"):
        delta_rule(q, k, v, beta, q)
    with pytest.raises(InputError, match="q and k must be"):
        linear_attention(q, v, v)
    halves = (jnp.asarray(a, jnp.bfloat16) for a in (q, k, v))
    assert jax.eval_shape(linear_attention, *halves).dtype == jnp.bfloat16
    assert linear_attention(q[:, :0], k[:, :0], v[:, :0]).shape == (2, 0, 2, 3)


@pytest.mark.long
@pytest.mark.parametrize("time", [1, 64, 203])
def test_transformers_agrees(time):
    torch = pytest.importorskip("torch")
    qwen = pytest.importorskip("transformers.models.qwen3_next.modeling_qwen3_next")
    mamba2 = pytest.importorskip("transformers.models.mamba2.modeling_mamba2")
    q, k, v, beta, log_decay = given = arrays("gated_delta", time)
    tq, tk, tv, tbeta, tdecay = (torch.tensor(a, dtype=torch.float32) for a in given)
    for form in (qwen.torch_chunk_gated_delta_rule, qwen.torch_recurrent_gated_delta_rule):
        want = form(tq, tk, tv, tdecay, tbeta, initial_state=None, output_final_state=False)[0]
        np.testing.assert_allclose(delta_rule(q / 5**0.5, k, v, beta, log_decay), want, atol=1e-4)
    rates = np.array([-0.1, -2.0], np.float32)
    want = mamba2.mamba2_chunk_scan(tv, tbeta, torch.tensor(rates), tk, tq, 16)
    got = linear_attention(q, k, beta[..., None] * v, beta * rates)
    np.testing.assert_allclose(got, want[0] if isinstance(want, tuple) else want, atol=1e-4)
