"""Gaussian-kernel regression: "Probing In-Context Learning", section 3.2."""

import math
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from icljax.core import register
from icljax.core.limits import Deviation, Positive, Size
from icljax.core.shapes import Domain, Inputs, Key, Outputs, Queries, Scalar, Vector
from icljax.tasks.regression.base import Regression, inner


class Bumps(NamedTuple):
    """Σ weights[j] exp(−‖x − centres[j]‖² / 2 bandwidth²), divided by √V."""

    centres: Float[Array, "C D"]
    weights: Float[Array, "C"]
    bandwidth: Scalar
    log_variance: Scalar


def _squared_distances(a: Inputs, b: Queries) -> Float[Array, "N Q"]:
    return jnp.sum((a[:, None] - b) ** 2, axis=-1)


@register("gaussian_kernel")
class GaussianKernel(Regression):
    """y = Σ βⱼ exp(−‖x − cⱼ‖² / 2h²) / √V + noise, with β and c standard normal.

    V is the variance of the sum over all functions and inputs. Dividing by a prompt's own
    deviation would leak the query's label.

    Attributes:
      bandwidth: h; by default 1.5 max(1, √(d / 20)), since 1.5 gives extreme tails above d = 20.
    """

    noise: Deviation = 0.1
    inputs: Literal["gaussian", "uniform"] = "uniform"
    centres: Size = 20
    bandwidth: Positive | None = None

    signal_power = 1.0
    references = ("gaussian_process", "affine_ridge", "nearest_neighbours", "mean", "copy_last")

    def _scales(self, dims: Scalar | int) -> tuple[Scalar, Scalar]:
        """h and log V. V itself would underflow in high dimensions."""
        h = jnp.asarray(self.bandwidth or 1.5 * jnp.maximum(1, jnp.sqrt(dims / 20)))
        if self.inputs == "uniform":
            each = math.pi**0.5 * h * jax.lax.erf((h**2 + 2) ** -0.5) / 2
        else:
            each = h / jnp.sqrt(h**2 + 4)
        return h, math.log(self.centres) + dims * jnp.log(each)

    def sample_function(self, key: Key, domain: Domain, active: Vector) -> Bumps:
        draws = jax.random.normal(key, (self.centres, self.dim + 1))
        return Bumps(draws[:, 1:] * active, draws[:, 0], *self._scales(active.sum()))

    def truth(self, function: Bumps, x: Inputs) -> Outputs:
        centres, weights, h, log_variance = function
        bumps = jnp.exp(-_squared_distances(x, centres) / (2 * h**2) - log_variance / 2)
        return inner(bumps, weights)[:, None]

    def prior_covariance(self, a: Inputs, b: Queries) -> Float[Array, "N Q"]:
        """E f(a) f(b), exactly."""
        h, log_variance = self._scales(self.dim)
        scale = math.log(self.centres) - log_variance + self.dim / 2 * jnp.log(h**2 / (h**2 + 2))
        apart, off_centre = _squared_distances(a, b), _squared_distances(a, -b) / 4
        return jnp.exp(scale - apart / (4 * h**2) - off_centre / (h**2 + 2))


@register("bare_kernel")
class BareKernel(GaussianKernel):
    """The plain sum of the bumps, with no readout weights β: the same paper, section 6.2.

    It too is divided by its root mean square over all functions and inputs.
    """

    signal_power = 1.0

    def _scales(self, dims: Scalar | int) -> tuple[Scalar, Scalar]:
        h, log_squares = super()._scales(dims)
        wider = h**2 + 1  # A bump's mean over its centre is a bump of this squared bandwidth.
        if self.inputs == "uniform":
            each = jnp.sqrt(math.pi * wider) * jax.lax.erf(wider**-0.5) / 2
        else:
            each = jnp.sqrt(wider / (wider + 2))
        log_pairs = jnp.log(self._pairs) + dims * jnp.log(each * h**2 / wider)
        return h, jnp.logaddexp(log_squares, log_pairs)

    @property
    def _pairs(self) -> float:
        return self.centres * (self.centres - 1.0)

    def sample_function(self, key: Key, domain: Domain, active: Vector) -> Bumps:
        return super().sample_function(key, domain, active)._replace(weights=jnp.ones(self.centres))

    def prior_covariance(self, a: Inputs, b: Queries) -> Float[Array, "N Q"]:
        h, log_variance = self._scales(self.dim)
        scale = jnp.log(self._pairs) - log_variance + self.dim * jnp.log(h**2 / (h**2 + 1))
        off_centre = inner(a, a)[:, None] + inner(b, b)
        return super().prior_covariance(a, b) + jnp.exp(scale - off_centre / (2 * (h**2 + 1)))
