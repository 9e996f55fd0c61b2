"""Which backend runs where, and compiling for accelerators that are not here."""

import contextlib
import logging

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AbstractDevice, AbstractMesh, AxisType, PartitionSpec

from icljax import InputError
from icljax.kernels import attention, selective_scan
from icljax.kernels.backends import choice, gpu_forms
from icljax.kernels.softmax_attention.tiles import tiles_for
from icljax.learners import InContext
from icljax.models import Attention
from icljax.runs import Store, load
from icljax.tasks import Linear
from icljax.training import MetaMAML, Plain

KEY = jax.random.key(0)
Q = np.ones((1, 4, 1, 8), np.float32)

GPUS = ["NVIDIA L4", "NVIDIA A100-SXM4-80GB", "NVIDIA H100 80GB HBM3"]
CALLS = {"triton": "triton", "mosaic": "mosaic_gpu"}  # How each form appears in a lowered program.
BEST = choice.installed_forms()[0]


def pretend(kind, platform="gpu", sizes=(), names=()):
    device = AbstractDevice(kind, 1, platform)
    types = (AxisType.Auto,) * len(names)
    return jax.sharding.use_abstract_mesh(AbstractMesh(sizes, names, types, abstract_device=device))


def lowered(function, *arguments, platform="cuda"):
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=(platform,)).as_text()


def uses_pallas(backend, q=Q):
    traced = jax.make_jaxpr(lambda q: attention(q, q, q, backend=backend))(q)
    return "attention_forward" in str(traced)


@pytest.mark.parametrize("kind", GPUS)
def test_auto_takes_pallas_from_ampere_on(kind):
    with pretend(kind):
        assert gpu_forms() == choice.installed_forms() != ()
        assert uses_pallas("auto")
        assert not uses_pallas("auto", np.ones((1, 4, 1, 256), np.float32))


@pytest.mark.parametrize(
    ("device", "reason"),
    [
        (("Tesla T4",), "compute capability"),
        (("TPU v5 lite", "tpu"), "NVIDIA GPU"),
        (None, "'cpu'"),
    ],
)
def test_elsewhere_auto_takes_xla_and_pallas_is_an_error(device, reason):
    with pretend(*device) if device else contextlib.nullcontext():
        assert gpu_forms() == ()
        assert not uses_pallas("auto")
        with pytest.raises(InputError, match=f"{reason}.*Use 'auto'"):
            uses_pallas("pallas")


@pytest.mark.parametrize(
    ("installed", "absent"), [(("triton",), "mosaic"), (("mosaic",), "triton"), ((), "pallas")]
)
def test_a_form_that_jax_lacks_is_an_error(monkeypatch, installed, absent):
    monkeypatch.setattr(choice, "installed_forms", lambda: installed)
    with pretend("NVIDIA L4"), pytest.raises(InputError, match="this is jax 0.*Use 'auto'"):
        uses_pallas(absent)


@pytest.mark.parametrize("backend", ["auto", "pallas"])
@pytest.mark.parametrize("installed", [("triton", "mosaic"), ("mosaic",)])
def test_triton_comes_before_mosaic(monkeypatch, installed, backend):
    monkeypatch.setattr(choice, "installed_forms", lambda: installed)
    with pretend("NVIDIA L4"):
        chosen = choice.choose("attention", backend, jnp.float32, None, lambda form: None, ())
    assert chosen == installed[0]


@pytest.mark.parametrize(
    ("kind", "tiles"), [("NVIDIA H200", (64, 64, 4, 2)), ("NVIDIA L4", (32, 32, 4, 2))]
)
def test_triton_keeps_its_timed_tiles_on_hopper_alone(kind, tiles):
    with pretend(kind):
        assert tiles_for("triton", 4096, 64, np.dtype("float32"), None) == tiles


