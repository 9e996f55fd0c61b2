"""Both kernels under JAX's transformations, and their use of memory."""

from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from icljax.kernels import ScanTiles, attention, selective_scan
from icljax.kernels.backends.form import Block, Kernel, Span
from icljax.kernels.backends.interpret import Interpret


@pytest.fixture(params=["attention", "scan"])
def case(request, oracles):
    """A kernel, its oracle, and inputs that overhang every block."""
    if request.param == "attention":
        functions = (partial(f, causal=True) for f in (attention, oracles.attention))
        return *functions, oracles.heads(2, 19, 2, 6)
    return (
        partial(selective_scan, tiles=ScanTiles(4, 2)),
        oracles.scan,
        oracles.sequence(2, 5, 6, 3),
    )


def gradient(function):
    return jax.grad(lambda inputs: jnp.sum(function(*inputs) ** 2))


@pytest.mark.slow
def test_vmap_scan_and_checkpoint_to_second_order(oracles, case):
    kernel, oracle, inputs = case

    def transformed(function):
        def whole(first, *rest):
            @jax.checkpoint
            def step(x, _):
                pair = jax.vmap(lambda x: function(x, *rest))(jnp.stack([x, x / 2]))
                return jnp.tanh(pair.sum(axis=0)), None

            return jax.lax.scan(step, first, length=2)[0]

        return whole

    oracles.compare(
        [transformed(partial(kernel, backend="interpret"))], transformed(oracle), inputs
    )


@pytest.mark.parametrize("backend", ["interpret", "xla"])
@pytest.mark.parametrize("how", ["auto", "explicit", "shard_map"])
@pytest.mark.slow
def test_sharded_batches(case, backend, how):
    kernel, oracle, inputs = case
    mesh = jax.make_mesh((2,), ("x",), (AxisType.Explicit if how == "explicit" else AxisType.Auto,))
    specs = tuple(PartitionSpec("x") if x.ndim > 2 else PartitionSpec() for x in inputs)
    function = partial(kernel, backend=backend)
    if how == "shard_map":
        check = backend != "interpret"  # JAX's interpreter does not track what varies.
        function = jax.shard_map(
            function, mesh=mesh, in_specs=specs, out_specs=specs[0], check_vma=check
        )
    placed = jax.device_put(inputs, tuple(NamedSharding(mesh, spec) for spec in specs))
    want = jax.jit(gradient(oracle))(inputs)
    with jax.set_mesh(mesh):
        got = jax.device_get(jax.jit(gradient(function))(placed))
    chex.assert_trees_all_close(got, want, atol=1e-4, rtol=1e-4)


def test_the_interpreter_poisons_an_overhang_with_nan():
    """So any unmasked read past an array would put NaN into the other tests' results."""

    def kernel(x, raw, masked):
        raw[...] = x[...].sum(keepdims=True)
        masked[...] = Interpret().load(x, Span(0, 4, 3)).sum(keepdims=True)

    one, four = (Block((size,), lambda _: (0,)) for size in (1, 4))
    outputs = [((1,), jnp.float32, one)] * 2
    raw, masked = Interpret().launch(Kernel(kernel, "sums", (1,)), [(jnp.ones(3), four)], outputs)
    assert np.isnan(raw[0])
    assert masked[0] == 3


def test_nothing_is_written_past_an_array(case, monkeypatch):
    """The interpreter drops such writes. Here outputs get a margin, which must stay poisoned."""
    kernel, _, inputs = case
    launch, margins = Interpret.launch, []

    def with_margins(form, kernel, inputs, outputs):
        wider = [(tuple(n + 32 for n in shape), *rest) for shape, *rest in outputs]
        insides = [tuple(map(slice, shape)) for shape, *_ in outputs]
        pairs = list(zip(launch(form, kernel, inputs, wider), insides, strict=True))
        for array, inside in pairs:
            clean = jnp.isnan(array).at[inside].set(True).all()
            jax.debug.callback(lambda clean: margins.append(bool(clean)), clean)
        return tuple(array[inside] for array, inside in pairs)

    monkeypatch.setattr(Interpret, "launch", with_margins)
    shorter = tuple(x[:1] if x.ndim > 2 else x for x in inputs)  # A shape not yet compiled.
    chex.assert_tree_all_finite(jax.jit(gradient(partial(kernel, backend="interpret")))(shorter))
    jax.effects_barrier()
    assert len(margins) >= 5
    assert all(margins)
