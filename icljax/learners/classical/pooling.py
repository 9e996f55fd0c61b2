"""Classic learners that pool a domain's few tasks, as an adapted in-context learner does."""

import abc

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from icljax.core import FieldError, Prompt, numbered, register
from icljax.core.limits import Steps
from icljax.core.shapes import Answers, Inputs, Key, Params, Queries
from icljax.learners.bayes.kalman import running_fits
from icljax.learners.classical.estimators import Estimator, LinearFit, require_classes
from icljax.learners.classical.logistic import LogisticRegression
from icljax.learners.neural.metric_based import prototypes

_MIN_NOISE = 1e-5  # As a share of the labels' mean square. It keeps noiseless fits finite.
_TRAINING_PROMPTS = 2048


class Pooling(Estimator):
    """An estimator whose parameters can be fitted to other tasks of the same domain."""

    @abc.abstractmethod
    def pool(self, params: Params, tasks: Prompt) -> Params:
        """The parameters after seeing `tasks`, whose arrays start with an axis of whole prompts."""


@register("empirical_bayes")
class EmpiricalBayes(Pooling, LinearFit):
    """Ridge regression whose centre, covariance and noise are estimated from a domain's tasks.

    It fits w ~ N(μ, Σ) and the noise by expectation–maximisation (Laird and Ware 1982), and then
    predicts with the posterior mean. It is told nothing of the task's own prior.

    On recorded data it also has an intercept, and starts from the fit to the training datasets. It
    is then a linear mixed model.
    """

    steps: Steps = 30

    def check(self) -> None:
        if self.task.target.outputs != 1:
            raise FieldError("kind", "empirical Bayes needs one real label. Use a regression task.")

    def features(self, x: Inputs) -> Float[Array, "N F"]:
        return jnp.insert(x, 0, 1, axis=-1) if self.task.domain_list else x

    def init(self, key: Key) -> Params:
        dim = self.task.dim + bool(self.task.domain_list)
        prior = {"mean": jnp.zeros(dim), "covariance": jnp.eye(dim) / dim, "noise": jnp.ones(())}
        if not self.task.domain_list:
            return prior
        draw = jax.vmap(self.task.data_part("train").sample)
        return self.pool(prior, draw(numbered(key, _TRAINING_PROMPTS)).prompt)

    def pool(self, params: Params, tasks: Prompt) -> Params:
        x, y = self.features(tasks.x), tasks.y[..., 0]
        count, _, dim = x.shape
        power, identity = jnp.mean(y**2) + 1e-30, jnp.eye(dim)

        def improve(_: int, prior: Params) -> Params:
            precision = jnp.linalg.inv(prior["covariance"])
            spreads = jnp.linalg.inv(precision + grams / prior["noise"])
            means = jnp.matvec(spreads, precision @ prior["mean"] + moments / prior["noise"])
            mean = means.mean(axis=0)
            scatter = (means - mean).T @ (means - mean) + spreads.sum(axis=0)
            # One imagined task for each dimension, with a round Σ, keeps a few tasks enough.
            covariance = (scatter + jnp.trace(scatter) / count * identity) / (count + dim)
            residuals = jnp.sum((y - jnp.matvec(x, means)) ** 2) + jnp.vdot(spreads, grams)
            noise = jnp.maximum(residuals / y.size, _MIN_NOISE * power)
            return {"mean": mean, "covariance": covariance, "noise": noise}

        with jax.default_matmul_precision("highest"):
            grams, moments = x.mT @ x, jnp.vecmat(y, x)
            start = params | {"covariance": power / dim * identity, "noise": power / 10}
            return jax.lax.fori_loop(0, self.steps, improve, start)

    def running_weights(self, params: Params, prompt: Prompt) -> Float[Array, "N+1 D 1"]:
        x, y = self.features(prompt.x) * prompt.mask[:, None], prompt.y
        centred = y - jnp.sum(x * params["mean"], axis=1, keepdims=True)
        fits = running_fits(x, centred, params["noise"], jnp.linalg.cholesky(params["covariance"]))
        return params["mean"][:, None] + fits.weights


@register("whitened_logistic")
class WhitenedLogistic(Pooling):
    """Logistic regression, after whitening the variation within the classes of a domain's tasks.

    Each task numbers its classes afresh, so that variation is what its labels can teach. Whitened
    inputs are centred on the tasks' mean, and have unit length.
    """

    check = require_classes

    def init(self, key: Key) -> Params:
        identity, centre = jnp.eye(self.task.dim), jnp.zeros(self.task.dim)
        return {"shrinkage": 0.5, "penalty": 0.1, "centre": centre, "whitening": identity}

    def candidates(self) -> list[Params]:
        start = self.init(jax.random.key(0))
        return [
            start | {"shrinkage": shrinkage, "penalty": penalty}
            for shrinkage in (0.1, 0.3, 0.6, 0.9, 1.0)
            for penalty in (0.01, 0.1, 1.0)
        ]

    def pool(self, params: Params, tasks: Prompt) -> Params:
        dim, shrinkage = self.task.dim, params["shrinkage"]
        with jax.default_matmul_precision("highest"):
            within = (tasks.x - tasks.y @ jax.vmap(prototypes)(tasks)[0]).reshape(-1, dim)
            scatter = within.T @ within
        scatter *= dim / (jnp.trace(scatter) + 1e-30)
        factor = jnp.linalg.cholesky((1 - shrinkage) * scatter + shrinkage * jnp.eye(dim))
        whitening = solve_triangular(factor, jnp.eye(dim), lower=True).T
        return params | {"centre": tasks.x.mean(axis=(0, 1)), "whitening": whitening}

    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        def whitened(x: Inputs) -> Inputs:
            x = jnp.matmul(x - params["centre"], params["whitening"], precision="highest")
            return x / (jnp.linalg.norm(x, axis=1, keepdims=True) + 1e-30)

        context = prompt._replace(x=whitened(prompt.zero_padded().x))
        rule = LogisticRegression(task=self.task)
        return rule.predict(jnp.asarray(params["penalty"]), context, whitened(x_query))
