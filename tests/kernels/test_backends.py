"""Which backend runs where, and compiling for accelerators that are not here."""

import contextlib
import functools
import logging
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import topologies
from jax.sharding import AbstractDevice, AbstractMesh, AxisType, NamedSharding, PartitionSpec

from icljax import InputError
from icljax.kernels import attention, backends, selective_scan
from icljax.learners import InContext
from icljax.models import Attention
from icljax.runs import Store, load
from icljax.runtime import devices
from icljax.tasks import Linear
from icljax.training import MetaMAML, Plain, Train
from icljax.training.trainer import Trainer

KEY = jax.random.key(0)
Q = np.ones((1, 4, 1, 8), np.float32)

# Compute capability, and the most shared memory that a program may ask for.
GPUS = {
    "NVIDIA L4": ("major: 8 minor: 9", 101376),
    "NVIDIA A100-SXM4-80GB": ("major: 8 minor: 0", 166912),
    "NVIDIA H100 80GB HBM3": ("major: 9 minor: 0 feature_extension: ACCELERATED_FEATURES", 232448),
}


def pretend(kind, platform="gpu", sizes=(), names=()):
    device = AbstractDevice(kind, 1, platform)
    types = (AxisType.Auto,) * len(names)
    return jax.sharding.use_abstract_mesh(AbstractMesh(sizes, names, types, abstract_device=device))


def uses_pallas(backend, q=Q):
    return "pallas_call" in str(jax.make_jaxpr(lambda q: attention(q, q, q, backend=backend))(q))


@pytest.mark.parametrize("kind", GPUS)
def test_auto_takes_pallas_from_ampere_on(kind):
    with pretend(kind):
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
        assert not uses_pallas("auto")
        with pytest.raises(InputError, match=f"{reason}.*Use 'auto'"):
            uses_pallas("pallas")


def test_a_jax_without_triton_still_works(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax.experimental.pallas.triton", None)
    with pretend("NVIDIA L4"):
        assert not uses_pallas("auto")
        with pytest.raises(InputError, match="no Triton backend"):
            uses_pallas("pallas")


def test_auto_logs_its_choice_once(caplog):
    backends._announce.cache_clear()
    with caplog.at_level(logging.INFO, "icljax"):
        for time in (2, 3):
            uses_pallas("auto", Q[:, :time])
    assert caplog.text.count("attention uses XLA") == 1


def test_a_model_trained_on_pallas_loads_without_a_gpu(spec, tmp_path):
    model = Store(tmp_path).get(spec)
    path = model.folder / "spec.json"
    path.write_text(path.read_text().replace('"backend": "auto"', '"backend": "pallas"'))
    arrays = (np.ones((2, 2)), np.ones(2), np.ones((1, 2)))
    assert '"pallas"' in path.read_text()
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


@pytest.mark.slow
def test_m2icl_trains_through_both_kernels(float64):
    rng, shapes = np.random.default_rng(0), jax.eval_shape(hybrid().init, KEY)
    params = jax.tree.map(lambda shape: rng.normal(0, 0.2, shape.shape), shapes)
    fused, plain = (
        jax.jit(jax.grad(lambda p, b=backend: MAML.loss(hybrid(b), p, KEY, 0)[0]))(params)
        for backend in ("interpret", "xla")
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-9), fused, plain)


def gpu(kind):
    """Gives a device that XLA can compile for, down to cubins, but not run on."""
    capability, shared = GPUS[kind]
    target = f"""
        platform_name: "CUDA" device_description_str: "{kind}" dnn_version_info {{ major: 9 }}
        gpu_device_info {{
          cuda_compute_capability {{ {capability} }}
          shared_memory_per_block: 49152 shared_memory_per_block_optin: {shared}
          shared_memory_per_core: {shared + 1024} registers_per_core_limit: 65536
          registers_per_block_limit: 65536 threads_per_warp: 32 threads_per_block_limit: 1024
          threads_per_core_limit: 2048 core_count: 100 fpus_per_core: 128 clock_rate_ghz: 1.5
          block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
          memory_bandwidth: 2000000000000 l2_cache_size: 40000000
          device_memory_size: 16000000000 }}"""
    topology = topologies.get_topology_desc(platform="cuda", target_config=target, topology="1x1x1")
    return topology.devices[0]


