"""Algorithm selection: Wu et al. 2025, equation 7."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from icljax.core import FieldError, Learner, Prompt, kind_of, lower_is_better, register
from icljax.core.shapes import Answers, Key, Params, Queries
from icljax.learners.classical.estimators import Estimator


@register("selector")
class Selector(Estimator):
    """Answers as the learner that best predicts each example from the others.

    The loss is the task's metric, which for classes is the error rate: scores such as distances
    are not calibrated logits. A tie goes to the earlier learner. The parameters are a tuple with
    each learner's, so trained learners can take part.
    """

    learners: tuple[Learner, ...] = ("fixed_matchnet", "fixed_protonet", "mean_rule")  # type: ignore[assignment]

    def check(self) -> None:
        shapes = self.task.dim, self.task.target.outputs
        for learner in self.learners:
            if (learner.task.dim, learner.task.target.outputs) != shapes:
                name = kind_of(type(learner))
                raise FieldError("learners", f"{name!r} has other shapes. Build it for this task.")

    @property
    def order_invariant(self) -> bool:  # type: ignore[override]
        return all(learner.order_invariant for learner in self.learners)

    @property
    def max_context(self) -> int | None:
        return min(filter(None, (learner.max_context for learner in self.learners)), default=None)

    def init(self, key: Key) -> Params:
        return tuple(each.init(jax.random.fold_in(key, i)) for i, each in enumerate(self.learners))

    def losses(self, params: Params, prompt: Prompt) -> Float[Array, "learners"]:
        """Each learner's leave-one-out loss, summed over the examples."""
        x, y, n = prompt.zero_padded()
        rows = jnp.arange(len(x))

        def without(i: Array) -> Float[Array, "learners"]:
            others = jnp.minimum(rows + (rows >= i), len(x) - 1)
            rest = Prompt(x[others], y[others], jnp.maximum(n - 1, 0))
            answers = self._answers(params, rest, x[i][None])
            return jax.vmap(self.task.metric, (0, None))(answers, y[i][None])[:, 0]

        total = jnp.sum(jax.vmap(without)(rows), axis=0, where=prompt.mask[:, None])
        return total if lower_is_better(self.task) else n - total

    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        # Rounding must not break a tie, or the order of the examples would matter.
        losses = jnp.nan_to_num(self.losses(params, prompt), nan=jnp.inf)
        best = jnp.argmax(losses <= losses.min() + 1e-5 * jnp.abs(losses.min()))
        return self._answers(params, prompt, x_query)[best]

    def _answers(self, params: Params, prompt: Prompt, x: Queries) -> Float[Array, "learners Q E"]:
        pairs = zip(self.learners, params, strict=True)
        return jnp.stack([learner.predict(weights, prompt, x) for learner, weights in pairs])
