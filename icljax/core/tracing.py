"""Looking at what a function would compute, without running it."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax.extend import core as jax_core


def equations(function: Callable[..., Any], *args: Any) -> Iterator[Any]:
    """Every primitive operation of `function`, those inside loops and calls included."""

    def within(jaxpr: Any) -> Iterator[Any]:
        yield from jaxpr.eqns
        for inner in jax_core.subjaxprs(jaxpr):
            yield from within(inner)

    return within(jax.make_jaxpr(function)(*args).jaxpr)
