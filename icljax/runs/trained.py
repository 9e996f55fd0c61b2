"""A stored model, ready to predict on plain arrays."""

import dataclasses
import functools
import logging
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from icljax.core import InputError, Learner, Prompt
from icljax.core.shapes import Params, Queries
from icljax.learners.sizing import weight_shapes
from icljax.runs.checkpoints import Checkpoint, Checkpoints
from icljax.runs.spec import ModelSpec, read_spec

_QUERIES_AT_ONCE = 32
_LARGEST = 1e15  # Its square, summed over a layer, still fits float32.


@dataclasses.dataclass(frozen=True, eq=False)
class Trained:
    """A learner with its weights.

    Attributes:
      step: How many steps it trained for.
      seconds: How long they took, with compilation.
      checksum: Identifies the checkpoint.
      step_seconds: The time of one step at its fastest, if that was recorded.
    """

    spec: ModelSpec
    params: Params = dataclasses.field(repr=False)
    folder: Path
    step: int
    seconds: float
    checksum: str
    step_seconds: float | None = None

    @property
    def learner(self) -> Learner:
        """The pure functions that `params` belong to."""
        return self.spec.learner

    @property
    def passes(self) -> int:
        """Its training compute, in forward-and-backward passes over a prompt."""
        return self.step * self.spec.train.batch_size * self.spec.objective.cost

    def predict(self, x: ArrayLike, y: ArrayLike, x_query: ArrayLike) -> Float[np.ndarray, "Q ..."]:
        """Predicts at `x_query[q, d]` from the examples `x[n, d]` and `y[n]`.

        Arrays are padded to fixed sizes, so other values of n and q do not compile again.
        """
        task, limit = self.spec.task, self.learner.max_context
        x = _numbers("x", x, ("n", task.dim))
        x_query = _numbers("x_query", x_query, ("q", task.dim))
        n, q = len(x), len(x_query)
        y = task.encode(_numbers("y", y, (n, *task.label_shape)))
        if limit is not None and n > limit:
            raise InputError(
                f"x has {n} examples, but the model's {limit + 1} positions hold at most {limit} "
                "and a query. Pass fewer, or train with a larger task.points."
            )
        rows = limit or max(task.points, 1 << n.bit_length())
        prompt = Prompt(_padded(x, rows), _padded(y, rows), n)
        answers = [
            _predict(self.learner, self.params, prompt, _padded(x_query[i:], _QUERIES_AT_ONCE))
            for i in range(0, max(q, 1), _QUERIES_AT_ONCE)
        ]
        return np.concatenate(answers)[:q]


@functools.partial(jax.jit, static_argnums=0)
def _predict(learner: Learner, params: Params, prompt: Prompt, x_query: Queries) -> jax.Array:
    return learner.task.decode(learner.predict(params, prompt, x_query))


def _padded(array: Any, rows: int) -> Any:
    return np.pad(array[:rows], ((0, max(0, rows - len(array))), (0, 0)))


def _numbers(name: str, values: ArrayLike, shape: tuple[int | str, ...]) -> np.ndarray:
    """`values` as finite float32 of `shape`, in which a name stands for any size."""
    wanted = f"[{', '.join(map(str, shape))}]"
    try:
        array = np.ma.filled(np.ma.asarray(values).astype(float, casting="same_kind"), np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers of shape {wanted} ({error}).") from None
    if array.shape == (0,) and isinstance(shape[0], str):
        array = array.reshape(0, *map(int, shape[1:]))
    sizes = zip(array.shape, shape, strict=False)
    if array.ndim != len(shape) or any(isinstance(b, int) and a != b for a, b in sizes):
        raise InputError(f"{name} must have shape {wanted}, not {list(array.shape)}.")
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds NaN, infinity or masked values. Drop or fill those rows.")
    if np.abs(array).max(initial=0) > _LARGEST:
        raise InputError(f"{name} holds values above {_LARGEST:g}, which would overflow. Scale it.")
    return array.astype(np.float32)


def from_checkpoint(spec: ModelSpec, folder: Path, checkpoint: Checkpoint) -> Trained:
    """The model that a checkpoint holds."""
    params, progress = checkpoint.params(weight_shapes(spec.learner)), checkpoint.progress
    return Trained(
        spec,
        jax.device_put(params),
        folder,
        progress.step,
        progress.seconds,
        checkpoint.checksum,
        progress.step_seconds,
    )


def load(folder: str | os.PathLike[str]) -> Trained:
    """Opens `WORKDIR/models/NAME-HASH/seedK`, or a folder above it that holds just one model.

    It writes nothing and runs no stored code. An unfinished run gives its newest weights.
    """
    folder = _model_folder(Path(os.path.expanduser(folder)))
    spec, checkpoint = read_spec(folder, any_backend=True), Checkpoints(folder).newest()
    if checkpoint is None:
        raise InputError(f"{folder} has no sound checkpoint. Run its training command again.")
    if not checkpoint.progress.finished:
        logging.getLogger("icljax").warning(
            "%s is at step %d of %d.", folder, checkpoint.progress.step, spec.train.steps
        )
    return from_checkpoint(spec, folder, checkpoint)


def _model_folder(folder: Path) -> Path:
    patterns = ("spec.json", "seed*/spec.json", "*/seed*/spec.json", "models/*/seed*/spec.json")
    found = sorted(path.parent for pattern in patterns for path in folder.glob(pattern))
    if not found:
        problem = "has no spec.json" if folder.is_dir() else "is not a folder"
        raise InputError(f"{folder} {problem}. Pass a folder like WORKDIR/models/NAME-HASH/seed0.")
    if len(found) > 1:
        raise InputError(f"{folder} holds {len(found)} models. Pass one, such as {found[0]}.")
    return found[0]
