"""Compiles programs down to cubins for a GPU that is not here, and prints a line of JSON for each.

    python cross_compile.py GPU JOB ...

A job is FORM:plain or FORM:m2icl for a training step, FORM:stackN for one of N small GPT-2s, or for
a kernel alone FORM:{causal,set,scan}:TIME:SIZE:DTYPE:PRECISION, as in
mosaic:set:202:64:bfloat16:default.
Mosaic compiles for only one architecture in a process, so `test_cubins.py` runs this as a script.
"""

import gc
import json
import os
import re
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import topologies
from jax.experimental.mosaic.gpu.core import artificial_shared_memory_limit
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from icljax.kernels import attention, selective_scan
from icljax.learners import InContext
from icljax.models import Attention, Mamba
from icljax.tasks import Linear
from icljax.training import MetaMAML, Plain, Train, model_batch, sharding
from icljax.training.optimizers import Rates
from icljax.training.trainer import Trainer

# The compute capability, and the bytes of shared memory that one program may use.
GPUS = {
    "L4": ("major: 8 minor: 9", 101376),
    "A100": ("major: 8 minor: 0", 166912),
    "H100": ("major: 9 minor: 0 feature_extension: ACCELERATED_FEATURES", 232448),
}
KERNELS = [
    *(f"attention_{part}" for part in ("forward", "backward_queries", "backward_keys")),
    *(f"scan_{part}" for part in ("forward", "backward")),
]


def absent_gpu(name):
    capability, shared = GPUS[name]
    target = f"""
        platform_name: "CUDA" device_description_str: "NVIDIA {name}"
        dnn_version_info {{ major: 9 }}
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


def shapes_on(mesh, tree):
    whole = NamedSharding(mesh, PartitionSpec())
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=whole), tree)


def step(device, form, name):
    """The trainer's own program, with sampling, the scan over steps and the optimizer."""
    mixers, objective, size = (Attention(backend=form), Mamba(backend=form)), Plain(), 64
    if name == "m2icl":
        objective = MetaMAML(inner_steps=2, support_tasks=2, query_tasks=2)
        mixers, size = mixers[:1], 32
    task = Linear(dim=2, points=41)
    learner = InContext(task=task, width=size, heads=1, layers=len(mixers), mixers=mixers)
    with mock.patch.object(sharding, "devices_for", lambda learner: [device]):
        trainer = Trainer(learner, objective, Train(batch_size=2, optimizer="adam"))
    key = jax.eval_shape(jax.random.key, 0)
    state = jax.eval_shape(lambda key: trainer.init(learner.init(key)), key)
    arguments = shapes_on(trainer.mesh, (state, key, np.int32(0), np.int32(1)))
    return trainer.program(objective).lower(*arguments)


def stack(device, form, name):
    """A step of `gpt2_small` for several seeds, by the trainer that a GPU would get."""
    models, train = int(name.removeprefix("stack")), Train(optimizer="adam")
    task, mixers = Linear(dim=5, points=11), (Attention(backend=form),)
    learner = InContext(task=task, width=64, heads=2, encoding="interleaved", mixers=mixers)
    with mock.patch.object(model_batch, "devices_for", lambda learner: [device]):
        trainer = model_batch.ModelBatch(learner, Plain(), train, 1, models_per_device=models)

    def arguments(key):
        one = trainer.init(learner.init(key)), jax.random.key_data(key), Rates.of(train), 0, 1
        return jax.tree.map(lambda a: jnp.stack([a] * models), one)

    shapes = jax.eval_shape(arguments, jax.eval_shape(jax.random.key, 0))
    return trainer.program(Plain()).lower(*shapes_on(trainer.mesh, shapes))


def kernel(device, form, name, time, size, dtype, precision):
    """Both passes of the scan, or of attention under one mask."""
    shape = partial(jax.ShapeDtypeStruct, dtype=jnp.dtype(dtype))
    time, size = int(time), int(size)
    if name == "scan":
        u, b = shape((2, time, 100)), shape((2, time, size))
        function, inputs = selective_scan, (u, u, shape((100, size)), b, b)
    else:
        mask = {"causal": True} if name == "causal" else {"context": np.array([3, 9])}
        function, inputs = partial(attention, **mask), (shape((2, time, 2, size)),) * 3

    def both_passes(*inputs):
        out, pull = jax.vjp(partial(function, backend=form), *inputs)
        return pull(out)

    with jax.default_matmul_precision(None if precision == "default" else precision):
        return jax.jit(both_passes).lower(*shapes_on(Mesh(np.array(device), ()), inputs))


def compile_one(device, job, dump):
    """The kernels in the program, its scratch memory, and the spilled bytes of each of Mosaic's."""
    form, name, *sizes = job.split(":")
    lower = kernel if sizes else stack if name.startswith("stack") else step
    lowered = lower(device, form, name, *sizes)
    # XLA's own matrix products go to cuBLAS, which leaves less to compile.
    program = lowered.compile({"xla_gpu_enable_triton_gemm": False})
    text, spills = program.as_text(), {}
    for path in dump.glob("*.ptxas"):
        spills[path.stem] = max(map(int, re.findall(r"(\d+) bytes spill", path.read_text())))
        path.unlink()
    return {
        "job": job,
        "kernels": [name for name in KERNELS if name in text],
        "launches": len(re.findall(r" (?:fusion|custom-call)\(", text)),
        "scratch": program.memory_analysis().temp_size_in_bytes,
        "spills": spills,
    }


def main(gpu, *jobs):
    device = absent_gpu(gpu)
    jax.config.update("jax_enable_compilation_cache", False)  # A cached program reports no spills.
    # These two only save time in lowering.
    jax.config.update("jax_include_full_tracebacks_in_locations", False)
    gc.disable()
    with (
        tempfile.TemporaryDirectory() as dump,
        mock.patch.object(jax, "default_backend", lambda: "gpu"),
        jax.default_device(device),
        artificial_shared_memory_limit(GPUS[gpu][1]),
    ):
        os.environ["MOSAIC_GPU_DUMP_TO"] = dump
        for job in jobs:
            print(f"Compiling {job}", file=sys.stderr, flush=True)  # XLA logs Triton's spills here.
            print(json.dumps(compile_one(device, job, Path(dump))), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
