"""Linear regression, in one domain or many."""

from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from icljax.core import FieldError, Sample, register, stream
from icljax.core.limits import Deviation, Fraction
from icljax.core.shapes import Domain, Index, Inputs, Key, Outputs, Vector
from icljax.tasks.regression.base import Regression, inner, unit_vector

_COVARIANCE_DRAWS = 256


class Gaussian(NamedTuple):
    """N(mean, factor factorᵀ). A leading axis K makes it an equal mixture of K Gaussians."""

    mean: Float[Array, "*K D"]
    factor: Float[Array, "*K D D"]


@register("linear")
class Linear(Regression):
    """y = ⟨w, x⟩ + noise: Garg et al. 2022.

    Attributes:
      weights: w is from N(0, I), or is a "unit" vector as in "Probing In-Context Learning".
    """

    weights: Literal["gaussian", "unit"] = "gaussian"

    solved_by = ("least_squares",)

    @property
    def references(self) -> tuple[str, ...]:
        best = "bayes" if self.weights == "gaussian" else "ridge"
        return ("least_squares", best, "averaging", "nearest_neighbours")

    @property
    def weight_power(self) -> float:
        """E‖w‖²."""
        return self.dim if self.weights == "gaussian" else 1.0

    @property
    def signal_power(self) -> float:
        return self.weight_power * self.input_variance

    def prior(self, domain: Domain = None) -> Gaussian:
        """The distribution of Gaussian w as a mixture, within `domain` or else over all domains."""
        return Gaussian(jnp.zeros((1, self.dim)), jnp.eye(self.dim)[None])

    def sample_function(self, key: Key, domain: Domain, active: Vector) -> Vector:
        if self.weights == "unit":
            return unit_vector(key, active)
        return jax.random.normal(key, (self.dim,)) * active

    def truth(self, function: Vector, x: Inputs) -> Outputs:
        return inner(x, function)[..., None]


@register("noisy_linear")
class NoisyLinear(Linear):
    """Garg et al.'s noisy linear regression, which is scored on its noisy labels.

    The defaults are their `noisyLR`.

    Attributes:
      renormalise: Scales the labels back to their variance without noise. Their code takes the
        variance of a batch, and this that of all prompts.
    """

    noise: Deviation = 1.0
    renormalise: bool = True

    @property
    def _scale(self) -> float:
        clean = super().signal_power
        return (clean / (clean + self.noise**2)) ** 0.5 if self.renormalise else 1.0

    @property
    def signal_power(self) -> float:
        return self._scale**2 * (super().signal_power + self.noise**2)

    def truth(self, function: Vector, x: Inputs) -> Outputs:
        return self._scale * super().truth(function, x)

    def observe(self, key: Key, truth: Outputs) -> Outputs:
        return truth + self._scale * self.noise * jax.random.normal(key, truth.shape)

    def sample(
        self, key: Key, domain: Domain = None, *, n: Index | None = None, dims: Index | None = None
    ) -> Sample:
        sample = super().sample(key, domain, n=n, dims=dims)
        return sample._replace(truth=sample.prompt.y)


@register("linear_domains")
class LinearDomains(Linear):
    """Linear regression with w ~ N(μ_δ, Σ_δ) in domain δ: Wu et al. 2025, section 5.1.

    Attributes:
      domain_share: The share s of w's variance that the domain explains: μ_δ ~ N(0, s I/d) and
        E Σ_δ = (1 − s) I/d.
      covariance: "isotropic" gives every domain that mean covariance. "wishart" draws Σ_δ with
        d degrees of freedom.
    """

    noise: Deviation = 0.1
    domain_share: Fraction = 0.9
    covariance: Literal["isotropic", "wishart"] = "isotropic"

    references = ("least_squares", "bayes")
    weight_power = 1.0

    def check(self) -> None:
        if self.weights != "gaussian":
            raise FieldError("weights", "a domain's weights are Gaussian. Use the task 'linear'.")

    def sample_domain(self, key: Key) -> Gaussian:
        d, share = self.dim, self.domain_share
        mean_key, factor_key = jax.random.split(key)
        mean = jax.random.normal(mean_key, (d,)) * (share / d) ** 0.5
        shape = jnp.eye(d)
        if self.covariance == "wishart":
            shape = jax.random.normal(factor_key, (d, d)) / d**0.5
        return Gaussian(mean, shape * ((1 - share) / d) ** 0.5)

    def sample_function(self, key: Key, domain: Gaussian, active: Vector) -> Vector:
        z = jax.random.normal(key, (self.dim,))
        return (domain.mean + inner(domain.factor, z)) * active

    def prior(self, domain: Domain = None) -> Gaussian:
        """Exact, except over all Wishart domains: that is a mixture over 256 draws of Σ."""
        if domain is not None:
            return Gaussian(domain.mean[None], domain.factor[None])
        draws = _COVARIANCE_DRAWS if self.covariance == "wishart" else 1
        factors = jax.vmap(self.sample_domain)(jax.random.split(stream(0, "prior"), draws)).factor
        within = jnp.matmul(factors, factors.mT, precision="highest")
        between = jnp.eye(self.dim) * self.domain_share / self.dim
        return Gaussian(jnp.zeros((draws, self.dim)), jnp.linalg.cholesky(within + between))
