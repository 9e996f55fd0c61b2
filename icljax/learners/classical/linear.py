"""Least squares, ridge and the lasso. A penalty is a parameter, so tuning it compiles nothing."""

from typing import Annotated

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from icljax.core import Prompt, Range, register
from icljax.core.limits import Positive, Steps
from icljax.core.shapes import Answers, Inputs, Key, Params, Queries
from icljax.learners.bayes.kalman import running_fits
from icljax.learners.classical.estimators import Estimator, LinearFit
from icljax.learners.classical.lasso import lasso_weights
from icljax.tasks import Linear

_MIN_PENALTY = 1e-8
_GRID = (1e-5, 1e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0)


@register("least_squares")
class LeastSquares(LinearFit):
    """The minimum-norm least-squares fit, with no intercept.

    With label noise its expected error is infinite near n = d, so sample means there are erratic.
    """

    def running_weights(self, params: Params, prompt: Prompt) -> Float[Array, "N+1 D E"]:
        return running_fits(prompt.x, prompt.y, 0.0).weights


class Penalised(Estimator):
    """`penalty` fixes the penalty. Without it a default serves, or an experiment tunes it."""

    penalty: Positive | None = None

    @property
    def default_penalty(self) -> float:
        """The penalty before any tuning."""
        return 0.01

    def init(self, key: Key) -> Params:
        return {"penalty": jnp.asarray(self.penalty or self.default_penalty, float)}

    def candidates(self) -> list[Params]:
        penalties = () if self.penalty else sorted({self.default_penalty, *_GRID})
        return [{"penalty": jnp.asarray(penalty, float)} for penalty in penalties]


@register("ridge")
class Ridge(Penalised, LinearFit):
    """Minimises ‖y − Xw‖² + penalty ‖w‖².

    On a linear task the default penalty is σ² / Var wᵢ, which makes it the best linear learner.
    """

    @property
    def default_penalty(self) -> float:
        task = self.task
        if isinstance(task, Linear):
            return max(task.noise**2 * task.dim / task.weight_power, _MIN_PENALTY)
        return super().default_penalty

    def running_weights(self, params: Params, prompt: Prompt) -> Float[Array, "N+1 F E"]:
        features = self.features(prompt.x) * prompt.mask[:, None]
        return running_fits(features, prompt.y, params["penalty"]).weights


@register("polynomial_ridge")
class PolynomialRidge(Ridge):
    """Ridge on 1 and each coordinate's powers up to `degree`, with no cross terms."""

    degree: Annotated[int, Range(1, 16)] = 3

    def features(self, x: Inputs) -> Float[Array, "N features"]:
        powers = [x**power for power in range(1, self.degree + 1)]
        return jnp.concatenate([jnp.ones((len(x), 1)), *powers], axis=1)


@register("affine_ridge")
class AffineRidge(PolynomialRidge):
    """Ridge with an intercept, which is penalised like the other weights."""

    degree: Annotated[int, Range(1, 1)] = 1


@register("lasso")
class Lasso(Penalised):
    """Minimises ‖y − Xw‖² / 2n + penalty ‖w‖₁ exactly, by following its path of solutions.

    Where several weight vectors are best, as with repeated columns, it gives a sparse one.

    Attributes:
      steps: The path may take this many steps, and four more for each dimension. If it needs
        more, the prediction is NaN.
    """

    steps: Steps = 1000

    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        x, y, n = prompt.zero_padded()
        fit = jax.vmap(lasso_weights, (None, 1, None, None), out_axes=1)
        weights = fit(x, y, n * params["penalty"], self.steps + 4 * x.shape[1])
        return jnp.matmul(x_query, weights, precision="highest")
