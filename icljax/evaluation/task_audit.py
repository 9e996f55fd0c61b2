"""Whether a task is worth training on, from its samples alone."""

from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import Array, Float

from icljax.core import InputError, TableTask, Task, numbered, stream
from icljax.core.limits import checked_count
from icljax.core.shapes import Function, Inputs, Key, Outputs
from icljax.core.tokens import has_tokens
from icljax.evaluation.audit_checks import Audit, Check, above, below, shortcut
from icljax.evaluation.token_audit import audit_tokens
from icljax.runtime.programs import Program

Labels = Float[np.ndarray, "prompts N E"]

_OTHER_FUNCTIONS = 128
_MAX_NUMBERS = 2**28


def _probe(task: Task, key: Key, others: Function) -> tuple[Array, ...]:
    """A prompt; the mean of other functions at its last input; and its labels after an edit."""
    (x, y, _), truth, function = task.sample(key)
    guess = jax.vmap(lambda other: task.truth(other, x[-2:])[-1])(others).mean(axis=0)

    def labelled(x: Inputs) -> Outputs:
        return task.observe(key, task.truth(function, x))[:-1]

    edited = x.at[-1].set(task.sample(jax.random.fold_in(key, 1)).prompt.x[-1])
    return x, y, truth, guess, labelled(edited) - labelled(x)


def _signal(y: Labels, truth: Labels) -> Iterator[Check]:
    late = truth[:, truth.shape[1] // 2 :]
    spread, floor = late.std(), max((y - truth).std(), 1e-3)
    meaning = "late targets' deviation, over that of the noise or 0.001"
    yield below("vanishing_signal", spread / floor, 0.5, meaning)
    squares = np.sort((truth - truth.mean()).ravel() ** 2)
    share = squares[-max(1, len(squares) // 100) :].sum() / max(squares.sum(), 1e-300)
    yield above("heavy_tails", share, 0.5, "share of the variance in the largest 1% of targets")


def _shortcuts(task: Task, x: np.ndarray, truth: Labels, guess: np.ndarray) -> Iterator[Check]:
    """Each predicts the last target from noiseless labels, against the best constant."""
    target, seen = truth[:, -1], truth[:, :-1]

    def error(prediction: np.ndarray) -> float:
        if task.categorical:
            return 1 - np.mean(prediction.argmax(axis=1) == target.argmax(axis=1))
        return np.mean((prediction - target) ** 2)

    def fit(inputs: np.ndarray) -> np.ndarray:
        return (inputs[:, -1:] @ np.linalg.pinv(inputs[:, :-1], 1e-6) @ seen)[:, 0]

    constant = max(error(np.broadcast_to(target.mean(axis=0), target.shape)), 1e-300)
    lifted = np.pad(x, ((0, 0), (0, 0), (0, 1)), constant_values=1)
    shortcuts = {
        "no_context": (min(error(guess), constant), "the mean of other functions"),
        "copy_last": (error(seen[:, -1]), "copying the last label"),
        "least_squares": (min(error(fit(x)), error(fit(lifted))), "least squares"),
    }
    for name, (value, words) in shortcuts.items():
        yield shortcut(task, name, value / constant, words)


def _leak(task: Task, y: Labels, truth: Labels, moved: Labels) -> Check:
    """The query moves earlier labels, or every prompt has one mean or one deviation."""
    scale = np.abs(y).mean(axis=(1, 2)) + 1e-300
    leaking = np.mean(np.abs(moved).max(axis=(1, 2)) > 1e-3 * scale)
    for labels in () if task.categorical else (y, truth):
        size = np.abs(labels).mean() + 1e-300
        statistics = labels.mean(axis=1), labels.std(axis=1), (labels**2).mean(axis=1) ** 0.5
        varied = labels.std(axis=1).mean() > 1e-3 * size and np.abs(labels).std() > 1e-3 * size
        if varied and min(values.std(axis=0).min() for values in statistics) < 1e-4 * size:
            leaking = 1.0
    return above("label_leak", leaking, 0.01, "share of prompts whose labels depend on the query")


def audit(task: Task, prompts: int = 1024, seed: int = 0) -> Audit:
    """Checks a task's samples for faults that would make a trained model's score meaningless.

    If any are not finite, the other checks are left out.
    """
    if isinstance(task, TableTask):
        raise InputError(
            "the audit needs labels that are a function of the inputs, and a table's are not. "
            "Score it with icljax.evaluate."
        )
    row = 8 if has_tokens(task) else task.dim + task.outputs
    prompts = checked_count(
        "prompts, at this size,", prompts, 32, _MAX_NUMBERS // (task.points * row)
    )
    if has_tokens(task):
        return audit_tokens(task, prompts, seed)

    def probes(key: Key, other_key: Key) -> tuple[Array, ...]:
        others = jax.vmap(task.sample)(numbered(other_key, _OTHER_FUNCTIONS)).function
        return jax.lax.map(lambda k: _probe(task, k, others), numbered(key, prompts), batch_size=32)

    arrays = Program(probes, task)(stream(seed, "audit"), stream(seed, "audit functions"))
    x, y, truth, guess, moved = (np.asarray(array, float) for array in arrays)
    broken = 1 - np.isfinite(np.concatenate([x, y, truth], axis=2)).all(axis=(1, 2)).mean()
    finite = above("non_finite", broken, 0, "share of prompts with NaN or infinity")
    if finite.flagged:
        return Audit([finite])
    signal = [] if task.categorical else list(_signal(y, truth))
    guess, moved = np.nan_to_num(guess), np.nan_to_num(moved)
    return Audit(
        [finite, *signal, *_shortcuts(task, x, truth, guess), _leak(task, y, truth, moved)]
    )
