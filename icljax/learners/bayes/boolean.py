"""Reference learners for Boolean functions."""

import jax
import jax.numpy as jnp

from icljax.core import FieldError, Prompt, register
from icljax.core.shapes import Answers, Params, Queries
from icljax.core.targets import MIN_PROBABILITY
from icljax.learners.classical.estimators import Estimator
from icljax.tasks.classification.boolean import MAX_HYPOTHESES, Enumerable
from icljax.tasks.wrappers import nested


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
