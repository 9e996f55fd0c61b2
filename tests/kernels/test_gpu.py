"""The kernels on a real GPU: `pytest -m gpu`.

Compiling takes nearly all the time. To fit 8 minutes, each form gets just 12 programs, so a case
varies several things at once.
"""

from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from icljax.kernels import attention, selective_scan
from icljax.kernels.backends import gpu_forms, pallas_runs
from icljax.learners import InContext
from icljax.models import Attention
from icljax.tasks import LinearDomains
from icljax.training import MetaMAML, Plain, Train
from icljax.training.trainer import Trainer

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def needs_a_gpu():
    if not gpu_forms():
        pytest.skip("run `pytest -m gpu` on an NVIDIA GPU of compute capability 8.0 or more")


def test_the_self_check_passes():
    assert pallas_runs()


@pytest.mark.parametrize(
    ("time", "size", "mask", "dtype", "precision", "tolerance", "order"),
    [
        (1, 6, "causal", jnp.float32, "highest", 1e-4, 1),
        (22, 24, "set", jnp.float32, "highest", 1e-4, 2),
        (82, 64, "causal", jnp.float32, "highest", 1e-4, 1),
        (202, 32, "none", jnp.float32, None, 0.01, 1),
        (129, 128, "set", jnp.bfloat16, None, 0.04, 1),
        (1025, 64, "causal", jnp.bfloat16, None, 0.04, 1),
    ],
)
def test_attention_matches_float64(
    oracles, form, time, size, mask, dtype, precision, tolerance, order
):
    masks = {"causal": {"causal": True}, "set": {"context": np.array([0, time // 3, time])}}
    kernel, oracle = (partial(f, **masks.get(mask, {})) for f in (attention, oracles.attention))
    inputs = [x.astype(dtype) for x in oracles.heads(3, time, 2, size)]
    oracles.compare([partial(kernel, backend=form)], oracle, inputs, tolerance, order, precision)


@pytest.mark.parametrize(
    ("shape", "dtype", "tolerance", "order"),
    [((2, 82, 70, 16), jnp.float32, 1e-4, 2), ((2, 1025, 24, 5), jnp.bfloat16, 0.04, 1)],
)
def test_the_scan_matches_float64(oracles, form, shape, dtype, tolerance, order):
    inputs = [x.astype(dtype) for x in oracles.sequence(*shape)]
    oracles.compare([partial(selective_scan, backend=form)], oracles.scan, inputs, tolerance, order)


@pytest.mark.parametrize("kernel", ["attention", "scan"])
def test_16384_steps_match_xla_and_repeat_exactly(oracles, form, kernel):
    function, inputs = partial(attention, causal=True), oracles.heads(1, 16384, 2, 32)
    if kernel == "scan":
        function, inputs = selective_scan, oracles.sequence(1, 16384, 64, 16)

    @partial(jax.jit, static_argnums=0)
    def run(backend, inputs):
        out, pull = jax.vjp(partial(function, backend=backend), *inputs)
        return out, *pull(out)

    with jax.default_matmul_precision("highest"):
        first, again, plain = (run(backend, inputs) for backend in (form, form, "xla"))
    chex.assert_trees_all_equal(first, again)
    for got, want in zip(first, plain, strict=True):
        assert np.abs(got - want).max() < 1e-3 * np.abs(want).max()


@pytest.mark.parametrize("objective", [Plain(), MetaMAML(inner_steps=2)], ids=["plain", "maml"])
def test_training_matches_xla(form, objective):
    def losses(backend):
        model = InContext(task=LinearDomains(), layers=1, mixers=(Attention(backend=backend),))
        trainer = Trainer(model, objective, Train(batch_size=8, optimizer="adam"))
        state = trainer.place(trainer.init(jax.jit(model.init)(jax.random.key(0))))
        return trainer.advance(state, jax.random.key(1), 0, 10)[1]

    with jax.default_matmul_precision("highest"):
        chex.assert_trees_all_close(losses(form), losses("xla"), rtol=1e-3)
