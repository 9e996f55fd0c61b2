"""The identity of a computation: a hash of its traced program and of the arrays that it holds.

Whatever reaches a computation, be it code, a global or the content of a file, ends up in that
program. So compiled code, trained models, tuned rates and stored scores are all found by this hash.
"""

import hashlib
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal

from icljax.core.fingerprints import fingerprint


class Identity(NamedTuple):
    """What `identify` found.

    Attributes:
      calls_back: The program calls Python as it runs, and the hash shows nothing of that code.
    """

    digest: str
    calls_back: bool


def identify(*programs: jax.stages.Traced) -> Identity:
    """The identity of some programs. It holds for one release of JAX and one kind of device."""
    texts = [program.lower().as_text() for program in programs]
    arrays = fingerprint(*(array for program in programs for array in _constants(program.jaxpr)))
    digest = hashlib.sha256(json.dumps([texts, arrays]).encode()).hexdigest()[:12]
    return Identity(digest, any("_callback" in text for text in texts))


def _constants(jaxpr: Any) -> Iterator[np.ndarray | jax.Array]:
    """The arrays that a program closes over. Its text leaves out large ones in recent JAX."""
    held = [*getattr(jaxpr, "consts", ())]
    for equation in jaxpr.eqns:
        held += [var.val for var in equation.invars if isinstance(var, Literal)]
        for inner in jax.tree.leaves(list(equation.params.values())):
            if hasattr(inner, "eqns"):
                yield from _constants(inner)
    yield from (array if isinstance(array, jax.Array) else np.asarray(array) for array in held)
