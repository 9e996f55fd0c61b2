"""Tasks as "Probing In-Context Learning" writes them. They are here for the audit to flag."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from icljax.core import Task
from icljax.core.limits import Positive
from icljax.core.shapes import Domain, Inputs, Key, Outputs, Vector
from icljax.tasks.dynamics.maps import Dynamics, State, System
from icljax.tasks.regression.base import inner
from icljax.tasks.regression.kernel import Bumps, GaussianKernel


class LiteralTanh(Dynamics):
    """F(x) = tanh(Wx + b) with no kicks, and y = ⟨v, x⟩."""

    def sample_coefficients(self, key: Key, active: Vector) -> Any:
        return jax.random.normal(key, (self.dim, self.dim + 1)) / self.dim**0.5

    def step(self, system: System, x: State) -> State:
        return jnp.tanh(inner(system.coefficients, jnp.append(x, 1)))

    def truth(self, function: System, x: Inputs) -> Outputs:
        return inner(x, function.readout)[:, None]


class LiteralPolynomial(LiteralTanh):
    """F(x) = Wx + W′x² + b with standard normal coefficients, and y = ⟨v, x⟩."""

    def sample_coefficients(self, key: Key, active: Vector) -> Any:
        return jax.random.normal(key, (self.dim, 2 * self.dim + 1))

    def step(self, system: System, x: State) -> State:
        return inner(system.coefficients, jnp.concatenate([x, x**2, jnp.ones(1)]))


class FixedLorenz(Task):
    """One fixed function of independent inputs, as in the authors' code: the Lorenz field's sum."""

    def sample_function(self, key: Key, domain: Domain, active: Vector) -> Array:
        return jnp.array([10.0, 28.0, 8 / 3])

    def truth(self, function: Array, x: Inputs) -> Outputs:
        (sigma, rho, beta), (a, b, c) = function, jnp.pad(x, ((0, 0), (0, 2))).T[:3]
        return (sigma * (b - a) + a * (rho - c) - b + a * b - beta * c)[:, None]


class UnscaledKernel(GaussianKernel):
    """The sum of bumps at a bandwidth of 1.5, divided by nothing."""

    bandwidth: Positive | None = 1.5

    def truth(self, function: Bumps, x: Inputs) -> Outputs:
        return super().truth(function._replace(log_variance=jnp.zeros(())), x)


class PromptNormalisedKernel(UnscaledKernel):
    """The same, divided by the deviation of the prompt's own labels."""

    def truth(self, function: Bumps, x: Inputs) -> Outputs:
        y = super().truth(function, x)
        return y / y.std()


def literal_tasks() -> dict[str, Task]:
    """These tasks by name, each at a size that the paper uses."""
    return {
        "literal polynomial": LiteralPolynomial(dim=10, points=41),
        "literal tanh": LiteralTanh(dim=10, points=41),
        "literal readout": LiteralTanh(dim=10, points=41, inputs="uniform"),
        "fixed Lorenz": FixedLorenz(dim=10, points=41),
        "unscaled kernel": UnscaledKernel(dim=50, points=41),
        "prompt-normalised kernel": PromptNormalisedKernel(dim=10, points=41),
        "narrow kernel": GaussianKernel(dim=100, points=41, bandwidth=1.5),
    }
