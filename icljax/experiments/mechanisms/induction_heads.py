"""Finding induction heads among a model's kept steps, and what they are worth."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from icljax.analysis import ablated, activations, head_scores
from icljax.analysis.heads import Head, Pattern
from icljax.core import Task, stream
from icljax.reporting import Line, Matrix
from icljax.reporting.findings import Row
from icljax.reporting.pictures import matrix_rows
from icljax.runs import Trained


class InductionHeads(NamedTuple):
    """The heads of some seeds of one model.

    Attributes:
      task: Where their prompts come from.
      strengths: At each of the kept `steps`, that of the head which ends the strongest.
      heads: For each seed, the heads that end with at least half that strength, strongest first.
    """

    models: Sequence[Trained]
    task: Task
    steps: tuple[int, ...]
    strengths: Float[np.ndarray, "seeds steps"]
    heads: list[list[Head]]

    @classmethod
    def of(
        cls, models: Sequence[Trained], task: Task, pattern: Pattern, prompts: int
    ) -> "InductionHeads":
        """The heads are picked on other prompts than those that measure them."""
        steps, strengths, heads = models[0].spec.train.kept_steps, [], []
        for seed, model in enumerate(models):
            last = head_scores(model, pattern, task, prompts=prompts, seed=2 * seed)
            ranked = sorted(last, key=lambda head: -last[head])
            heads.append([ranked[0], *(h for h in ranked[1:] if last[h] >= last[ranked[0]] / 2)])
            kept = (model.at(step) for step in steps)
            scores = [
                head_scores(m, pattern, task, prompts=prompts, seed=2 * seed + 1) for m in kept
            ]
            strengths.append([own[ranked[0]] for own in scores])
        return cls(models, task, steps, np.array(strengths), heads)

    def without(self) -> list[Any]:
        """Each seed with its induction heads attending evenly."""
        return [ablated(*own) for own in zip(self.models, self.heads, strict=True)]

    @property
    def lines(self) -> list[Line]:
        """One for each of the first seeds, whose heads form at different steps."""
        return [Line(f"seed {i}", f"Seed {i}", i) for i in range(len(self.models))][:6]

    def rows(self, condition: str) -> Iterator[Row]:
        """Each seed's strength by step."""
        for seed, own in enumerate(self.strengths.tolist()):
            for step, mean in zip(self.steps, own, strict=True):
                yield {
                    "learner": f"seed {seed}",
                    "condition": condition,
                    "step": step,
                    "mean": mean,
                }

    def pattern_rows(self, names: Callable[[Any], Sequence[str]]) -> Iterator[Row]:
        """The first seed's strongest head on one prompt, before it formed and at the end.

        `names` gives a distinct name for each of the first tokens of a prompt, which are shown.
        """
        model, (block, head), own = self.models[0], self.heads[0][0], self.strengths[0]
        prompt = jax.jit(self.task.sample)(stream(0, "pattern")).prompt
        before = self.steps[max(int(np.argmax(own > own[-1] / 10)) - 1, 0)]
        read, tokens = jax.jit(activations, static_argnums=0), names(prompt)
        for step in dict.fromkeys((before, self.steps[-1])):
            weights = read(model.learner, model.at(step).params, prompt)[f"block{block}.attention"]
            shown = np.asarray(weights)[head, : len(tokens), : len(tokens)]
            yield from matrix_rows(
                shown, f"Block {block}, head {head}, step {step:,}", tokens, tokens
            )


def pattern_figure(caption: str) -> Matrix:
    """The figure of a table "attention", which `pattern_rows` gives."""
    labels = ("Attention", "Token attended to", "Token attending")
    return Matrix("attention", caption, "attention", False, None, *labels, from_zero=True)