def test_auto_follows_the_default_device(monkeypatch):
    """Work that is sent to the CPU of a machine with a GPU must get no GPU kernel."""
    gpu, cpu = AbstractDevice("NVIDIA L4", 1, "gpu"), jax.devices()[0]
    monkeypatch.setattr(jax, "local_devices", lambda backend=None: [cpu if backend else gpu])
    assert gpu_forms()
    for device in (cpu, "cpu"):
        with jax.default_device(device):
            assert not gpu_forms()


def test_auto_logs_its_choice_once(caplog):
    choice._log_once.cache_clear()
    with caplog.at_level(logging.INFO, "icljax"):
        for time in (2, 3):
            uses_pallas("auto", Q[:, :time])
    assert caplog.text.count("attention uses XLA") == 1


@pytest.mark.long
def test_a_model_trained_on_pallas_loads_without_a_gpu(spec, tmp_path):
    model = Store(tmp_path).get(spec)
    path = model.folder / "spec.json"
    stored, arrays = path.read_text(), (np.ones((2, 2)), np.ones(2), np.ones((1, 2)))
    for backend in ("pallas", "triton", "mosaic"):
        path.write_text(stored.replace('"backend": "auto"', f'"backend": "{backend}"'))
        assert backend in path.read_text()
        assert load(tmp_path).learner == model.learner
    assert load(tmp_path).predict(*arrays) == model.predict(*arrays)


class BothKernels(Attention):
    """Attention, then the least that trains through the selective scan."""

    def __call__(self, layer, x):
        x = super().__call__(layer, x)[None]
        a = -jnp.exp(layer.param("a", jax.nn.initializers.normal(), (x.shape[-1], 4)))
        return selective_scan(x, x**2, a, x[..., :4], x[..., -4:], backend=self.backend)[0]


def hybrid(backend="auto"):
    mixers = (BothKernels(backend=backend),)
    return InContext(task=Linear(dim=2, points=3), width=24, heads=2, layers=1, mixers=mixers)


MAML = MetaMAML(inner_steps=2, inner_rate=0.1, support_tasks=2, query_tasks=2)


@pytest.mark.long
def test_m2icl_trains_through_both_kernels(float64):
    rng, shapes = np.random.default_rng(0), jax.eval_shape(hybrid().init, KEY)
    params = jax.tree.map(lambda shape: rng.normal(0, 0.2, shape.shape), shapes)
    fused, plain = (
        jax.jit(jax.grad(lambda p, b=backend: MAML.loss(hybrid(b), p, KEY, 0)[0]))(params)
        for backend in ("interpret", "xla")
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-9), fused, plain)


@pytest.mark.parametrize("objective", [Plain(), MAML], ids=["plain", "maml"])
@pytest.mark.parametrize(
    ("device", "platform"), [(("NVIDIA L4",), "cuda"), (("TPU v5 lite", "tpu"), "tpu")]
)
@pytest.mark.slow
def test_a_gradient_lowers(device, platform, objective):
    learner = hybrid()
    params = jax.eval_shape(learner.init, KEY)
    with pretend(*device):
        gradient = jax.grad(lambda p, k: objective.loss(learner, p, k, 0)[0])
        text = lowered(gradient, params, KEY, platform=platform)
    assert (CALLS[BEST] in text) == (platform == "cuda")


def test_each_form_lowers_inside_a_checked_shard_map(oracles, form):
    def loss(q, u, delta, a, b, c):
        mixed = attention(q, q, q, causal=True, backend=form).sum()
        mixed += selective_scan(u, delta, a, b, c, backend=form).sum()
        return jax.lax.psum(mixed, "x")

    arrays = (oracles.heads(2, 5, 1, 4)[0], *oracles.sequence(2, 2, 4, 2))
    specs = tuple(PartitionSpec("x") if x.ndim > 2 else PartitionSpec() for x in arrays)
    with pretend("NVIDIA L4", sizes=(2,), names=("x",)):
        sharded = jax.shard_map(loss, in_specs=specs, out_specs=PartitionSpec())
        assert lowered(jax.grad(sharded, (0, 3)), *arrays).count(CALLS[form]) >= 5
