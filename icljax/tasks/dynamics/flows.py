"""Dynamical systems whose F follows a differential equation for a fixed time."""

import abc
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from icljax.core import register
from icljax.core.shapes import Inputs, Key, Vector
from icljax.tasks.dynamics.maps import Dynamics, State, System

Copies = Float[Array, "variables copies"]
Constants = Float[Array, "constants copies"]


class Flow(Dynamics):
    """Independent copies of one equation, each with its own constants, cropped to d coordinates.

    A cropped copy evolves whole, and its share of the label takes the unseen variables as zero. So
    the label is always a function of the input.

    Attributes:
      constants: The range of each constant.
      duration: The time that one step covers, in `substeps` Runge–Kutta steps.
      centre: An input is (state − centre) / scale.
      spread: A trajectory starts this near the centre, and its first `burn_in` steps are dropped.
      reach: The integrator is stable this far from the centre. F clips states beyond it.
    """

    constants: ClassVar[tuple[tuple[float, float], ...]]
    duration: ClassVar[float]
    substeps: ClassVar[int] = 10
    centre: ClassVar[tuple[float, ...]] = (0.0, 0.0)
    scale: ClassVar[float] = 1.0
    spread: ClassVar[float] = 1.5
    burn_in: ClassVar[int] = 0
    reach: ClassVar[tuple[float, ...]]

    @abc.abstractmethod
    def velocity(self, constants: Constants, state: Copies) -> list[Array]:
        """The time derivative of each variable."""

    @property
    def _shape(self) -> tuple[int, int]:
        return len(self.centre), -(-self.dim // len(self.centre))

    def sample_coefficients(self, key: Key, active: Vector) -> Constants:
        low, high = np.transpose(self.constants)[..., None]
        return jax.random.uniform(key, (len(low), self._shape[1]), minval=low, maxval=high)

    def _follow(self, constants: Constants, offset: Copies) -> Copies:
        """Classic fourth-order Runge–Kutta, between two offsets from the centre."""
        h, centre = self.duration / self.substeps, np.array(self.centre)[:, None]

        def slope(state: Copies) -> Copies:
            return jnp.stack(self.velocity(constants, state))

        def substep(_: int, state: Copies) -> Copies:
            k1 = slope(state)
            k2 = slope(state + h / 2 * k1)
            k3 = slope(state + h / 2 * k2)
            return state + h / 6 * (k1 + 2 * k2 + 2 * k3 + slope(state + h * k3))

        reach = np.array(self.reach)[:, None]
        start = centre + jnp.clip(offset, -reach, reach)
        return jax.lax.fori_loop(0, self.substeps, substep, start) - centre

    def _seen(self, offset: Copies) -> State:
        return offset.T.ravel()[: self.dim] / self.scale

    def step(self, system: System, x: State) -> State:
        variables, copies = self._shape
        whole = jnp.pad(x, (0, variables * copies - self.dim)).reshape(copies, variables)
        return self._seen(self._follow(system.coefficients, whole.T * self.scale))

    def trajectory(self, key: Key, system: System) -> Inputs:
        def advance(offset: Copies, _: None) -> tuple[Copies, State]:
            return self._follow(system.coefficients, offset), self._seen(offset)

        start = jax.random.uniform(key, self._shape, minval=-self.spread, maxval=self.spread)
        return jax.lax.scan(advance, start, length=self.burn_in + self.points)[1][self.burn_in :]


@register("duffing")
class Duffing(Flow):
    """ẍ = αx − βx³, with α and β from U[0.5, 1.5]."""

    constants = ((0.5, 1.5), (0.5, 1.5))
    duration = 1.5
    reach = (4.5, 9.0)

    def velocity(self, constants: Constants, state: Copies) -> list[Array]:
        (alpha, beta), (x, v) = constants, state
        return [v, alpha * x - beta * x**3]


@register("van_der_pol")
class VanDerPol(Flow):
    """ẍ = μ (1 − x²) ẋ − x, with μ from U[0.5, 2.5]."""

    constants = ((0.5, 2.5),)
    duration = 1.0
    substeps = 20  # Ten are unstable on doubled inputs.
    scale = 1.5
    reach = (4.2, 9.0)

    def velocity(self, constants: Constants, state: Copies) -> list[Array]:
        (mu,), (x, v) = constants, state
        return [v, mu * (1 - x**2) * v - x]


@register("lorenz")
class Lorenz(Flow):
    """Lorenz 1963, with σ = 10, β = 8/3 and ρ from U[26, 32]."""

    constants = ((26.0, 32.0),)
    duration = 0.15
    centre = (0.0, 0.0, 24.0)
    scale = spread = 8.5
    burn_in = 14  # Two time units, to reach the attractor.
    reach = (80.0, 80.0, 80.0)

    def velocity(self, constants: Constants, state: Copies) -> list[Array]:
        (rho,), (x, y, z) = constants, state
        return [10 * (y - x), x * (rho - z) - y, x * y - 8 / 3 * z]
