"""Dynamical systems: "Probing In-Context Learning", section 3.2. Here, the discrete maps."""

import abc
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from icljax.core import Task, register
from icljax.core.limits import Deviation
from icljax.core.shapes import Domain, Inputs, Key, Outputs, Vector
from icljax.tasks.regression.base import inner, unit_vector

State = Vector


class System(NamedTuple):
    """The coefficients of F, the unit readout v, and which coordinates are in use."""

    coefficients: Any
    readout: Vector
    active: Vector


class Dynamics(Task):
    """yₜ = ⟨v, F(xₜ)⟩ + noise along a trajectory of F, so each label looks one step ahead.

    A subclass defines `sample_coefficients` and `step`.

    Attributes:
      inputs: "uniform" draws independent inputs from [−1, 1]^d, which takes time out of the task.
    """

    inputs: Literal["trajectory", "uniform"] = "trajectory"

    references = ("polynomial_ridge", "affine_ridge", "zero", "mean", "copy_last")

    @property
    def independent_inputs(self) -> bool:
        return self.inputs == "uniform"

    @abc.abstractmethod
    def sample_coefficients(self, key: Key, active: Vector) -> Any:
        """The random coefficients of one F."""

    @abc.abstractmethod
    def step(self, system: System, x: State) -> State:
        """F(x). Inactive coordinates of x are zero, and those of the result are ignored."""

    def kicked(self, x: State, kick: State) -> State:
        """The next state, from F(x) and a standard normal draw."""
        return x

    def trajectory(self, key: Key, system: System) -> Inputs:
        """The states, from a uniform start in [−1, 1]^d."""
        start_key, kick_key = jax.random.split(key)

        def advance(x: State, kick: State) -> tuple[State, State]:
            return self.kicked(self.step(system, x), kick) * system.active, x

        start = jax.random.uniform(start_key, (self.dim,), minval=-1, maxval=1) * system.active
        return jax.lax.scan(advance, start, jax.random.normal(kick_key, (self.points, self.dim)))[1]

    def sample_function(self, key: Key, domain: Domain, active: Vector) -> System:
        system_key, readout_key = jax.random.split(key)
        coefficients = self.sample_coefficients(system_key, active)
        return System(coefficients, unit_vector(readout_key, active), active)

    def sample_inputs(self, key: Key, function: System) -> Inputs:
        if self.inputs == "trajectory":
            return self.trajectory(key, function)
        return jax.random.uniform(key, (self.points, self.dim), minval=-1, maxval=1)

    def truth(self, function: System, x: Inputs) -> Outputs:
        ahead = jax.vmap(self.step, (None, 0))(function, x * function.active)
        return inner(ahead, function.readout)[:, None]


@register("polynomial_map")
class PolynomialMap(Dynamics):
    """F = W [x, x², x³, 1]. The next state is F plus a kick, reflected into [−1, 1].

    W has variance 1 / (0.676 d + 1), which gives F unit variance on uniform inputs.
    """

    kick: Deviation = 0.3

    def sample_coefficients(self, key: Key, active: Vector) -> Float[Array, "D 3*D+1"]:
        draws = jax.random.normal(key, (self.dim, 3 * self.dim + 1))
        return draws / jnp.sqrt(0.676 * active.sum() + 1)

    def step(self, system: System, x: State) -> State:
        features = jnp.concatenate([x, x**2, x**3, jnp.ones(1)])
        return jnp.matmul(system.coefficients, features, precision="highest")

    def kicked(self, x: State, kick: State) -> State:
        return jnp.abs((x + self.kick * kick - 1) % 4 - 2) - 1


@register("tanh_map")
class TanhMap(Dynamics):
    """F = tanh(1.5 W x / √d + 0.2 b). A kick at each step keeps the state off fixed points."""

    kick: Deviation = 0.3

    def sample_coefficients(self, key: Key, active: Vector) -> tuple[Array, State]:
        draws = jax.random.normal(key, (self.dim, self.dim + 1))
        return 1.5 * draws[:, 1:] / jnp.sqrt(active.sum()), 0.2 * draws[:, 0]

    def step(self, system: System, x: State) -> State:
        weights, bias = system.coefficients
        return jnp.tanh(jnp.matmul(weights, x, precision="highest") + bias)

    def kicked(self, x: State, kick: State) -> State:
        return x + self.kick * kick


@register("logistic_map")
class LogisticMap(Dynamics):
    """Chaotic maps g = r (1 − x²) / 2 − 1 on a ring, with r from U[3.9, 4].

    F permutes 0.95 g + 0.05 of its neighbour's g, by a permutation drawn for each function.
    """

    def sample_coefficients(self, key: Key, active: Vector) -> tuple[Array, ...]:
        rates, priority = jax.random.uniform(key, (2, self.dim))
        source = jnp.argsort(priority - active)
        return 3.9 + 0.1 * rates, source, (source - 1) % active.sum().astype(int)

    def step(self, system: System, x: State) -> State:
        rates, source, neighbour = system.coefficients
        g = rates * (1 - x**2) / 2 - 1
        return 0.95 * g[source] + 0.05 * g[neighbour]
