"""A task with a finite number of functions."""

from typing import Annotated

import jax
from jaxtyping import Array

from icljax.core import Range, Sample, Task, register, stream
from icljax.core.limits import Seed
from icljax.core.shapes import Domain, Function, Index, Key, Vector
from icljax.core.task import active_coordinates
from icljax.tasks.wrappers import Wrapper, given_function, overridden, require_steps


@register("pooled")
class Pooled(Wrapper):
    """`base` with just `size` functions, each from its own domain. Inputs and noise stay fresh.

    The pool depends on `seed` alone, and a larger pool holds a smaller one.
    """

    size: Annotated[int, Range(1, 2**31 - 1)] = 10_000
    seed: Seed = 0

    def check(self) -> None:
        require_steps(self.base, ["sample_function"])
        super().check()

    def sample_domain(self, key: Key) -> Domain:
        return None

    def split_domain(self, domain: Domain) -> tuple[Domain, Domain]:
        return None, None

    def member(self, index: Array | int, active: Vector) -> Function:
        """Function number `index` of the pool."""
        domain_key, key = jax.random.split(jax.random.fold_in(stream(self.seed, "pool"), index))
        return self.inner.sample_function(key, self.inner.sample_domain(domain_key), active)

    def sample_function(self, key: Key, domain: Domain, active: Vector) -> Function:
        return self.member(jax.random.randint(key, (), 0, self.size), active)

    def _given(self, function: Function) -> Task:
        return overridden(self, {"sample_function": lambda *_: function})

    def sample(
        self, key: Key, domain: Domain = None, *, n: Index | None = None, dims: Index | None = None
    ) -> Sample:
        function_key = jax.random.split(key, 4)[1]
        function = self.sample_function(function_key, None, active_coordinates(self.dim, dims))
        return given_function(self.inner, function).sample(key, n=n, dims=dims)
