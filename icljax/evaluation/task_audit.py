"""Whether a task is worth training on, from its samples alone."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Int

from icljax.core import InputError, Prompt, TableTask, Task, numbered, stream
from icljax.core.checks import Check, at_least, at_most
from icljax.core.limits import checked_count
from icljax.core.shapes import Function, Inputs, Key, Outputs
from icljax.core.targets import Labels
from icljax.runtime.programs import Program

_SOLVED = 0.02  # A shortcut with less than this share of a constant's error solves the task.
_OTHER_FUNCTIONS = 128
_MAX_NUMBERS = 2**28


class Audit(NamedTuple):
    """The checks of one task."""

    checks: list[Check]

    @property
    def flags(self) -> list[str]:
        """The names of the checks that found a fault."""
        return [check.name for check in self.checks if check.flagged]

    @property
    def passed(self) -> bool:
        """Whether no check found a fault."""
        return not self.flags

    def __repr__(self) -> str:
        return "\n".join(
            f"{'FLAG' if c.flagged else 'ok':<4}  {c.name:<18}{c.value:<10.3g}{c.meaning}"
            for c in self.checks
        )


def audit(task: Task, prompts: int = 1024, seed: int = 0) -> Audit:
    """Checks a task's samples for faults that would make a trained model's score meaningless.

    If a sample is not finite, or has a faulty id or mask, the later checks are left out.
    """
    if isinstance(task, TableTask):
        raise InputError(
            "the audit needs labels that are a function of the inputs, and a table's are not. "
            "Score it with icljax.evaluate."
        )
    checks, per_row = _function_checks, task.dim + task.target.outputs
    if task.target.vocabulary:
        checks, per_row = _sequence_checks, 8
    limit = _MAX_NUMBERS // (task.points * per_row)
    return Audit([*checks(task, checked_count("prompts, at this size,", prompts, 32, limit), seed)])


def _shortcut(task: Task, name: str, relative_error: float, words: str) -> Check:
    """Flagged if it solves the task, unless the task says that it is meant to."""
    check = at_least(name, relative_error, _SOLVED, f"relative error of {words}")
    if name in task.solved_by:
        return check._replace(flagged=False, meaning=f"{words} is meant to solve this task")
    return check


def _function_checks(task: Task, prompts: int, seed: int) -> Iterator[Check]:
    """The checks of a task in which each label is a function of its row's input."""

    def probes(key: Key, other_key: Key) -> tuple[Array, ...]:
        others = jax.vmap(task.sample)(numbered(other_key, _OTHER_FUNCTIONS)).function
        return jax.lax.map(lambda k: _probe(task, k, others), numbered(key, prompts), batch_size=32)

    arrays = Program(probes, task)(stream(seed, "audit"), stream(seed, "audit functions"))
    x, y, truth, guess, moved = (np.asarray(array, float) for array in arrays)
    broken = 1 - np.isfinite(np.concatenate([x, y, truth], axis=2)).all(axis=(1, 2)).mean()
    yield at_most("non_finite", broken, 0, "share of prompts with NaN or infinity")
    if not broken:
        yield from task.target.audit(Prompt(x, y, task.points), truth)  # type: ignore[arg-type]
        yield from _shortcuts(task, x, truth, np.nan_to_num(guess))
        yield _leak(task, y, truth, np.nan_to_num(moved))


def _probe(task: Task, key: Key, others: Function) -> tuple[Array, ...]:
    """A prompt; the mean of other functions at its last input; and its labels after an edit."""
    (x, y, _), truth, function = task.sample(key)
    guess = jax.vmap(lambda other: task.truth(other, x[-2:])[-1])(others).mean(axis=0)

    def labelled(x: Inputs) -> Outputs:
        return task.observe(key, task.truth(function, x))[:-1]

    edited = x.at[-1].set(task.sample(jax.random.fold_in(key, 1)).prompt.x[-1])
    return x, y, truth, guess, labelled(edited) - labelled(x)


