"""What `import icljax` asks of JAX."""

# It runs in a new process. The libraries come first, since their own warnings are not ours to fix.
SCRIPT = """
import sys, warnings
import chex, flax.linen, jax, optax
from jax.interpreters import batching

# JAX's source marks these for removal, and they give no warning.
for name in ("primitive_batchers", "axis_primitive_batchers"):
    vars(batching).pop(name, None)
warnings.simplefilter("error")
import icljax
print([name for name in sys.modules if name.startswith("jax.experimental.pallas")])
"""


def test_importing_icljax_needs_neither_pallas_nor_a_deprecated_interface(command):
    assert command(python=("-c", SCRIPT)).finish()[0] == "[]\n"
