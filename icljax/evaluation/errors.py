"""Squared errors on shared prompts, raw and relative to predicting zero."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from icljax.core import Learner, Task, build
from icljax.core.targets import squared_error
from icljax.evaluation.conditions import Prompts
from icljax.evaluation.evaluator import score, seed_keys
from icljax.evaluation.metrics import relative_to
from icljax.evaluation.predictors import Fitted

Curves = Float[np.ndarray, "seeds prompts N"]
Scores = Float[np.ndarray, "seeds prompts"]

TRIVIAL = ("zero", "mean", "copy_last")
_BATCH = 64


@dataclasses.dataclass(frozen=True)
class Errors:
    """Each learner's squared error against the noiseless target. The `TRIVIAL` ones are there."""

    raw: Mapping[str, Curves]

    def relative(self, name: str) -> Curves:
        """Over the mean error of predicting zero, on the same prompts and at the same n.

        A task or a shift that only shrinks the targets does not look easier by this measure.
        """
        return relative_to(self.raw[name], self.raw["zero"])

    def last(self, name: str) -> Scores:
        """Relative error with the longest context."""
        return self.relative(name)[..., -1]

    def late(self, name: str, *, raw: bool = False) -> Scores:
        """Relative or raw error, averaged over the longer half of the contexts."""
        curves = self.raw[name] if raw else self.relative(name)
        return curves[..., curves.shape[-1] // 2 :].mean(axis=-1)

    def early(self, name: str) -> Scores:
        """Relative error, averaged from one example to a quarter of the longest context."""
        curves = self.relative(name)
        return curves[..., 1 : 1 + max(1, curves.shape[-1] // 4)].mean(axis=-1)

    def rises(self, name: str) -> Float[np.ndarray, "seeds groups"]:
        """How far a plotted curve goes up in all, if it is the mean of a batch of 64 prompts.

        A curve that falls smoothly has none. The squared error is divided by one number
        throughout, as dividing at each n would cancel some of the spikes.
        """
        curves = self.raw[name] / self.raw["zero"].mean()
        seeds, prompts, points = curves.shape
        size = min(_BATCH, prompts // 2)
        means = curves[:, : prompts - prompts % size].reshape(seeds, -1, size, points).mean(axis=2)
        return np.maximum(np.diff(means), 0).sum(axis=-1)

    def half(self, which: int) -> "Errors":
        """The even or the odd prompts: one half to choose a rival on, and one to measure it."""
        return Errors({name: curves[:, which::2] for name, curves in self.raw.items()})

    def best(self, names: Sequence[str]) -> str:
        """Of those that were scored, the one with the least late error; "zero" if none was."""
        scored = [name for name in names if name in self.raw]
        return min(scored, key=lambda name: self.late(name).mean(), default="zero")


def measure(
    by_seed: Sequence[Mapping[str, Fitted]], task: Task, prompts: int, split: str = "test"
) -> Errors:
    """Scores each seed's learners on that seed's own prompts, from the stream named `split`."""
    own = next(iter(by_seed[0].values()))[0].task
    predictors = listed(by_seed) | {kind: build(Learner, kind, task=own) for kind in TRIVIAL}
    condition, keys = Prompts(task=task, count=prompts), seed_keys(len(by_seed), split)
    return Errors(score(predictors, condition, keys, {"": squared_error}).by_predictor())


def listed(by_seed: Sequence[Mapping[str, Fitted]]) -> dict[str, Any]:
    """Each seed's learners, as the lists by name that `score` takes."""
    return {name: [own[name] for own in by_seed] for name in by_seed[0]}
