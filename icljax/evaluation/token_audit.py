"""Whether a token task is worth training on, from its samples alone."""

import jax
import numpy as np
from jaxtyping import Array, Int

from icljax.core import Task, numbered, stream
from icljax.core.shapes import Key
from icljax.evaluation.audit_checks import Audit, above, shortcut
from icljax.runtime.programs import Program

Ids = Int[np.ndarray, "rows"]


def _table_error(clues: Ids, targets: Ids) -> float:
    """On the later half of the rows, of the commonest target for each clue in the earlier half."""
    half = len(clues) // 2
    pairs, counts = np.unique(np.stack([clues, targets])[:, :half], axis=1, return_counts=True)
    table = dict(pairs[:, np.argsort(counts)].T.tolist())
    return float(np.mean([table.get(clue) for clue in clues[half:].tolist()] != targets[half:]))


def audit_tokens(task: Task, prompts: int, seed: int) -> Audit:
    """If ids or masks are faulty, the shortcuts are left out."""

    def draw(key: Key) -> tuple[Array, ...]:
        prompt = task.sample(key).prompt
        return prompt.x[:, 0], prompt.y[:, 0], prompt.weights > 0

    every = Program(lambda key: jax.lax.map(draw, numbered(key, prompts), batch_size=32), task)
    ids, targets, scored = map(np.asarray, every(stream(seed, "audit")))
    used, counts = np.hstack([ids, targets * scored]), scored.sum(axis=1)
    outside = ((used < 0) | (used >= task.outputs)).any(axis=1)
    miscounted = (counts == 0) | (counts > (task.most_scored or task.points))
    faults = [
        above("out_of_range", outside.mean(), 0, "share of prompts with an id out of range"),
        above("scored_rows", miscounted.mean(), 0, "share that score no row, or over most_scored"),
    ]
    if any(check.flagged for check in faults):
        return Audit(faults)
    present, wanted, places = ids[scored], targets[scored], np.nonzero(scored)[1]
    constant = _table_error(0 * present, wanted)
    errors = {
        "no_context": (_table_error(present, wanted), "a table of the present token"),
        "position": (_table_error(places, wanted), "a table of the position"),
        "copy_last": (np.mean(present != wanted), "copying the present token"),
    }
    return Audit(
        faults
        + [
            shortcut(task, k, error / constant if constant else 0, w)
            for k, (error, w) in errors.items()
        ]
    )
