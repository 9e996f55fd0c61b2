"""The prompt shifts of Garg et al. 2022, section 4, and of "Probing In-Context Learning"."""

from typing import Annotated, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from icljax.core import FieldError, Range, Task, kind_of, register
from icljax.core.limits import Deviation
from icljax.core.shapes import Inputs, Key, Outputs, Queries, Vector
from icljax.tasks.classification.synthetic import Synthetic
from icljax.tasks.regression.base import inner
from icljax.tasks.shifts.shifted import Shift

Factor = Annotated[float, Range(0, 10**6, strict=True)]


@register("scale_inputs")
class ScaleInputs(Shift):
    """Inputs times `factor`. The default doubles them."""

    caption = "inputs × {factor:.3g}"

    factor: Factor = 2.0

    def inputs(self, key: Key, x: Inputs) -> Inputs:
        return self.factor * x


@register("input_deviation")
class InputDeviation(Shift):
    """A classification task's inputs spread `factor` times as far: Wu et al. 2025, Figure 6b."""

    caption = "deviation × {factor:.3g}"

    factor: Factor = 2.0

    def prepare(self, task: Task) -> Task:
        if not isinstance(task, Synthetic):
            name = kind_of(type(task))
            raise FieldError("", f"{name!r} has no input_deviation. Use 'scale_inputs'.")
        return task.replace(input_deviation=self.factor * task.input_deviation)


@register("scale_function")
class ScaleFunction(Shift):
    """The function times `factor`, which for a linear one scales w."""

    caption = "function × {factor:.3g}"

    factor: Factor = 2.0

    def truth(self, y: Outputs) -> Outputs:
        return self.factor * y


@register("label_noise")
class LabelNoise(Shift):
    """Gaussian noise on the labels, on top of the task's own."""

    deviation: Deviation = 0.25

    suits_tokens = False

    def prepare(self, task: Task) -> Task:
        return task.replace(noise=(task.noise**2 + self.deviation**2) ** 0.5)


@register("input_noise")
class InputNoise(Shift):
    """The learner sees noisy inputs, the query's too. Labels come from the clean ones."""

    deviation: Deviation = 0.1

    def observe_inputs(self, key: Key, x: Inputs) -> Inputs:
        return x + self.deviation * jax.random.normal(key, x.shape)


@register("longer_context")
class LongerContext(Shift):
    """`times` as many examples. A model needs `positions` for them."""

    caption = "context × {times}"

    times: Annotated[int, Range(2, 1024)] = 2

    def prepare(self, task: Task) -> Task:
        return task.replace(points=self.times * (task.points - 1) + 1)


def _orthonormal_rows(x: Float[Array, "N D"]) -> Float[Array, "N D"]:
    """Gram–Schmidt, applied twice for accuracy. A row that adds no direction becomes zero."""

    def add(i: Array, basis: Array) -> Array:
        row = _reject(_reject(x[i], basis), basis)
        new = inner(row, row) > 1e-10 * inner(x[i], x[i])
        return basis.at[i].set(jnp.where(new, row / jnp.linalg.norm(row), 0))

    return jax.lax.fori_loop(0, len(x), add, jnp.zeros_like(x))


def _reject(v: Vector, basis: Float[Array, "N D"]) -> Vector:
    return v - inner(basis.T, inner(basis, v))


@register("covariance")
class Covariance(Shift):
    """Inputs times U diag(λ) Uᵀ, with a random rotation U for each prompt and Σλ² = d.

    Attributes:
      spectrum: "skewed" has λᵢ ∝ 1 / i. "subspace" has half of them equal and the rest zero.
    """

    caption = "{spectrum} inputs"

    spectrum: Literal["skewed", "subspace"] = "skewed"

    def inputs(self, key: Key, x: Inputs) -> Inputs:
        d = x.shape[1]
        place = 1 + jnp.arange(d)
        scales = 1 / place if self.spectrum == "skewed" else 1.0 * (place <= max(1, d // 2))
        scales *= jnp.sqrt(d / inner(scales, scales))
        u = _orthonormal_rows(jax.random.normal(key, (d, d)))
        with jax.default_matmul_precision("highest"):
            return (x @ u.T * scales) @ u


@register("orthant")
class Orthant(Shift):
    """The context lies in one random orthant.

    Attributes:
      query: "anywhere" gives it fresh random signs, and "opposite" reverses the context's.
    """

    caption = "one orthant, query {query}"

    query: Literal["anywhere", "opposite"] = "anywhere"

    def inputs(self, key: Key, x: Inputs) -> Inputs:
        return jnp.abs(x) * jax.random.rademacher(key, x.shape[1:])

    def queries(self, key: Key, x: Inputs, fresh: Queries) -> Queries:
        return -fresh if self.query == "opposite" else fresh * jax.random.rademacher(key, x.shape)


@register("orthogonal_query")
class OrthogonalQuery(Shift):
    """The query is orthogonal to the context, and keeps its norm. Contexts stop at d − 1."""

    def prepare(self, task: Task) -> Task:
        if task.dim < 2:
            raise FieldError("", "an orthogonal query needs two dimensions. Raise the task's dim.")
        return task.replace(points=min(task.points, task.dim))

    def queries(self, key: Key, x: Inputs, fresh: Queries) -> Queries:
        basis = _orthonormal_rows(x)

        def turned(i: Array, query: Array) -> Array:
            context = jnp.where(jnp.arange(len(x))[:, None] < i, basis, 0)
            rest = _reject(_reject(query, context), context)
            # Nothing is left if the context already spans the inputs' subspace.
            left = inner(rest, rest) > 1e-10 * inner(query, query)
            return jnp.where(left, rest * jnp.sqrt(inner(query, query) / inner(rest, rest)), 0)

        return jax.vmap(turned)(jnp.arange(len(x)), fresh)


@register("repeated_query")
class RepeatedQuery(Shift):
    """The query is a random input of the context, if there is one."""

    def queries(self, key: Key, x: Inputs, fresh: Queries) -> Queries:
        rows = jnp.arange(len(x))
        return x[jax.random.randint(key, rows.shape, 0, jnp.maximum(rows, 1))]


def standard_shifts() -> tuple[Shift, ...]:
    """Every shift of both papers, at their settings."""
    factors = (1 / 3, 1 / 2, 2.0, 3.0)
    return (
        *(ScaleInputs(factor=factor) for factor in factors),
        *(ScaleFunction(factor=factor) for factor in factors),
        Covariance(spectrum="skewed"),
        Covariance(spectrum="subspace"),
        Orthant(query="anywhere"),
        Orthant(query="opposite"),
        OrthogonalQuery(),
        RepeatedQuery(),
        LabelNoise(),
        InputNoise(),
        LongerContext(),
    )
