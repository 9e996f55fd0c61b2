from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

from icljax import InputError
from icljax.core.tracing import equations
from icljax.kernels import ScanTiles, selective_scan

fused, xla = (partial(selective_scan, backend=name) for name in ("interpret", "xla"))
SMALL = ScanTiles(channels=16, steps=4)


@pytest.mark.parametrize(
    ("time", "channels", "states", "tiles"),
    [
        (1, 6, 1, None),
        pytest.param(22, 40, 16, None, marks=pytest.mark.slow),
        (82, 24, 3, SMALL),
        pytest.param(129, 64, 8, SMALL, marks=pytest.mark.long),
        pytest.param(202, 6, 5, SMALL, marks=pytest.mark.slow),
    ],
)
def test_values_and_two_derivatives_match_float64(oracles, time, channels, states, tiles):
    inputs = oracles.sequence(2, time, channels, states)
    oracles.compare([partial(fused, tiles=tiles)], oracles.scan, inputs)


@pytest.mark.parametrize("time", [22, pytest.param(301, marks=pytest.mark.slow)])
def test_xla_matches_float64(oracles, time):
    oracles.compare([xla], oracles.scan, oracles.sequence(2, time, 6, 3))


@pytest.mark.parametrize(
    ("time", "states"), [(1, 2), (9, 40), pytest.param(301, 3, marks=pytest.mark.slow)]
)
def test_xla_has_a_forward_mode_that_matches_finite_differences(oracles, time, states):
    with jax.enable_x64(True):
        inputs = [np.asarray(x, float) for x in oracles.sequence(2, time, 3, states)]
        check_grads(jax.jit(xla), inputs, order=1, modes=("fwd", "rev"), eps=1e-6)


@pytest.mark.long
def test_bfloat16(oracles):
    inputs = [x.astype(jnp.bfloat16) for x in oracles.sequence(2, 22, 6, 3)]
    oracles.compare([partial(fused, tiles=SMALL)], oracles.scan, inputs, tolerance=0.04)


@pytest.mark.parametrize(
    "function", [partial(fused, tiles=ScanTiles(2, 2)), xla], ids=["interpret", "xla"]
)
@pytest.mark.slow
def test_extreme_decay_over_16384_steps(oracles, function):
    u, delta, _, b, c = oracles.sequence(1, 16384, 2, 1)
    a = np.array([[-1e30], [0]], np.float32)
    delta[:, ::7, 0] = 1e4

    @jax.jit
    def run(*inputs):
        y, pull = jax.vjp(function, *inputs)
        return y, pull(jnp.ones_like(y))

    y, gradients = run(u, delta, a, b, c)
    chex.assert_tree_all_finite(gradients)
    drive = delta.astype(float) * u * b
    chex.assert_trees_all_close(y[..., :1], drive[..., :1] * c, rtol=1e-4)  # It forgets at once.
    chex.assert_trees_all_close(y[..., 1:], drive[..., 1:].cumsum(axis=1) * c, atol=2e-3)


@pytest.mark.parametrize("function", [fused, xla], ids=["interpret", "xla"])
def test_training_never_holds_every_state(oracles, function):
    gradient = jax.grad(lambda inputs: function(*inputs).sum())
    eqns = equations(gradient, oracles.sequence(2, 1024, 64, 16))
    assert max(getattr(v.aval, "size", 0) for e in eqns for v in e.outvars) <= 2 * 1024 * 64


def test_bad_shapes(oracles):
    u, delta, a, b, c = oracles.sequence(2, 4, 6, 3)
    with pytest.raises(InputError, match=r"a \[D, N\]"):
        selective_scan(u, delta, a.T, b, c)
