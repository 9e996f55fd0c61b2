"""Gaussian-process regression as a layer, whose hyperparameters a network sets.

A head's kernel is exp(−Σ w·gap), which is local, plus the kernel whose squared distance is
Σ v·gap, which is additive over the columns. The formulas for leaving one example out and for the
slope of the evidence are those of Rasmussen and Williams 2006, equations 5.9 and 5.12.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from icljax.kernels.whitening import whitener
from icljax.models.tables.cells import Cells, Scaled, weighted_gaps

Matrices = Float[Array, "H rows N"]


class Hyperparameters(NamedTuple):
    """The logarithms of the hyperparameters of each of H heads.

    Attributes:
      weights: One for each kind of gap in each column, in the local and then the additive kernel.
      noise: The variance of the labels' noise, where the local kernel has variance 1.
    """

    weights: Float[Array, "2 H 4 F"]
    noise: Float[Array, "H"]


class Estimates(NamedTuple):
    """Each head's view of each row, examples first. An example's own label is left out.

    Attributes:
      votes: The mean of the labels, weighted by a sharpened local kernel.
      crowding: The logarithm of the total of those weights.
    """

    means: Float[Array, "H rows K"]
    deviations: Float[Array, "H rows"]
    votes: Float[Array, "H rows K"]
    crowding: Float[Array, "H rows"]


class KernelHeads(NamedTuple):
    """One table, with centred labels of total variance 1 that are zero outside `mask`.

    Attributes:
      freedom: The number of independent columns of `y`.
    """

    table: Scaled
    y: Float[Array, "N K"]
    mask: Bool[Array, "N"]
    freedom: Float[Array, ""]

    @property
    def _n(self) -> Array:
        return self.mask.sum().clip(1)

    def _kernels(self, logs: Hyperparameters, rows: Cells) -> tuple[Matrices, Matrices, Array]:
        """The kernel, its local part, and the prior variances. `rows` start with the examples."""
        varies, examples = self.table.varies, self.table.examples
        weights = jnp.exp(logs.weights) * varies / varies.sum().clip(1)
        gaps = weighted_gaps(rows, examples, weights.reshape(-1, *weights.shape[2:]))
        near, additive = jnp.split(gaps, 2)
        local, share = jnp.exp(-near.clip(max=30)), self.mask / self._n
        from_centre = additive @ share
        from_centre -= (from_centre[:, : len(share)] @ share)[:, None] / 2
        linear = (from_centre[..., None] + from_centre[:, None, : len(share)] - additive) / 2
        # The last 1 is the prior variance of an intercept.
        return (local + linear + 1) * self.mask, local * self.mask, 1 + from_centre + 1

    def _noise(self, logs: Hyperparameters, variances: Float[Array, "H rows"]) -> Float[Array, "H"]:
        """The noise variance, floored to keep the covariance positive definite in float32."""
        typical = variances[:, : len(self.mask)] @ self.mask.astype(float) / self._n
        return jnp.exp(logs.noise) + typical * (2e-5 + 2e-6 * self._n)

    def _covariance(self, kernel: Matrices, noise: Float[Array, "H"]) -> Matrices:
        diagonal = jnp.where(self.mask, noise[:, None], 1)[..., None] * jnp.eye(len(self.mask))
        return kernel[:, : len(self.mask)] * self.mask[:, None] + diagonal

    def _solve(self, covariance: Matrices) -> tuple[Matrices, Float[Array, "H N K"], Array]:
        """The whitener R, the dual weights A⁻¹y, and the likeliest scale of the whole kernel."""
        factor = jax.vmap(whitener)(covariance)
        white = factor @ self.y
        return factor, factor.mT @ white, (white**2).sum(axis=(1, 2)) / self._n + 1e-8

    def slopes(self, logs: Hyperparameters) -> tuple[Hyperparameters, Float[Array, "H 2"]]:
        """How each hyperparameter moves the fit and the complexity, along a new first axis.

        The slope of the log evidence is half their difference. Also gives each head's log error on
        left-out examples, and its log scale.
        """

        def covariance_of(logs: Hyperparameters) -> Matrices:
            kernel, _, variances = self._kernels(logs, self.table.examples)
            return self._covariance(kernel, self._noise(logs, variances))

        covariance, pull_back = jax.vjp(covariance_of, logs)
        factor, dual, scale = self._solve(covariance)
        precision = factor.mT @ factor
        terms = jnp.stack([dual @ dual.mT / scale[:, None, None], precision]) * self.freedom
        residuals = dual / jnp.diagonal(precision, axis1=1, axis2=2)[..., None]
        error = (residuals**2).sum(axis=(1, 2)) / self._n
        return jax.vmap(pull_back)(terms)[0], jnp.log(jnp.stack([error, scale], axis=1) + 1e-4)

    def estimates(self, logs: Hyperparameters) -> Estimates:
        """Each head's estimates at the examples and the queries."""
        rows, count = jnp.concatenate([self.table.examples, self.table.queries]), len(self.mask)
        kernel, local, variances = self._kernels(logs, rows)
        noise = self._noise(logs, variances)
        factor, dual, scale = self._solve(self._covariance(kernel, noise))
        left_out, across = 1 / (factor**2).sum(axis=1), kernel[:, count:]
        means = jnp.hstack([self.y - dual * left_out[..., None], across @ dual])
        unexplained = variances[:, count:] - ((across @ factor.mT) ** 2).sum(axis=-1)
        variances = jnp.hstack([left_out, unexplained.clip(0) + noise[:, None]])
        near = (local**2) ** 2 * (1 - jnp.eye(len(rows), count))
        total = near.sum(axis=-1) + 1e-9
        deviations = jnp.sqrt(variances * scale[:, None])
        return Estimates(means, deviations, near @ self.y / total[..., None], jnp.log(total))
