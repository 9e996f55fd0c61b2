"""The best possible learner for each classification task, and for their mixtures."""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr, logsumexp
from jaxtyping import Array, Float

from icljax.core import FieldError, Prompt, Range, Task, kind_of, register
from icljax.core.shapes import Answers, Key, Params, Queries, Scalar
from icljax.learners.bayes.particles import posterior
from icljax.learners.classical.estimators import Estimator
from icljax.tasks.classification.synthetic import Amortized, LinearScores, Radial, band_edges
from icljax.tasks.mixture import Mixture
from icljax.tasks.shifts.shifted import prior_task

# The log-probability of labels that a type cannot give. It is finite, so that some type answers.
_IMPOSSIBLE = -50.0
_MIN_PROBABILITY = 1e-6
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(48)


class Belief(NamedTuple):
    """log p(examples, query input) under one type, and that type's answer."""

    log_evidence: Float[Array, "Q"]
    probabilities: Float[Array, "Q C"]


def _moments(prompt: Prompt, x_query: Queries) -> tuple[Scalar, Queries, Float[Array, "Q"]]:
    """The count, sum and sum of squares of the inputs with each query, which is evidence too."""
    x, _, n = prompt.zero_padded()
    squares = (x**2).sum() + (x_query**2).sum(axis=1)
    return jnp.asarray(n + 1.0), x.sum(axis=0) + x_query, squares


def _log_gaussian(numbers: Scalar, squares: Array, deviation: Array) -> Array:
    """The log-density of that many centred Gaussian numbers, from their sum of squares."""
    return -numbers * jnp.log(deviation * np.sqrt(2 * np.pi)) - squares / (2 * deviation**2)


def _threshold_belief(
    cuts: Callable[[Queries], Float[Array, "N C+1"]],
    log_mass: Callable[[Array, Array], Float[Array, "Q C"]],
    prompt: Prompt,
    x_query: Queries,
) -> Belief:
    """For types in which x has class c if one latent number lies in (cuts[c + 1], cuts[c]).

    `log_mass` integrates the joint density of that number and the inputs over an interval.
    """
    x, y, _ = prompt.zero_padded()
    seen, asked = cuts(x), cuts(x_query)
    low = jnp.max(seen[:, 1:], where=y > 0, initial=asked[0, -1])
    high = jnp.min(seen[:, :-1], where=y > 0, initial=asked[0, 0])
    # Examples that contradict each other are met halfway.
    possible, low, high = low < high, jnp.minimum(low, high), jnp.maximum(low, high)
    low, high = low - 1e-4 * (low == high), high + 1e-4 * (low == high)
    starts, ends = jnp.maximum(low, asked[:, 1:]), jnp.minimum(high, asked[:, :-1])
    masses = jnp.where(starts < ends, log_mass(starts, ends), -jnp.inf)
    masses = jnp.nan_to_num(masses, nan=-1e30, neginf=-1e30)
    evidence = logsumexp(masses, axis=1) + jnp.where(possible, 0, _IMPOSSIBLE)
    return Belief(evidence, jax.nn.softmax(masses))


def _log_normal_mass(low: Array, high: Array) -> Array:
    """log(Φ(high) − Φ(low)), taken in the lower tail, where Φ keeps its digits."""
    low, high = jnp.where(low > 0, jnp.stack([-high, -low]), jnp.stack([low, high]))
    return log_ndtr(high) + jnp.log(-jnp.expm1(log_ndtr(low) - log_ndtr(high)))


def _amortized(task: Amortized, deviation: Scalar, prompt: Prompt, x_query: Queries) -> Belief:
    """In closed form. The inputs make m = Σ_t μ_t Gaussian, and the labels truncate it."""
    (count, total, squares), d, variance = _moments(prompt, x_query), task.dim, deviation**2
    mean = total.sum(axis=1, keepdims=True) / (count + variance)
    spread = jnp.sqrt(d * variance / (count + variance))
    residual = squares - (total**2).sum(axis=1) / (count + variance)
    log_inputs = _log_gaussian(count * d, residual, deviation) - d * jnp.log1p(count / variance) / 2
    edges = jnp.pad(band_edges(task.classes, d), 1, constant_values=(-jnp.inf, jnp.inf))

    def log_mass(low: Array, high: Array) -> Array:
        return log_inputs[:, None] + _log_normal_mass((low - mean) / spread, (high - mean) / spread)

    return _threshold_belief(lambda x: x.sum(axis=1)[:, None] - edges, log_mass, prompt, x_query)


