"""Squared errors on shared prompts, raw and relative to predicting zero."""

import dataclasses
from collections.abc import Mapping, Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from icljax.core import Learner, Task, build, stream
from icljax.core.shapes import Outputs
from icljax.evaluation.baselines import Fitted
from icljax.evaluation.curves import compare

Curves = Float[np.ndarray, "seeds prompts N"]
Scores = Float[np.ndarray, "seeds prompts"]

TRIVIAL = ("zero", "mean", "copy_last")


@dataclasses.dataclass(frozen=True)
class Errors:
    """Each learner's squared error against the noiseless target. The `TRIVIAL` ones are there."""

    raw: Mapping[str, Curves]

    def relative(self, name: str) -> Curves:
        """Over the mean error of predicting zero, on the same prompts and at the same n.

        A task or a shift that only shrinks the targets does not look easier by this measure.
        """
        with np.errstate(invalid="ignore", divide="ignore"):
            return self.raw[name] / self.raw["zero"].mean(axis=1, keepdims=True)

    def last(self, name: str) -> Scores:
        """Relative error with the longest context."""
        return self.relative(name)[..., -1]

    def late(self, name: str, *, raw: bool = False) -> Scores:
        """Relative or raw error, averaged over the longer half of the contexts."""
        curves = self.raw[name] if raw else self.relative(name)
        return curves[..., curves.shape[-1] // 2 :].mean(axis=-1)

    def best(self, names: Sequence[str]) -> str:
        """The one with the least late error, or "zero" if there are none."""
        return min(names, key=lambda name: self.late(name).mean(), default="zero")


def _squared_error(prediction: Outputs, truth: Outputs) -> Float[Array, "N"]:
    return jnp.mean((prediction - truth) ** 2, axis=-1)


def measure(
    by_seed: Sequence[Mapping[str, Fitted]], task: Task, prompts: int, split: str = "test"
) -> Errors:
    """Scores each seed's learners on that seed's own prompts, from the stream named `split`."""
    own = next(iter(by_seed[0].values()))[0].task
    trivial: dict[str, Fitted] = {kind: (build(Learner, kind, task=own), {}) for kind in TRIVIAL}
    scores = [
        compare({**learners, **trivial}, task, stream(seed, split), prompts, _squared_error)
        for seed, learners in enumerate(by_seed)
    ]
    return Errors({name: np.stack([each[name] for each in scores]) for name in scores[0]})
