"""Finding induction heads among a model's kept steps, for the studies that follow them."""

from collections.abc import Callable, Sequence
from typing import Any, TypeGuard

import jax
import numpy as np

from icljax.analysis import activations, head_scores
from icljax.analysis.heads import Head
from icljax.core import Learner, Prompt, stream
from icljax.evaluation import Scores, Series
from icljax.experiments.study import Figures
from icljax.learners import InContext
from icljax.models import Attention
from icljax.reporting import Matrix, Plot, Table
from icljax.reporting.pictures import matrix_rows
from icljax.reporting.rows import seed_lines
from icljax.runs import Trained

_STRONGEST = "strongest head"


def has_heads(model: Learner) -> TypeGuard[InContext]:
    """Whether it is a sequence model in which some layer is attention."""
    mixers = model.mixers[: model.layers] if isinstance(model, InContext) else ()
    return any(isinstance(mixer, Attention) for mixer in mixers)


def follow(
    scores: Scores,
    label: str,
    models: Sequence[Trained],
    task: Any,
    prompts: int,
    names: Callable[[Prompt], Sequence[str]],
) -> list[list[Head]]:
    """Records the course of each seed's strongest head, and the first seed's pattern.

    Args:
      scores: Where they are recorded.
      label: The name of the condition.
      models: One for each seed.
      task: Gives the prompts and the `induction_pattern`.
      prompts: How many pick the heads. As many others measure them.
      names: Gives a distinct name for each of the first tokens of a prompt, which are shown.

    Returns:
      For each seed, the heads that end with at least half the strength of its strongest.
    """
    steps, pattern, curves, heads = models[0].spec.train.kept_steps, task.induction_pattern, [], []
    for seed, model in zip(scores.seeds, models, strict=True):
        last = head_scores(model, pattern, task, prompts=prompts, seed=2 * seed)
        top, *others = sorted(last, key=lambda head: -last[head])
        heads.append([top, *(head for head in others if last[head] >= last[top] / 2)])
        kept = map(model.at, steps)
        curves.append(
            [head_scores(m, pattern, task, prompts=prompts, seed=2 * seed + 1)[top] for m in kept]
        )
    values = np.array(curves)
    scores.series[_STRONGEST, label, "induction_strength"] = Series(values[:, None], steps, "heads")

    model, (block, head), rows = models[0], heads[0][0], []  # type: ignore[var-annotated]
    prompt = jax.jit(task.sample)(stream(0, "pattern")).prompt
    before = steps[max(int(np.argmax(values[0] > values[0, -1] / 10)) - 1, 0)]
    read, tokens = jax.jit(activations, static_argnums=0), names(prompt)
    for step in dict.fromkeys((before, steps[-1])):
        weights = read(model.learner, model.at(step).params, prompt)[f"block{block}.attention"]
        shown = np.asarray(weights)[head, : len(tokens), : len(tokens)]
        rows += matrix_rows(shown, f"Block {block}, head {head}, step {step:,}", tokens, tokens)
    scores.tables["attention"] = Table(rows)
    return heads


def strengths(scores: Scores) -> np.ndarray:
    """`[seeds, kept steps]`: the strength of the head that ends the strongest."""
    return scores.of(_STRONGEST)[:, 0]


def strength_table(scores: Scores) -> Table:
    """The same as rows, for a table "induction"."""
    (((_, label, _), (values, steps, _)),) = scores.select(_STRONGEST).series.items()
    return Table(
        [
            {"learner": f"seed {seed}", "condition": label, "step": step, "mean": mean}
            for seed, curve in zip(scores.seeds, values[:, 0].tolist(), strict=True)
            for step, mean in zip(steps, curve, strict=True)
        ]
    )


def figures(scores: Scores, strength: str) -> Figures:
    """The strength by step, which `strength` explains, and the pattern of attention."""
    axes = ("Induction strength", "induction", "step", "Step", False)
    yield Plot("induction", strength, seed_lines(scores), *axes)
    caption = "The first seed's strongest head, before it forms and after training."
    labels = ("Attention", "Token attended to", "Token attending")
    yield Matrix("attention", caption, "attention", False, None, *labels, from_zero=True)
