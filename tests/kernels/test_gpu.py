"""The kernels on a real GPU: `pytest -m gpu`."""

from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from icljax.kernels import attention, selective_scan
from icljax.kernels.backends import gpu_forms
from icljax.learners import InContext
from icljax.models import Attention
from icljax.tasks import LinearDomains
from icljax.training import MetaMAML, Plain, Train
from icljax.training.trainer import Trainer

pytestmark = pytest.mark.gpu

BACKEND = "pallas"
fused_attention, fused_scan = (partial(f, backend=BACKEND) for f in (attention, selective_scan))


@pytest.fixture(autouse=True)
def needs_a_gpu():
    if not gpu_forms():
        pytest.skip("run `pytest -m gpu` on an NVIDIA GPU of compute capability 8.0 or more")


@pytest.mark.parametrize(
    ("time", "size", "mask"),
    [
        (1, 6, "causal"),
        (22, 24, "set"),
        (82, 64, "causal"),
        (129, 128, "set"),
        (202, 32, "none"),
        (1025, 128, "causal"),
    ],
)
@pytest.mark.parametrize(("dtype", "tolerance"), [(jnp.float32, 1e-4), (jnp.bfloat16, 0.04)])
def test_attention_matches_float64(oracles, time, size, mask, dtype, tolerance):
    masks = {"causal": {"causal": True}, "set": {"context": np.array([0, time // 3, time])}}
    options = masks.get(mask, {})
    inputs = [x.astype(dtype) for x in oracles.heads(3, time, 2, size)]
    oracle = partial(oracles.attention, **options)
    oracles.compare([partial(fused_attention, **options)], oracle, inputs, tolerance)


@pytest.mark.parametrize(("time", "channels", "states"), [(1, 6, 1), (82, 40, 16), (1025, 24, 5)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(jnp.float32, 1e-4), (jnp.bfloat16, 0.04)])
def test_the_scan_matches_float64(oracles, time, channels, states, dtype, tolerance):
    inputs = [x.astype(dtype) for x in oracles.sequence(2, time, channels, states)]
    oracles.compare([fused_scan], oracles.scan, inputs, tolerance)


@pytest.mark.parametrize("kernel", ["attention", "scan"])
def test_16384_steps_match_xla_and_repeat_exactly(oracles, kernel):
    function, inputs = partial(attention, causal=True), oracles.heads(1, 16384, 2, 64)
    if kernel == "scan":
        function, inputs = selective_scan, oracles.sequence(1, 16384, 64, 16)

    @partial(jax.jit, static_argnums=0)
    def run(backend, inputs):
        out, pull = jax.vjp(partial(function, backend=backend), *inputs)
        return out, *pull(out)

    with jax.default_matmul_precision("highest"):
        first, again, plain = (run(backend, inputs) for backend in (BACKEND, BACKEND, "xla"))
    chex.assert_trees_all_equal(first, again)
    for got, want in zip(first, plain, strict=True):
        assert np.abs(got - want).max() < 1e-3 * np.abs(want).max()


@pytest.mark.parametrize("objective", [Plain(), MetaMAML(inner_steps=2)], ids=["plain", "maml"])
def test_training_matches_xla(objective):
    def losses(backend):
        model = InContext(task=LinearDomains(), layers=2, mixers=(Attention(backend=backend),))
        trainer = Trainer(model, objective, Train(batch_size=8, optimizer="adam"))
        state = trainer.place(trainer.init(jax.jit(model.init)(jax.random.key(0))))
        return trainer.advance(state, jax.random.key(1), 0, 10)[1]

    with jax.default_matmul_precision("highest"):
        chex.assert_trees_all_close(losses(BACKEND), losses("xla"), rtol=1e-3)
