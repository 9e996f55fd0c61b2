"""`auto` tries a kernel before it relies on it. The CPU stands in for a GPU with planted faults."""

import logging

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from icljax.kernels import attention, selective_scan
from icljax.kernels.backends import choice, pallas_runs, self_check
from icljax.kernels.backends.form import form_named
from icljax.kernels.backends.interpret import Interpret

BEST = choice.installed_forms()[0]


@pytest.fixture(autouse=True)
def nothing_checked_yet(monkeypatch):
    monkeypatch.setattr(self_check, "_warned", set())
    monkeypatch.setattr(logging.getLogger("icljax"), "propagate", True)
    self_check._failure.cache_clear()
    yield
    self_check._failure.cache_clear()


@pytest.fixture
def interpreted_gpu(cpu_as_gpu, monkeypatch):
    """The GPU form is the interpreter, whose results pass through `spoil(name, array)`."""
    monkeypatch.setattr(choice, "_installed", lambda backend: ("interpret", None))
    launch = Interpret.launch

    def plant(spoil):
        def spoiled(form, kernel, *args):
            return tuple(spoil(kernel.name, x) for x in launch(form, kernel, *args))

        monkeypatch.setattr(Interpret, "launch", spoiled)

    return plant


def warnings(caplog):
    return [r.getMessage() for r in caplog.records if r.levelno == logging.WARNING]


def program(function, *inputs):
    return str(jax.make_jaxpr(jax.vmap(function))(*(x[None] for x in inputs)))


def test_a_sound_kernel_is_tried_once_and_then_used(oracles, interpreted_gpu, caplog, monkeypatch):
    monkeypatch.setattr(self_check, "_seconds", lambda _, form, *__: 1 + (form == "xla"))
    for batch in (1, 2):
        assert "attention_forward" in program(attention, *oracles.heads(batch, 3, 1, 2))
    assert self_check._failure.cache_info().misses == 1
    assert not warnings(caplog)


@pytest.mark.parametrize("function", [attention, selective_scan])
def test_a_slower_kernel_gives_way_to_xla(oracles, interpreted_gpu, monkeypatch, function):
    def seconds(trial, form, *rest):
        if form == "xla":  # The problem at the caller's sizes really runs.
            assert np.isfinite(real(trial, form, *rest))
        return 2 - (form == "xla")

    real = self_check._seconds
    monkeypatch.setattr(self_check, "_seconds", seconds)
    monkeypatch.setattr(self_check, "failure", lambda *_: None)
    inputs = oracles.heads(1, 3, 1, 2) if function is attention else oracles.sequence(1, 3, 2, 2)
    assert "pallas_call" not in program(function, *inputs)


@pytest.mark.parametrize(
    ("kernel", "faulty", "factor"),
    [
        ("attention", "attention_backward_keys", 1.2),
        pytest.param("attention", "attention_forward", jnp.nan, marks=pytest.mark.slow),
        pytest.param("selective_scan", "scan_backward", 1.2, marks=pytest.mark.slow),
    ],
)
def test_a_wrong_kernel_gives_way_to_xla(oracles, interpreted_gpu, caplog, kernel, faulty, factor):
    interpreted_gpu(lambda name, x: x * factor if name == faulty else x)
    function, inputs = attention, oracles.heads(1, 3, 1, 2)
    if kernel == "selective_scan":
        function, inputs = selective_scan, oracles.sequence(1, 2, 2, 2)
    assert "pallas_call" not in program(function, *inputs)
    (warning,) = warnings(caplog)
    assert f"{kernel} uses XLA" in warning
    assert "differs from XLA" in warning


def test_a_kernel_that_does_not_compile_warns_once(oracles, cpu_as_gpu, caplog):
    """The failure is real, since no GPU form lowers for a CPU."""
    for size in (2, 3):
        inputs = oracles.heads(1, 3, 1, size)
        np.testing.assert_allclose(attention(*inputs), oracles.attention(*inputs), atol=1e-5)
    (warning,) = warnings(caplog)
    assert f"its {BEST} kernel failed with" in warning
    assert "\n" not in warning
    assert not pallas_runs()


@pytest.mark.parametrize("backend", ["pallas", "interpret"])
def test_pallas_runs_is_false_where_a_form_raises(cpu_as_gpu, monkeypatch, caplog, backend):
    def launch(*_, **__):
        raise AttributeError("this JAX lacks something")

    for name in (BEST, "interpret"):
        monkeypatch.setattr(type(form_named(name)), "launch", launch)
    assert pallas_runs(backend) is False
    assert "AttributeError: this JAX lacks something" in warnings(caplog)[0]


def test_a_cpu_tries_nothing():
    assert pallas_runs() is False
    assert self_check._failure.cache_info().misses == 0


@pytest.mark.slow
def test_pallas_runs_tries_every_kernel():
    assert pallas_runs("interpret") is True
    assert self_check._failure.cache_info().misses == 2