def _shortcuts(task: Task, x: np.ndarray, truth: Labels, guess: np.ndarray) -> Iterator[Check]:
    """Each predicts the last target from noiseless labels, against the best constant."""
    last, seen = truth[:, -1], truth[:, :-1]

    def error(prediction: np.ndarray) -> float:
        return task.target.guess_error(prediction, last)

    def fit(inputs: np.ndarray) -> np.ndarray:
        return (inputs[:, -1:] @ np.linalg.pinv(inputs[:, :-1], 1e-6) @ seen)[:, 0]

    constant = max(error(np.broadcast_to(last.mean(axis=0), last.shape)), 1e-300)
    lifted = np.pad(x, ((0, 0), (0, 0), (0, 1)), constant_values=1)
    shortcuts = {
        "no_context": (min(error(guess), constant), "the mean of other functions"),
        "copy_last": (error(seen[:, -1]), "copying the last label"),
        "least_squares": (min(error(fit(x)), error(fit(lifted))), "least squares"),
    }
    for name, (value, words) in shortcuts.items():
        yield _shortcut(task, name, value / constant, words)


def _leak(task: Task, y: Labels, truth: Labels, moved: Labels) -> Check:
    """The query moves earlier labels, or every prompt has one mean or one deviation."""
    scale = np.abs(y).mean(axis=(1, 2)) + 1e-300
    leaking = np.mean(np.abs(moved).max(axis=(1, 2)) > 1e-3 * scale)
    for labels in () if task.target.categorical else (y, truth):
        size = np.abs(labels).mean() + 1e-300
        statistics = labels.mean(axis=1), labels.std(axis=1), (labels**2).mean(axis=1) ** 0.5
        varied = labels.std(axis=1).mean() > 1e-3 * size and np.abs(labels).std() > 1e-3 * size
        if varied and min(values.std(axis=0).min() for values in statistics) < 1e-4 * size:
            leaking = 1.0
    return at_most("label_leak", leaking, 0.01, "share of prompts whose labels depend on the query")


def _sequence_checks(task: Task, prompts: int, seed: int) -> Iterator[Check]:
    """The checks of a token task, whose shortcuts are lookup tables."""

    def draw(key: Key) -> tuple[Prompt, Outputs, Array]:
        prompt, truth, _ = task.sample(key)
        return prompt, truth, prompt.weights > 0

    every = Program(lambda key: jax.lax.map(draw, numbered(key, prompts), batch_size=32), task)
    batch, truth, scored = jax.device_get(every(stream(seed, "audit")))
    counts = scored.sum(axis=1)
    miscounted = ((counts == 0) | (counts > (task.most_scored or task.points))).mean()
    faults = [
        *task.target.audit(batch, truth),
        at_most("scored_rows", miscounted, 0, "share that score no row, or over most_scored"),
    ]
    yield from faults
    if any(check.flagged for check in faults):
        return
    present, wanted, places = batch.x[scored, 0], batch.y[scored, 0], np.nonzero(scored)[1]
    constant = _table_error(0 * present, wanted)
    shortcuts = {
        "no_context": (_table_error(present, wanted), "a table of the present token"),
        "position": (_table_error(places, wanted), "a table of the position"),
        "copy_last": (np.mean(present != wanted), "copying the present token"),
    }
    for name, (error, words) in shortcuts.items():
        yield _shortcut(task, name, error / constant if constant else 0, words)


def _table_error(clues: Int[np.ndarray, "rows"], targets: Int[np.ndarray, "rows"]) -> float:
    """Maps each clue to its commonest target in half of the rows, and tests that on the rest."""
    half = len(clues) // 2
    pairs, counts = np.unique(np.stack([clues, targets])[:, :half], axis=1, return_counts=True)
    table = dict(pairs[:, np.argsort(counts)].T.tolist())
    return float(np.mean([table.get(clue) for clue in clues[half:].tolist()] != targets[half:]))