def _radial(task: Radial, deviation: Scalar, prompt: Prompt, x_query: Queries) -> Belief:
    """By Gauss–Legendre quadrature over the values of r that the labels allow."""
    (count, _, squares), unit = _moments(prompt, x_query), task.rings(1.0, task.dim)
    smallest, largest = task.limits

    def cuts(x: Queries) -> Array:
        inner = jnp.clip(jnp.linalg.norm(x, axis=1)[:, None] / unit.radii, smallest, largest)
        return jnp.pad(inner, ((0, 0), (1, 1)), constant_values=(largest, smallest))

    def log_mass(low: Array, high: Array) -> Array:
        half = (high - low)[..., None] / 2
        scale = (low[..., None] + half * (1 + _NODES)) * unit.scale * deviation
        density = _log_gaussian(count * task.dim, squares[:, None, None], scale)
        return logsumexp(density + jnp.log(half * _WEIGHTS / (largest - smallest)), axis=-1)

    return _threshold_belief(cuts, log_mass, prompt, x_query)


def _types(task: Task) -> list[tuple[float, Any]]:
    """The tasks inside any mixtures, each with its probability."""
    task = prior_task(task)
    if not isinstance(task, Mixture):
        return [(1.0, task)]
    parts = zip(task.shares, task.tasks, strict=True)
    return [(share * within, inner) for share, part in parts for within, inner in _types(part)]


@register("bayes_classifier")
class BayesClassifier(Estimator):
    """The log of the posterior probability of each class, which no learner beats on average.

    On a mixture it weighs each type by how well it explains the inputs and labels. The parameters
    are each type's input deviation, so `init` for a shifted task gives the rule that knows of it.

    Attributes:
      particles: Samples of the posterior, for pair-wise and prototype tasks. Raise it and `moves`
        when classes × dim is much above 10.
      moves: Metropolis steps after each example.
    """

    particles: Annotated[int, Range(16, 2**20)] = 1024
    moves: Annotated[int, Range(0, 1000)] = 4

    def check(self) -> None:
        for _, task in _types(self.task):
            if not isinstance(task, LinearScores | Amortized | Radial):
                raise FieldError(
                    "kind",
                    f"no Bayes classifier is known for {kind_of(type(task))!r}. Use 'pair_wise', "
                    "'prototype', 'amortized', 'radial' or a mixture of them.",
                )

    @property
    def order_invariant(self) -> bool:  # type: ignore[override]
        """Particles depend on the order, within their sampling error."""
        return not any(isinstance(task, LinearScores) for _, task in _types(self.task))

    def init(self, key: Key) -> Params:
        return jnp.array([task.input_deviation for _, task in _types(self.task)])

    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        shares, tasks = zip(*_types(self.task), strict=True)
        beliefs = [self._belief(task, params[i], prompt, x_query) for i, task in enumerate(tasks)]
        evidence, probabilities = (jnp.stack(part) for part in zip(*beliefs, strict=True))
        weights = jax.nn.softmax(evidence + np.log(shares)[:, None], axis=0)
        return jnp.log(jnp.maximum((weights[..., None] * probabilities).sum(0), _MIN_PROBABILITY))

    def _belief(self, task: Any, deviation: Scalar, prompt: Prompt, x_query: Queries) -> Belief:
        if isinstance(task, Amortized):
            return _amortized(task, deviation, prompt, x_query)
        if isinstance(task, Radial):
            return _radial(task, deviation, prompt, x_query)
        count, _, squares = _moments(prompt, x_query)
        labels, probabilities = posterior(task, prompt, x_query, self.particles, self.moves)
        return Belief(labels + _log_gaussian(count * task.dim, squares, deviation), probabilities)