def training_call(objective, monkeypatch, device):
    """The trainer's own compiled call, with sampling, the scan over steps and the optimizer."""
    monkeypatch.setattr(devices, "devices_for", lambda learner: [device])
    learner = hybrid()
    trainer = Trainer(learner, objective, Train(batch_size=2, microbatch=2, optimizer="adam"))
    state = jax.eval_shape(lambda key: trainer.init(learner.init(key)), KEY)
    sharding = NamedSharding(trainer.mesh, PartitionSpec())
    arguments = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding),
        (state, KEY, np.int32(0), np.int32(1)),
    )
    steps = functools.partial(trainer._steps, objective)
    return jax.jit(devices.on_each_device(steps, trainer.mesh)).trace(*arguments)


@pytest.mark.cubin
@pytest.mark.parametrize("objective", [Plain(), MAML], ids=["plain", "maml"])
@pytest.mark.parametrize("kind", GPUS)
def test_a_whole_step_compiles_to_cubins(monkeypatch, kind, objective):
    lowered = training_call(objective, monkeypatch, gpu(kind)).lower()
    # XLA's own matrix products go to cuBLAS, which leaves less to compile.
    program = lowered.compile({"xla_gpu_enable_triton_gemm": False}).as_text()
    for kernel in ("attention_forward", "attention_backward_keys", "scan_forward", "scan_backward"):
        assert kernel in program


@pytest.mark.cubin
@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
@pytest.mark.parametrize(("time", "size"), [(1, 6), (202, 64), (16384, 128)])
def test_default_tiles_fit_the_smallest_gpu(time, size, dtype):
    def loss(q, u, a, b, context):
        masks = ({"causal": True}, {"context": context})
        mixed = sum(attention(q, q, q, backend="pallas", **mask).sum() for mask in masks)
        return mixed + selective_scan(u, u, a, b, b, backend="pallas").sum()

    shapes = [(2, time, 2, size), (2, time, size), (size, 16), (2, time, 16), (2,)]
    device = gpu("NVIDIA L4")
    with pretend("NVIDIA L4"):
        where = NamedSharding(jax.sharding.Mesh(np.array(device), ()), PartitionSpec())
        arguments = [
            jax.ShapeDtypeStruct(shape, dtype if shape[1:] else jnp.int32, sharding=where)
            for shape in shapes
        ]
        program = jax.jit(jax.grad(loss, (0, 1, 2, 3))).lower(*arguments).compile()
    assert program.memory_analysis().temp_size_in_bytes < 4000 * size + 400 * time * size


@pytest.mark.parametrize("objective", [Plain(), MAML], ids=["plain", "maml"])
@pytest.mark.parametrize(
    ("device", "platform"), [(("NVIDIA L4",), "cuda"), (("TPU v5 lite", "tpu"), "tpu")]
)
@pytest.mark.slow
def test_a_gradient_lowers(device, platform, objective):
    learner = hybrid()
    params = jax.eval_shape(learner.init, KEY)
    with pretend(*device):
        traced = jax.jit(jax.grad(lambda p, k: objective.loss(learner, p, k, 0)[0])).trace(
            params, KEY
        )
        text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert ("triton" in text) == (platform == "cuda")


@pytest.mark.slow
def test_pallas_lowers_inside_a_checked_shard_map(oracles):
    def loss(q, u, delta, a, b, c):
        mixed = attention(q, q, q, causal=True).sum() + selective_scan(u, delta, a, b, c).sum()
        return jax.lax.psum(mixed, "x")

    arrays = (oracles.heads(2, 5, 1, 4)[0], *oracles.sequence(2, 2, 4, 2))
    specs = tuple(PartitionSpec("x") if x.ndim > 2 else PartitionSpec() for x in arrays)
    with pretend("NVIDIA L4", sizes=(2,), names=("x",)):
        sharded = jax.shard_map(loss, in_specs=specs, out_specs=PartitionSpec())
        traced = jax.jit(jax.grad(sharded, (0, 3))).trace(*arrays)
        assert "triton" in traced.lower(lowering_platforms=("cuda",)).as_text()
