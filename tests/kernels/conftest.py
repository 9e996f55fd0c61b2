"""Float64 oracles, written apart from the library, and ways to run the GPU forms on a CPU."""

import contextlib
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from icljax.kernels.backends import choice
from icljax.kernels.backends.form import form_named
from icljax.kernels.scan.operation import _scan
from icljax.kernels.softmax_attention.operation import _attention


def derivatives(function, order, inputs, weights, direction):
    """The value, the gradient of a curved loss, and that gradient's own gradient along a line."""

    def loss(inputs):
        out = function(*inputs)
        return jnp.sum(weights * out + out**2 / 2), out

    def slope(inputs):
        gradient, out = jax.grad(loss, has_aux=True)(inputs)
        return sum(jnp.vdot(g, d) for g, d in zip(gradient, direction, strict=True)), (
            out,
            gradient,
        )

    if order == 1:
        first, out = jax.grad(loss, has_aux=True)(inputs)
        return {"value": (out,), "gradient": first}
    second, (out, first) = jax.grad(slope, has_aux=True)(inputs)
    return {"value": (out,), "gradient": first, "second derivative": second}


class Oracles:
    @staticmethod
    def attention(q, k, v, causal=False, context=None):
        time = q.shape[1]
        mask = np.tri(time, dtype=bool) if causal else np.ones((time, time), bool)
        if context is not None:
            mask = (jnp.arange(time) < context[:, None, None, None]) | np.eye(time, dtype=bool)
        q, k, v = (x.transpose(0, 2, 1, 3) for x in (q, k, v))
        weights = jnp.exp(q @ k.mT / q.shape[-1] ** 0.5) * mask
        return (weights / weights.sum(axis=-1, keepdims=True) @ v).transpose(0, 2, 1, 3)

    @staticmethod
    def scan(u, delta, a, b, c):
        def prompt(*steps):
            def step(h, now):
                u, delta, b, c = now
                h = jnp.exp(delta[:, None] * a) * h + jnp.outer(delta * u, b)
                return h, h @ c

            return jax.lax.scan(step, jnp.zeros_like(a), steps)[1]

        return jax.vmap(prompt)(u, delta, b, c)

    @staticmethod
    def heads(batch, time, heads, size, seed=0):
        shape = (3, batch, time, heads, size)
        return tuple(np.random.default_rng(seed).standard_normal(shape, np.float32))

    @staticmethod
    def sequence(batch, time, channels, states, seed=0):
        rng = np.random.default_rng(seed)
        u, b, c = (rng.normal(size=(batch, time, size)) for size in (channels, states, states))
        delta, a = rng.uniform(0.001, 0.5, u.shape), -rng.uniform(0.1, 4, (channels, states))
        return tuple(x.astype(np.float32) for x in (u, delta, a, b, c))

    @staticmethod
    def compare(functions, oracle, inputs, tolerance=1e-4, order=2, precision="highest"):
        """Bounds each array's largest error, relative to the oracle's largest entry."""
        rng = np.random.default_rng(1)
        weights, *direction = (rng.standard_normal(x.shape, "f4") for x in (inputs[0], *inputs))
        arguments = (tuple(inputs), weights, direction)
        with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
            wide = jax.tree.map(lambda x: np.asarray(x, np.float64), arguments)
            wanted = jax.device_get(jax.jit(lambda *a: derivatives(oracle, order, *a))(*wide))
        for function in functions:
            with jax.default_matmul_precision(precision):
                found = jax.jit(lambda *a, f=function: derivatives(f, order, *a))(*arguments)
            for name, arrays in wanted.items():
                largest = max(np.abs(array).max() for array in arrays)
                for got, want in zip(found[name], arrays, strict=True):
                    assert got.dtype == inputs[0].dtype
                    # Some derivatives are exactly zero, such as that of q at one token.
                    scale = np.abs(want).max() if np.abs(want).max() > 1e-9 else largest
                    assert np.abs(np.asarray(got, float) - want).max() < tolerance * scale, name


@pytest.fixture(scope="session")
def oracles():
    return Oracles


@pytest.fixture(params=choice.installed_forms())
def form(request):
    """Each GPU form that this release of JAX has."""
    return request.param


@contextlib.contextmanager
def forgetting_traces():
    """What was traced while a form was patched must serve no other test, and the reverse."""
    try:
        yield _attention.clear_cache(), _scan.clear_cache()
    finally:
        _attention.clear_cache(), _scan.clear_cache()


@pytest.fixture
def cpu_as_gpu(monkeypatch):
    """The CPU passes for a GPU."""
    monkeypatch.setattr(choice, "_device_obstacle", lambda device: None)
    with forgetting_traces():
        yield


@pytest.fixture
def emulated(form, cpu_as_gpu, monkeypatch):
    """A GPU form, with its own loads, stores and products, run by JAX's interpreter for it.

    Mosaic's interpreter also raises at a race, and at a read or write out of bounds.
    """
    if form == "triton":
        monkeypatch.setattr(type(form_named(form)), "options", lambda *_: {"interpret": True})
        return form
    from jax.experimental.pallas import mosaic_gpu as plgpu

    def mma(total, left, right):  # The one instruction that the interpreter lacks.
        assert left.dtype == right.dtype == jnp.bfloat16
        return total + left.astype(jnp.float32) @ right.astype(jnp.float32)

    checks = plgpu.InterpretGPUParams(detect_races=True)
    monkeypatch.setattr(plgpu, "kernel", functools.partial(plgpu.kernel, interpret=checks))
    monkeypatch.setattr(plgpu, "mma", mma)
    return form
