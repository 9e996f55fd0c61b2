"""Boolean functions of inputs that are ±1: Bhattamishra et al. 2024."""

import abc
import dataclasses
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from icljax.core import FieldError, register
from icljax.core.limits import Dimension, Fraction, Length, Size
from icljax.core.shapes import Domain, Inputs, Key, Outputs, Vector
from icljax.tasks.classification.synthetic import Classification

# A function: 0 for a coordinate that it ignores, 1 for one that it uses, and −1 for a negated one.
Literals = Vector

MAX_HYPOTHESES = 2**14


class Boolean(Classification):
    """Class 1 is true, and class 0 is false."""

    dim: Dimension = 10
    points: Length = 70
    classes: int = dataclasses.field(default=2, init=False)

    @abc.abstractmethod
    def holds(self, function: Literals, x: Inputs) -> Bool[Array, "N"]:
        """The function's value at each input."""

    def sample_inputs(self, key: Key, function: Literals) -> Inputs:
        return jax.random.rademacher(key, (self.points, self.dim), float)

    def truth(self, function: Literals, x: Inputs) -> Outputs:
        return jax.nn.one_hot(self.holds(function, x).astype(int), 2)


class Enumerable(Boolean):
    """A family whose functions can be listed, if it is small, for `VersionSpace`."""

    @property
    @abc.abstractmethod
    def hypothesis_count(self) -> int:
        """How many functions it has."""

    @abc.abstractmethod
    def hypotheses(self) -> tuple[Float[np.ndarray, "H D"], Float[np.ndarray, "H"]]:
        """Every function, and its prior weight."""

    @property
    def references(self) -> tuple[str, ...]:
        exact = ("version_space",) * (self.hypothesis_count <= MAX_HYPOTHESES)
        return (*exact, "logistic_regression", "nearest_neighbours")


@register("conjunction")
class Conjunction(Boolean):
    """True if all of some coordinates have their own sign.

    Attributes:
      density: The chance that a coordinate is used. It is then negated half the time.
      forced: The share of inputs that are made true, which few would be by chance.
    """

    density: Fraction = 0.3
    forced: Fraction = 0.3

    references = ("elimination", "logistic_regression", "nearest_neighbours")

    def sample_function(self, key: Key, domain: Domain, active: Vector) -> Literals:
        used, sign = jax.random.split(key)
        signs = jax.random.rademacher(sign, active.shape, float)
        return jax.random.bernoulli(used, self.density, active.shape) * signs * active

    def sample_inputs(self, key: Key, function: Literals) -> Inputs:
        key, forcing = jax.random.split(key)
        forced = jax.random.bernoulli(forcing, self.forced, (self.points, 1)) & (function != 0)
        return jnp.where(forced, function, super().sample_inputs(key, function))

    def holds(self, function: Literals, x: Inputs) -> Bool[Array, "N"]:
        return (x * function >= 0).all(axis=1)


@register("majority")
class Majority(Enumerable):
    """True if over half of some coordinates are 1. Each is used with the chance `density`."""

    density: Fraction = 0.3

    def sample_function(self, key: Key, domain: Domain, active: Vector) -> Literals:
        return jax.random.bernoulli(key, self.density, active.shape) * active

    def holds(self, function: Literals, x: Inputs) -> Bool[Array, "N"]:
        return x @ function > 0

    @property
    def hypothesis_count(self) -> int:
        return 2**self.dim

    def hypotheses(self) -> tuple[Float[np.ndarray, "H D"], Float[np.ndarray, "H"]]:
        used = np.array(list(itertools.product((0.0, 1.0), repeat=self.dim)))
        return used, np.where(used, self.density, 1 - self.density).prod(axis=1)


@register("sparse_parity")
class SparseParity(Enumerable):
    """True if the product of `size` hidden coordinates is 1."""

    points: Length = 140
    size: Size = 2

    def check(self) -> None:
        super().check()
        if self.size > self.dim:
            raise FieldError("size", f"must be at most dim, {self.dim}.")

    def sample_function(self, key: Key, domain: Domain, active: Vector) -> Literals:
        hidden = jax.lax.top_k(active + jax.random.uniform(key, active.shape), self.size)[1]
        return jnp.zeros(self.dim).at[hidden].set(1) * active

    def holds(self, function: Literals, x: Inputs) -> Bool[Array, "N"]:
        return (x < 0) @ function % 2 == 0

    @property
    def hypothesis_count(self) -> int:
        return math.comb(self.dim, self.size)

    def hypotheses(self) -> tuple[Float[np.ndarray, "H D"], Float[np.ndarray, "H"]]:
        hidden = np.array(list(itertools.combinations(range(self.dim), self.size)))
        used = (hidden[..., None] == np.arange(self.dim)).sum(axis=1, dtype=float)
        return used, np.ones(len(used))
