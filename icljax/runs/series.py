"""Rolling a user's series forward with a model of dynamics."""

import logging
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
_POOR = 0.5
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
    # Each column's range becomes that of a typical trajectory. On a short series, that is steadier
    # than matching deviations.
    low, high = np.median([trained.min(axis=1), trained.max(axis=1)], axis=1)
    stretch = np.ptp(past, axis=0) / (high - low)
    offset = past.min(axis=0) - low * stretch

    def standard(states: np.ndarray) -> np.ndarray:
        return (states - offset) / np.where(stretch > 0, stretch, 1)

    def step(x: np.ndarray, state: np.ndarray) -> np.ndarray:
        """The model predicts one direction of the next state, so each column is its own prompt."""
        new = [predict(x[:-1], x[1:, i], standard(state)[None])[0] for i in range(columns)]
        return new * stretch[:columns] + offset[:columns]

    x, state, ahead = standard(past), past[-1], []
    tried = range(len(past) * 3 // 4, len(past))
    misses = np.array([step(x[:t], past[t - 1]) - past[t, :columns] for t in tried])
    if (error := np.mean(misses**2 / (past.var(axis=0)[:columns] + 1e-300))) > _POOR:
        logging.getLogger("icljax").warning(
            "On the series' own last steps, the model's relative error is %.2g, where its mean "
            "would have 1. Train on systems that resemble the series.", error
        )  # fmt: skip
    for _ in range(steps):
        ahead.append(step(x, state))
        state = np.concatenate([ahead[-1], state])[: task.dim]
    return np.array(ahead)[:, 0] if single else np.array(ahead)
