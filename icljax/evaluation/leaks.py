"""Checks that a score measures learning, and not something that the learner was shown."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from icljax.core import FieldError, InputError, Learner, Task, kind_of, numbered, stream
from icljax.core.nodes import contents
from icljax.evaluation.conditions import Batch
from icljax.runtime.programs import Program

# As shares of the answers' size. A convolution by FFT lets rounding errors reach earlier rows.
_TOLERANCES = {"float32": 1e-3, "bfloat16": 5e-2}
_DOMAINS_AT_ONCE, _DOMAIN_BATCHES = 128, 32
# More repeats among those draws show that there are fewer than about 200,000 domains. A few come
# about by chance even in one continuous number, which float32 rounds.
_MAX_REPEATS = 40


def require_causal(
    learner: Learner, answers_to: Callable[[Batch], np.ndarray], batch: Batch
) -> None:
    """Raises `InputError` if an answer depends on its own label, or on a later row.

    Each prompt is cut after another number of examples, and gets the rest of the next prompt.
    """
    prompts, sizes, *_ = batch.questions
    groups, count, rows, _ = prompts.x.shape
    each = np.reshape(sizes, (groups * count, -1))
    # A step that has no factor in common with most lengths spreads a few prompts over all of them.
    scored = [row[row >= 0] for row in each]
    cuts = np.array([row[7 * i % len(row)] if len(row) else 0 for i, row in enumerate(scored)])
    after = np.arange(rows)[:, None] - cuts.reshape(groups, count, 1, 1)

    def spliced(array: Any, first: int) -> np.ndarray:
        others = np.roll(array.reshape(-1, *array.shape[2:]), 1, axis=0).reshape(array.shape)
        return np.where(after >= first, others, array)

    altered = prompts._replace(x=spliced(prompts.x, 1), y=spliced(prompts.y, 0))
    before, now = (
        np.asarray(answers_to(asked), float).reshape(*each.shape, -1)[
            (each >= 0) & (each <= cuts[:, None])
        ]
        for asked in (batch, batch._replace(questions=batch.questions._replace(prompt=altered)))
    )
    finite = np.isfinite(before) & np.isfinite(now)
    tolerance = max(_TOLERANCES.get(getattr(part, "dtype", ""), 1e-3) for part in contents(learner))
    if np.any(abs(now[finite] - before[finite]) > tolerance * abs(before[finite]).max(initial=0)):
        raise InputError(
            f"the answers of {kind_of(type(learner))!r} depend on their own labels or on later "
            "rows, so its scores would mean nothing. A mixer may look only at earlier tokens, and "
            "a learner only at the first prompt.n examples."
        )


def require_unseen_domains(task: Task) -> None:
    """Raises `FieldError` if the task has so few domains that training meets those of the test."""

    def draw(first: jax.Array) -> list[jax.Array]:
        keys = numbered(stream(0, "check"), _DOMAINS_AT_ONCE, first)
        return [
            jax.random.key_data(part)
            if jax.dtypes.issubdtype(part.dtype, jax.dtypes.prng_key)
            else part
            for part in jax.tree.leaves(jax.vmap(task.sample_domain)(keys))
        ]

    program, distinct = Program(draw, task), set()
    for batch in range(_DOMAIN_BATCHES):
        parts = jax.device_get(program(batch * _DOMAINS_AT_ONCE))
        distinct |= {hash(b"".join(p[i].tobytes() for p in parts)) for i in range(_DOMAINS_AT_ONCE)}
    if len(distinct) < (draws := _DOMAINS_AT_ONCE * _DOMAIN_BATCHES) - _MAX_REPEATS:
        raise FieldError(
            "task",
            f"{draws:,} draws of its sample_domain give only {len(distinct):,} different domains, "
            "so the test domains would also be trained on. Draw each domain afresh.",
        )
