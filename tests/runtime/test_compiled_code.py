"""How much compiled code a process keeps."""

import gc
import sys
import weakref

import jax.numpy as jnp
import pytest

from icljax.runtime import programs


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits the memory maps")
def test_a_program_in_use_gives_up_its_code_and_still_runs(monkeypatch):
    double = programs.Program(lambda x: 2 * x + 17)
    assert double(jnp.float32(1)) == 19
    (code,) = map(weakref.ref, double._compiled.values())
    monkeypatch.setattr(programs, "_MAX_MAPS", 0)
    assert programs.Program(lambda x: 3 * x + 17)(jnp.float32(1)) == 20
    gc.collect()
    assert code() is None
    assert double(jnp.float32(2)) == 21
