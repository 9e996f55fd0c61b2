"""Rolling a user's series forward with a model of dynamics."""

from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from icljax.core import InputError, Task, numbered, stream
from icljax.core.arrays import numbers
from icljax.core.limits import checked_count
from icljax.runtime.edits import cached_until_edited
from icljax.runtime.programs import Program
from icljax.tasks import Dynamics
from icljax.tasks.wrappers import nested

_TRAJECTORIES = 256
_FAR = 8  # Times the largest state of training. Shifts that are studied on purpose stay below it.


@cached_until_edited
def _states(task: Task) -> Float[np.ndarray, "trajectories N D"]:
    draw = Program(lambda key: jax.vmap(task.sample)(numbered(key, _TRAJECTORIES)).prompt.x, task)
    return np.asarray(draw(stream(0, "check")), float)


def require_trained_scale(task: Task, x: ArrayLike) -> None:
    """Raises `InputError` if a model of dynamics is given states far outside those of its task."""
    size = np.abs(x).max(initial=0) if isinstance(nested(task)[-1], Dynamics) else 0
    if size > _FAR and size > _FAR * (usual := np.abs(_states(task)).max()):
        raise InputError(
            f"x reaches {size:.3g}, and the model trained on states within ±{usual:.2g}. "
            "Scale it, or use roll_forward, which does."
        )


def roll_forward(
    predict: Callable[..., np.ndarray], task: Task, series: ArrayLike, steps: int
) -> np.ndarray:
    """See `Trained.roll_forward`."""
    if not isinstance(nested(task)[-1], Dynamics):
        raise InputError("only a model of dynamics rolls a series forward. Train on 'lorenz', say.")
    single, steps = np.ndim(series) == 1, checked_count("steps", steps, 1, 100_000)
    rows = numbers("series", series, ("T",) if single else ("T", "columns"), dtype=float)
    rows = rows[:, None] if single else rows
    if not 0 < (columns := rows.shape[1]) <= task.dim:
        raise InputError(f"series has {columns} columns, and the model reads 1 to {task.dim}.")
    if len(rows) < (lags := -(-task.dim // columns)) + 2:
        raise InputError(f"series has {len(rows)} steps. Pass at least {lags + 2}.")
    # A state is the newest values, then those before them, up to the model's dimension.
    past = np.hstack([rows[lags - 1 - lag : len(rows) - lag] for lag in range(lags)])
    past, trained = past[-task.points :, : task.dim], _states(task)
    mean, deviation = past.mean(axis=0), past.std(axis=0) / trained.std(axis=1).mean(axis=0)
    usual = trained.mean(axis=(0, 1))

    def standard(states: np.ndarray) -> np.ndarray:
        return (states - mean) / np.where(deviation > 0, deviation, 1) + usual

    x, state, ahead = standard(past), past[-1], []
    for _ in range(steps):
        # The model predicts one direction of the next state, so each column is its own prompt.
        new = [predict(x[:-1], x[1:, i], standard(state)[None])[0] for i in range(columns)]
        ahead.append((new - usual[:columns]) * deviation[:columns] + mean[:columns])
        state = np.concatenate([ahead[-1], state])[: task.dim]
    return np.array(ahead)[:, 0] if single else np.array(ahead)
