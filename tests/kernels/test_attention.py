from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from icljax import InputError
from icljax.core.tracing import equations
from icljax.kernels import AttentionTiles, attention
from icljax.kernels.backends.form import form_named
from icljax.kernels.softmax_attention import xla
from icljax.kernels.softmax_attention.fused import Kernels

fused = partial(attention, backend="interpret")
SMALL = AttentionTiles(16, 16)


def mask(name, time):
    contexts = np.array([0, time // 3, time], np.int32)
    return {"causal": {"causal": True}, "set": {"context": contexts}, "none": {}}[name]


@pytest.mark.parametrize(
    ("time", "size", "name", "tiles"),
    [
        (1, 6, "causal", None),
        (22, 24, "set", None),
        (22, 6, "none", None),
        pytest.param(82, 64, "causal", None, marks=pytest.mark.slow),
        (129, 6, "causal", AttentionTiles(16, 64)),
        pytest.param(129, 128, "set", AttentionTiles(64, 16), marks=pytest.mark.slow),
        pytest.param(202, 24, "causal", AttentionTiles(64, 64), marks=pytest.mark.long),
        pytest.param(202, 64, "set", None, marks=pytest.mark.long),
    ],
)
def test_values_and_two_derivatives_match_float64(oracles, time, size, name, tiles):
    options = mask(name, time)
    functions = [partial(fused, tiles=tiles, **options)]
    if time == 22:
        functions.append(partial(attention, backend="xla", **options))
    oracles.compare(
        functions, partial(oracles.attention, **options), oracles.heads(3, time, 2, size)
    )


def test_bfloat16(oracles):
    inputs = [x.astype(jnp.bfloat16) for x in oracles.heads(2, 82, 2, 24)]
    oracle = partial(oracles.attention, causal=True)
    oracles.compare([partial(fused, causal=True)], oracle, inputs, tolerance=0.04)


def test_xla_in_groups_of_queries(oracles, monkeypatch):
    monkeypatch.setattr(xla, "_MAX_TOKENS_AT_ONCE", 8)
    monkeypatch.setattr(xla, "_QUERIES_PER_GROUP", 8)
    options = mask("set", 21)
    grouped = partial(xla.attention, causal=False, **options)
    oracles.compare([grouped], partial(oracles.attention, **options), oracles.heads(3, 21, 2, 6))


@partial(jax.jit, static_argnums=0)
def value_and_gradient(function, inputs, context):
    out, pull = jax.vjp(partial(function, context=context), *inputs)
    return out, pull(out)


@pytest.mark.parametrize("tiles", [(16, 32), (32, 16)])
@pytest.mark.slow
def test_any_context_length(oracles, tiles):
    kernel = partial(fused, tiles=AttentionTiles(*tiles))

    @given(st.integers(0, 1000), st.integers(-1, 72), st.integers(0, 70))
    def check(seed, first, second):
        inputs, context = oracles.heads(2, 70, 1, 4, seed), np.array([first, second])
        with jax.default_matmul_precision("highest"):
            got, want = (
                value_and_gradient(f, inputs, context) for f in (kernel, oracles.attention)
            )
        chex.assert_trees_all_close(got, want, atol=1e-4, rtol=1e-4)

    check()


@pytest.mark.parametrize("options", [{"causal": True}, {"context": np.array([10])}])
def test_fully_masked_tiles_are_never_read(oracles, options):
    """A tile that was read and then masked would give 0 × NaN, as the bare kernels keep NaN."""
    q, k, v = oracles.heads(1, 64, 1, 8)
    causal = "causal" in options
    hidden = slice(48, 64) if causal else slice(16, 32)
    rest = np.delete(np.arange(64), hidden)

    @jax.jit
    def run(v, cotangent):
        kernels = Kernels(form_named("interpret"), 64, 8, causal, not causal, SMALL)
        out, saved = kernels.forward((q, k, v), options.get("context"))
        return out, kernels.backward((q, k, v), options.get("context"), saved, cotangent)

    poisoned = v.copy()
    poisoned[:, hidden] = np.nan
    out, (d_q, _, _) = run(poisoned, q)
    assert np.isnan(out[:, hidden]).all()
    chex.assert_tree_all_finite((out[:, rest], d_q[:, rest]))

    early = q.copy()
    early[:, :16] = np.nan  # These queries see no later tile of keys.
    _, (_, d_k, d_v) = run(v, early)
    chex.assert_tree_all_finite((d_k[:, 16:], d_v[:, 16:]))


def test_large_scores_do_not_overflow(oracles):
    q, k, v = oracles.heads(1, 40, 1, 8)
    got, want = (attention(q * 30, k * 30, v, backend=name) for name in ("interpret", "xla"))
    chex.assert_trees_all_close(got, want, atol=2e-3)


@pytest.mark.parametrize("backend", ["interpret", "xla"])
def test_training_on_16384_tokens_holds_no_square_matrix(backend):
    q = jax.ShapeDtypeStruct((1, 16384, 1, 64), jnp.float32)
    gradient = jax.grad(lambda *x: attention(*x, causal=True, backend=backend).sum(), (0, 1, 2))
    sizes = [getattr(v.aval, "size", 0) for e in equations(gradient, q, q, q) for v in e.outvars]
    assert max(sizes) <= 16384 * (64 if backend == "interpret" else 256)


@pytest.mark.slow
def test_the_last_of_16384_tokens(oracles):
    q, k, v = oracles.heads(1, 16384, 1, 4)
    got = fused(q, k, v, causal=True, tiles=AttentionTiles(512, 512))[0, -1, 0]
    weights = np.exp(k[0, :, 0].astype(float) @ q[0, -1, 0] / 2)
    chex.assert_trees_all_close(got, weights @ v[0, :, 0] / weights.sum(), atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((4, 2, 8), {}, r"\[batch, time, heads, head_dim\]"),
        ((1, 4, 2, 8), {"backend": "palas"}, "Did you mean 'pallas'"),
        ((1, 4, 2, 8), {"context": [1, 2]}, r"context must be integers of shape \[1\]"),
        ((1, 4, 2, 8), {"context": [1], "causal": True}, "two masks"),
        ((1, 4, 2, 8), {"causal": "false"}, "True or False"),
        ((1, 4, 2, 129), {"backend": "interpret"}, "heads up to 128"),
        ((1, 4, 2, 8), {"backend": "interpret", "tiles": AttentionTiles(24, 16)}, "powers of two"),
    ],
)
def test_bad_input(shape, options, message):
    with pytest.raises(InputError, match=message):
        attention(*np.ones((3, *shape), np.float32), **options)
