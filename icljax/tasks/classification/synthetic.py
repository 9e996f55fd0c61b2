"""The classification tasks of Wu et al. 2025, appendix E and section 4.3.1."""

import abc
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from icljax.core import Classes, FieldError, Range, Task, register
from icljax.core.limits import Dimension, Length
from icljax.core.shapes import Domain, Inputs, Key, Outputs, Scalar, Vector
from icljax.tasks.regression.base import inner


class Classification(Task):
    """Labels are one-hot rows, and a learner answers with one logit a class."""

    classes: Annotated[int, Range(2, 1024)] = 2

    def check(self) -> None:
        if self.noise:
            raise FieldError("noise", "class labels take no Gaussian noise. Set it to 0.")

    @property
    def target(self) -> Classes:
        return Classes(self.classes)

    @property
    def references(self) -> tuple[str, ...]:
        return ("fixed_protonet", "nearest_neighbours")


class Synthetic(Classification):
    """Gaussian inputs, at the authors' sizes.

    Attributes:
      input_deviation: Spreads the inputs about their centre, and leaves the function as it is.
    """

    dim: Dimension = 2
    points: Length = 50
    input_deviation: Annotated[float, Range(1e-3, 1e3)] = 1.0

    def spread(self, key: Key) -> Inputs:
        """The inputs' offsets from their centre."""
        return self.input_deviation * jax.random.normal(key, (self.points, self.dim))


class Planes(NamedTuple):
    """Class c scores ⟨normals[c], x⟩ + offsets[c]."""

    normals: Float[Array, "C D"]
    offsets: Float[Array, "C"]


class LinearScores(Synthetic):
    """Each class has a latent vector from N(0, I), and the class that scores most is the label."""

    @abc.abstractmethod
    def planes(self, vectors: Float[Array, "C D"]) -> Planes:
        """The scores that the latent vectors stand for."""

    def sample_function(self, key: Key, domain: Domain, active: Vector) -> Planes:
        return self.planes(jax.random.normal(key, (self.classes, self.dim)) * active)

    def sample_inputs(self, key: Key, function: Planes) -> Inputs:
        return self.spread(key)

    def truth(self, function: Planes, x: Inputs) -> Outputs:
        scores = inner(x[:, None], function.normals) + function.offsets
        return jax.nn.one_hot(scores.argmax(axis=1), self.classes)


@register("pair_wise")
class PairWise(LinearScores):
    """argmax_c ⟨x, w_c⟩, where w_c is the sum of class c's hidden Gaussian anchors.

    Attributes:
      unit: Scales each w_c to length 1, which balances the classes. It does nothing in one
        dimension, where unit vectors would tie.
    """

    unit: bool = True

    references = ("bayes_classifier", "fixed_matchnet")

    def planes(self, vectors: Float[Array, "C D"]) -> Planes:
        if self.unit:
            several = (vectors != 0).sum(axis=1, keepdims=True) > 1
            vectors = jnp.where(several, vectors / inner(vectors, vectors)[:, None] ** 0.5, vectors)
        return Planes(vectors, jnp.zeros(self.classes))


@register("prototype")
class Prototype(LinearScores):
    """argmin_c ‖x − p_c‖, which is argmax_c ⟨x, p_c⟩ − ‖p_c‖² / 2."""

    references = ("bayes_classifier", "fixed_protonet")

    def planes(self, vectors: Float[Array, "C D"]) -> Planes:
        return Planes(vectors, -inner(vectors, vectors) / 2)


def _band(value: Float[Array, "N"], edges: Float[Array, "C-1"]) -> Outputs:
    return jax.nn.one_hot((value[:, None] > edges).sum(axis=1), len(edges) + 1)


def band_edges(classes: int, dims: Scalar | int) -> Float[Array, "C-1"]:
    """√d Φ⁻¹(c / C), which cut the sum of d standard normals into equally likely bands."""
    import scipy.stats

    return jnp.sqrt(dims) * scipy.stats.norm.ppf(np.arange(1, classes) / classes)


class Bands(NamedTuple):
    """Parallel classes about a `centre`."""

    centre: Vector
    edges: Float[Array, "C-1"]


@register("amortized")
class Amortized(Synthetic):
    """μ ~ N(0, I) and x ~ N(μ, I). The label is the band that Σ_t (x − μ)_t falls in."""

    references = ("bayes_classifier", "mean_rule")

    def sample_function(self, key: Key, domain: Domain, active: Vector) -> Bands:
        centre = jax.random.normal(key, (self.dim,)) * active
        return Bands(centre, band_edges(self.classes, active.sum()))

    def sample_inputs(self, key: Key, function: Bands) -> Inputs:
        return function.centre + self.spread(key)

    def truth(self, function: Bands, x: Inputs) -> Outputs:
        return _band((x - function.centre).sum(axis=1), function.edges)


class Rings(NamedTuple):
    """Classes between `radii`, for inputs of deviation `scale`."""

    scale: Scalar
    radii: Float[Array, "C-1"]


@register("radial")
class Radial(Synthetic):
    """Equally likely rings about the origin. Half of the inputs lie within r ~ U(2, 4)."""

    references = ("bayes_classifier", "nearest_neighbours")

    def rings(self, r: Scalar | float, dims: Scalar | int) -> Rings:
        """The function for one r, with `dims` coordinates in use."""
        import scipy.stats

        shares = np.append(0.5, np.arange(1, self.classes) / self.classes)
        table = scipy.stats.chi.ppf(shares, np.arange(1, self.dim + 1)[:, None])
        quantiles = jnp.asarray(table)[jnp.asarray(dims, int) - 1]
        return Rings(r / quantiles[0], r / quantiles[0] * quantiles[1:])

    @property
    def limits(self) -> tuple[float, float]:
        """The range of r."""
        return 2.0, 4.0

    def sample_function(self, key: Key, domain: Domain, active: Vector) -> Rings:
        return self.rings(jax.random.uniform(key, (), float, *self.limits), active.sum())

    def sample_inputs(self, key: Key, function: Rings) -> Inputs:
        return function.scale * self.spread(key)

    def truth(self, function: Rings, x: Inputs) -> Outputs:
        return _band(inner(x, x) ** 0.5, function.radii)
