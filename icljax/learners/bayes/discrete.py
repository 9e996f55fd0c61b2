"""Rules for finite families: a pool of functions (Raventós et al. 2023), or Boolean ones."""

from typing import cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from icljax.core import FieldError, Prompt, register
from icljax.core.shapes import Answers, Inputs, Key, Outputs, Params, Queries
from icljax.core.targets import MIN_PROBABILITY
from icljax.learners.classical.estimators import Estimator
from icljax.tasks import Pooled
from icljax.tasks.classification.boolean import MAX_HYPOTHESES, Enumerable
from icljax.tasks.wrappers import nested


@register("discrete_bayes")
class DiscreteBayes(Estimator):
    """The posterior mean over a pool's functions, which are its parameters.

    It is exact if the noise is Gaussian, and the inputs say nothing about the function.
    """

    def check(self) -> None:
        if not isinstance(self.task, Pooled) or self.task.target.categorical:
            raise FieldError(
                "kind", "this rule needs a pool of regressions. Use the task 'pooled'."
            )

    def init(self, key: Key) -> Params:
        task = cast(Pooled, self.task)
        return jax.vmap(task.member, (0, None))(jnp.arange(task.size), jnp.ones(task.dim))

    def _values(self, functions: Params, x: Inputs) -> Float[Array, "N E pool"]:
        return jax.vmap(self.task.truth, (0, None), -1)(functions, x)

    def _squared_errors(self, values: Array, prompt: Prompt) -> Float[Array, "N pool"]:
        return ((values - prompt.y[..., None]) ** 2).sum(axis=1) * prompt.mask[:, None]

    def _posterior(self, errors: Float[Array, "... pool"]) -> Float[Array, "... pool"]:
        """The posterior, from each function's squared error. Without noise, only the best count."""
        variance = max(self.task.noise**2, float(jnp.finfo(errors.dtype).tiny))
        return jax.nn.softmax((errors.min(axis=-1, keepdims=True) - errors) / (2 * variance))

    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        prompt = prompt.zero_padded()
        errors = self._squared_errors(self._values(params, prompt.x), prompt).sum(axis=0)
        return (self._values(params, x_query) * self._posterior(errors)).sum(axis=-1)

    def prequential(self, params: Params, prompt: Prompt) -> Outputs:
        prompt = prompt.zero_padded()
        values = self._values(params, prompt.x)
        each = self._squared_errors(values, prompt)
        before = jax.lax.scan(lambda total, row: (total + row, total), 0 * each[0], each)[1]
        return (values * self._posterior(before)[:, None]).sum(axis=-1)


def _logits(chance_of_true: jax.Array) -> Answers:
    return jnp.log(jnp.stack([1 - chance_of_true, chance_of_true], axis=1).clip(MIN_PROBABILITY))


@register("version_space")
class VersionSpace(Estimator):
    """The Bayes rule of a small family: the prior, over the functions that fit every example."""

    def check(self) -> None:
        family = nested(self.task)[-1]
        if not isinstance(family, Enumerable) or family.hypothesis_count > MAX_HYPOTHESES:
            raise FieldError(
                "kind",
                f"'version_space' needs 'majority' or 'sparse_parity', with at most "
                f"{MAX_HYPOTHESES:,} functions. Lower task.dim, or use another learner.",
            )

    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        family = nested(self.task)[-1]
        assert isinstance(family, Enumerable)
        functions, prior = map(jnp.asarray, family.hypotheses())
        values = jax.vmap(family.holds, (0, None))
        mistakes = ((values(functions, prompt.x) != (prompt.y[:, 1] > 0)) & prompt.mask).sum(axis=1)
        # Under a shift no function may fit, and then the closest ones answer.
        weights = prior * (mistakes == mistakes.min(where=prior > 0, initial=len(prompt.x)))
        return _logits(weights @ values(functions, x_query) / weights.sum())


@register("elimination")
class Elimination(Estimator):
    """Valiant's (1984) rule for conjunctions: keep every literal that no true example breaks."""

    def check(self) -> None:
        if not self.task.target.categorical or self.task.target.outputs != 2:
            raise FieldError("kind", "'elimination' needs two classes. Use it on 'conjunction'.")

    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        true = (prompt.mask & (prompt.y[:, 1] > 0))[:, None]
        allowed = (true & ((prompt.x > 0) == (x_query[:, None] > 0))).any(axis=1)
        return _logits(allowed.all(axis=1).astype(float))
