"""The options that icljax gives the CPU compiler are safe to compile with."""

import pytest

# It has a process of its own, which ends itself before it can take the machine's memory.
SMALL_PRODUCT = """
import os, resource, threading, time
import jax, numpy as np
from icljax.runtime.programs import _cpu_options

def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

def watch(limit):
    while peak() < limit:
        time.sleep(0.05)
    os._exit(3)

options = _cpu_options(one_thread=True, wide=False, brief=False, training=True)
threading.Thread(target=watch, args=(2 * peak(),), daemon=True).start()
a, b = (np.random.default_rng(0).normal(size=(17, n)) for n in (17, 22))
product = jax.jit(jax.numpy.matmul, compiler_options=options)(a, b)
np.testing.assert_allclose(product, a @ b, atol=1e-4)
"""


@pytest.mark.slow
def test_a_small_product_compiles_on_one_thread_in_little_memory(command):
    command(python=("-c", SMALL_PRODUCT)).finish(status=0)
