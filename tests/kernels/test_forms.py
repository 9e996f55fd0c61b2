"""Each GPU form's own memory accesses and arithmetic, run by JAX's interpreter for that form."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AbstractDevice, AbstractMesh

from icljax.core.tracing import equations
from icljax.kernels import AttentionTiles, ScanTiles, attention, selective_scan
from icljax.kernels.backends.choice import installed_forms
from icljax.kernels.backends.form import Block, Kernel, Span, form_named

MOSAIC = [form for form in installed_forms() if form == "mosaic"]
TRITON = [form for form in installed_forms() if form == "triton"]
slow = partial(pytest.param, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("shape", "options", "dtype", "precision", "tolerance"),
    [
        ((1, 70, 1, 6), {"causal": True}, jnp.float32, None, 1e-4),
        slow((2, 70, 2, 24), {"context": np.array([0, 67])}, jnp.float32, "highest", 1e-5),
        slow((1, 22, 1, 64), {}, jnp.bfloat16, None, 0.04),
    ],
    ids=["causal", "set", "bfloat16"],
)
def test_attention_matches_float64(oracles, emulated, shape, options, dtype, precision, tolerance):
    inputs = [x.astype(dtype) for x in oracles.heads(*shape)]
    kernel, oracle = (partial(f, **options) for f in (attention, oracles.attention))
    oracles.compare([partial(kernel, backend=emulated)], oracle, inputs, tolerance, 1, precision)


def test_the_scan_matches_float64(oracles, emulated):
    kernel = partial(selective_scan, backend=emulated, tiles=ScanTiles(64, 2))
    oracles.compare([kernel], oracles.scan, oracles.sequence(1, 3, 70, 3), order=1)


@pytest.mark.slow
def test_nested_vmap_and_a_second_derivative(oracles, emulated):
    def mapped(function):
        def whole(q, k, v):
            over_q = jax.vmap(partial(function, causal=True), (0, None, None))
            over_v = jax.vmap(over_q, (None, None, 1))
            out = over_v(jnp.stack([q, q / 2, -q]), k, jnp.stack([v, v**2], axis=1))
            return jnp.tensordot(jnp.arange(1, 7).reshape(2, 3) / 6, out)

        return whole

    kernel = mapped(partial(attention, backend=emulated))
    oracles.compare([kernel], mapped(oracles.attention), oracles.heads(1, 5, 1, 4))


def run(name, body, arrays, shape, grid=(1, 1), index=lambda i, _: (0, 0)):
    """Launches `body(form, *refs)`, on blocks as large as the arrays."""
    form = form_named(name)
    inputs = [(array, Block(array.shape, index)) for array in arrays]
    outputs = [(shape, jnp.float32, Block(shape, lambda i, _: (0, 0)))]
    return np.asarray(form.launch(Kernel(partial(body, form), "test", grid), inputs, outputs)[0])


def whole(shape):
    return [Span(0, size, size) for size in shape]


def copy(form, source, target):
    form.store(target, form.load(source, *whole((64, 8))), *whole((64, 8)))


def product(form, a, b, target):
    result = form.dot(form.hold(a, *whole((64, 32))), form.load(b, *whole((32, 16))))
    form.store(target, result, *whole((64, 16)))


if MOSAIC:

    @pytest.mark.parametrize("form", MOSAIC)
    @pytest.mark.parametrize(
        ("precision", "least", "most"), [(None, 1e-6, 2e-5), ("highest", 0, 5e-7)]
    )
    def test_split_products_follow_the_precision(emulated, precision, least, most):
        """One bfloat16 product would be off by 2e-3."""
        rng = np.random.default_rng(0)
        a, b = (rng.standard_normal(shape, np.float32) for shape in ((64, 32), (32, 16)))
        with jax.default_matmul_precision(precision):
            got = run(emulated, product, [a, b], (64, 16))
        want = a.astype(float) @ b
        assert least < np.abs(got - want).max() / np.abs(want).max() < most

    @pytest.mark.slow
    @pytest.mark.parametrize(
        ("fault", "message"),
        [("grid=(2, 1)", "race"), ("index=lambda i, _: (i + 1, 0)", "out-of-bounds")],
        ids=["two programs write one tile", "a read past the end"],
    )
    def test_mosaics_interpreter_catches_a_planted_fault(command, fault, message):
        """In a process of its own, since the interpreter does not recover from a fault."""
        script = f"""
import runpy, jax, numpy as np
from jax.experimental.pallas import mosaic_gpu as plgpu
tests, x = runpy.run_path({__file__!r}), np.ones((64, 8), np.float32)
with plgpu.force_gpu_interpret_mode(plgpu.InterpretGPUParams(detect_races=True)):
    print(tests["run"]("mosaic", tests["copy"], [x], x.shape).sum())
    try:
        tests["run"]("mosaic", tests["copy"], [x], x.shape, {fault})
    except Exception as error:
        print(error)
"""
        process = command(python=("-c", script))
        sound, _, error = process.communicate(timeout=200)[0].partition("\n")
        assert sound == "512.0"
        assert message in error.lower()


if TRITON:

    @pytest.mark.parametrize("form", TRITON)
    def test_triton_neither_pads_nor_reads_without_a_mask(oracles, cpu_as_gpu, form):
        def loss(heads, sequence):
            mixed = attention(*heads, causal=True, backend=form)
            return mixed.sum() + selective_scan(*sequence, backend=form, tiles=(4, 2)).sum()

        inputs = oracles.heads(2, 19, 2, 6), oracles.sequence(2, 5, 6, 3)
        eqns = list(equations(jax.grad(loss, (0, 1)), *inputs))
        assert not {eqn.primitive.name for eqn in eqns} & {"pad", "get", "swap"}
        loads = [eqn for eqn in eqns if eqn.primitive.name == "masked_load"]
        masks = [eqn.params["args_tree"].unflatten(eqn.invars)[2] for eqn in loads]
        scalars = [eqn.outvars[0].aval.shape == () for eqn in loads]
        assert loads
        assert [mask is None for mask in masks] == scalars


@pytest.mark.parametrize("tiles", [AttentionTiles(16, 128), AttentionTiles(128, 16, 8, 3)])
@pytest.mark.slow
def test_any_tiling_lowers(oracles, cpu_as_gpu, form, tiles):
    def loss(heads, sequence):
        mixed = attention(*heads, context=np.array([3]), backend=form, tiles=tiles)
        return (
            mixed.sum() + selective_scan(*sequence, backend=form, tiles=(tiles[0] // 16, 3)).sum()
        )

    inputs = oracles.heads(1, 130, 1, 5), oracles.sequence(1, 5, 6, 3)
    gpu = AbstractMesh((), (), abstract_device=AbstractDevice("NVIDIA L4", 1, "gpu"))
    with jax.sharding.use_abstract_mesh(gpu):
        traced = jax.jit(jax.grad(loss, (0, 1))).trace(*inputs)
        assert traced.lower(lowering_platforms=("cuda",)).as_text().count("custom_call") >= 5


def test_the_backward_pass_keeps_the_precision_of_the_call(oracles):
    def loss(q):
        with jax.default_matmul_precision("highest"):
            return jnp.sum(attention(q, q, q, backend="interpret") ** 2)

    curvature = jax.grad(lambda q: jnp.sum(jax.grad(loss)(q) ** 2))
    eqns = equations(curvature, oracles.heads(1, 3, 1, 2)[0])
    precisions = {eqn.params["precision"] for eqn in eqns if eqn.primitive.name == "dot_general"}
    assert precisions == {(jax.lax.Precision.HIGHEST,) * 2}
