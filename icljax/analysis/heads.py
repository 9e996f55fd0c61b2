"""Which attention heads show a pattern, and a model without them."""

import functools
import re
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from icljax.analysis.recording import opened, record
from icljax.core import InputError, Prompt, Sample, Task, stream
from icljax.core.limits import checked_count
from icljax.core.shapes import Params
from icljax.learners.neural.inspection import Inspectable, patched, sequence_model

Head = tuple[int, int]  # A block's number, and a head's within it.
Pattern = Callable[[Prompt], Float[Array, "T T"]]


def _by_block(
    learner: Inspectable, sample: Sample, activations: dict[str, Array], pattern: Pattern
) -> dict[int, Array]:
    wanted, scores = pattern(sample.prompt), {}
    for name, weights in activations.items():
        if block := re.fullmatch(r"block(\d+)\.attention", name):
            if wanted.shape != weights.shape[1:]:
                raise InputError(
                    f"the pattern must be {list(weights.shape[1:])}, as the model's tokens "
                    f"are, not {list(wanted.shape)}."
                )
            scores[int(block[1])] = (weights * wanted).sum(axis=(1, 2))
    return scores


def head_scores(
    model: Any, pattern: Pattern, task: Task | None = None, *, prompts: int = 256, seed: int = 0
) -> dict[Head, float]:
    """Each head's attention, weighed by `pattern(prompt)` and summed, as a mean over prompts.

    For the strength of an induction head, the pattern is positive where the query attends to the
    right label, and negative at the wrong ones. Tasks that have one offer `induction_pattern`.
    """
    prompts = checked_count("prompts", prompts, 1)
    by_block = record(model, task, _by_block, stream(seed, "heads"), prompts, pattern)
    return {
        (block, head): float(mean)
        for block, scores in by_block.items()
        for head, mean in enumerate(scores.mean(axis=0))
    }


def _evened(causal: bool, heads: Array, window: int, weights: Float[Array, "heads T T"]) -> Array:
    distances = (places := jnp.arange(weights.shape[1]))[:, None] - places
    seen = (distances >= 0) & (distances < window) if causal else weights != 0
    even = seen * weights.sum(axis=-1, keepdims=True) / seen.sum(axis=-1, keepdims=True).clip(1)
    return jnp.where(heads[:, None, None], even, weights)


_EVENERS = {causal: functools.partial(_evened, causal) for causal in (False, True)}


def ablated(model: Any, heads: Iterable[Head]) -> tuple[Inspectable, Params]:
    """The model with some `(block, head)` attending evenly to all the tokens that they see.

    Such a head can no longer choose, but its output keeps its usual size, which zeros would not.
    """
    learner, params = sequence_model(*opened(model))
    chosen = np.zeros((learner.depth, learner.heads), bool)
    for block, head in heads:
        place = checked_count("a block", block, 0, learner.depth - 1)
        chosen[place, checked_count("a head", head, 0, learner.heads - 1)] = True
    even = _EVENERS[learner.tokenizer.causal and not learner.comes_trained]  # It may read a tree.
    windows = [getattr(mixer, "window", None) or 2**30 for mixer in learner.backbone.layer_mixers]
    patches = {
        f"block{block}.attention": jax.tree_util.Partial(even, mask, windows[block])
        for block, mask in enumerate(chosen)
        if mask.any()
    }
    return patched(learner, params, patches)
