"""A stored model, ready to predict on plain arrays."""

import dataclasses
import functools
import hashlib
import logging
import os
import shutil
import textwrap
import uuid
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Float
from numpy.typing import ArrayLike

from icljax.core import InputError, Learner, Node, Prompt, StorageError, stream
from icljax.core.limits import Positive, StepsOrZero, checked_count
from icljax.core.shapes import Params, Queries
from icljax.evaluation import Watch
from icljax.learners import InContext
from icljax.learners.neural.inspection import patched
from icljax.learners.sizing import weight_shapes
from icljax.models.taps import Patch
from icljax.runs.checkpoints import Checkpoint, Checkpoints
from icljax.runs.files import DISK_FIX, local_folder
from icljax.runs.garg import checkpoint_of, read_run
from icljax.runs.history import kept_checkpoints, log_name, watched_rows
from icljax.runs.spec import ModelSpec, read_spec, write_spec
from icljax.runs.user_code import CodeRecord
from icljax.runtime.numerics import full_precision
from icljax.training import DivergenceError, adapt
from icljax.training.loop import Progress, Snapshot
from icljax.training.optimizers import clipped
from icljax.training.trainer import State

_QUERIES_AT_ONCE = 32
_CHEAP_QUERIES_AT_ONCE = 1024
_LARGEST = 1e15  # Its square, summed over a layer, still fits float32.


@dataclasses.dataclass(frozen=True, eq=False)
class Trained:
    """A learner with its weights.

    Attributes:
      step: How many steps it trained for.
      seconds: How long they took, with compilation.
      checksum: Identifies the checkpoint.
      step_seconds: The time of one step at its fastest, if that was recorded.
      watches: What it was scored on while it trained. A loaded model has whatever its folder has.
    """

    spec: ModelSpec
    params: Params = dataclasses.field(repr=False)
    folder: Path
    step: int
    seconds: float
    checksum: str
    step_seconds: float | None = None
    watches: tuple[Watch, ...] = dataclasses.field(default=(), repr=False)

    @property
    def learner(self) -> Learner:
        """The pure functions that `params` belong to."""
        return self.spec.learner

    @property
    def passes(self) -> int:
        """Its training compute, in forward-and-backward passes over a prompt."""
        return self.step * self.spec.train.batch_size * self.spec.objective.cost

    @property
    def kept_steps(self) -> list[int]:
        """The steps that `keep` has stored."""
        return kept_checkpoints(self.folder).steps()

    def at(self, step: int) -> "Trained":
        """The same model after `step` steps: one that was kept, or one of the last checkpoints."""
        step = checked_count("step", step, 0)
        stores = kept_checkpoints(self.folder), Checkpoints(self.folder)
        for store in (store for store in stores if step in store.steps()):
            found = store.at(step)
            params = jax.device_put(found.last_params(weight_shapes(self.learner)))
            facts = {"step": step, "seconds": found.progress.seconds, "checksum": found.checksum}
            return dataclasses.replace(self, params=params, **facts)  # type: ignore[arg-type]
        known = ", ".join(map(str, sorted({n for store in stores for n in store.steps()})))
        raise InputError(
            f"{self.folder} has no step {step}, only {textwrap.shorten(known, 200) or 'its last'}. "
            f"Train it again with keep=[{step}]."
        )

    @property
    def history(self) -> Any:
        """Its watches' scores, as a pandas data frame of watch, metric, step and score."""
        import pandas

        rows = watched_rows(self.folder, [log_name(watch) for watch in self.watches])
        return pandas.DataFrame(rows, columns=["watch", "metric", "step", "score"])

    def predict(self, x: ArrayLike, y: ArrayLike, x_query: ArrayLike) -> Float[np.ndarray, "Q ..."]:
        """Predicts at `x_query[q, d]` from the examples `x[n, d]` and `y[n]`.

        Arrays are padded to fixed sizes, so other values of n and q do not compile again.
        """
        x_query = _numbers("x_query", x_query, ("q", self.spec.task.dim))
        prompt, q = self._prompt(x, y, "x", "y", spare=1), len(x_query)
        size = _CHEAP_QUERIES_AT_ONCE if self.learner.shares_context else _QUERIES_AT_ONCE
        answers = [
            _predict(self.learner, self.params, prompt, _padded(x_query[i:], size))
            for i in range(0, max(q, 1), size)
        ]
        return np.concatenate(answers)[:q]

    def activations(
        self,
        x: ArrayLike,
        y: ArrayLike,
        x_query: ArrayLike | None = None,
        *,
        patches: Mapping[str, Patch] | None = None,
    ) -> dict[str, np.ndarray]:
        """The values inside the model by name, as it reads the examples `x[n, d]` and `y[n]`.

        Among them are `block0.residual`, `[tokens, width]`, and `block0.attention`, `[heads,
        tokens, tokens]`. `output` holds the model's answer at each row.

        Args:
          x: The examples' inputs.
          y: Their labels.
          x_query: Unlabelled rows that follow them. A causal model takes just one.
          patches: Values to replace, by name. See `patched`.
        """
        model, params = self.patched(patches or {})
        prompt = self._prompt(x, y, "x", "y", spare=int(x_query is not None)).cut(len(x))  # type: ignore[arg-type]
        if x_query is not None:
            x_query = _numbers(
                "x_query", x_query, ("q" if model.order_invariant else 1, model.task.dim)
            )
            labels = _padded(prompt.y, prompt.n + len(x_query))
            prompt = Prompt(np.vstack([prompt.x[: prompt.n], x_query]), labels, prompt.n)
        if not len(prompt.x):
            raise InputError("x has no rows. Pass an example, or an x_query.")
        found = _activations(model, params, prompt)
        return {name: np.asarray(value) for name, value in found.items()}

    def patched(self, patches: Mapping[str, Patch]) -> tuple[InContext, Params]:
        """The model with some of its `activations` replaced, as a pair that `evaluate` takes.

        A patch is an array of the value's shape, such as that of another prompt; one number; or a
        function of the model's own value, such as `lambda heads: heads.at[:, 0].set(0)`.
        """
        return patched(self.learner, self.params, patches)

    def adapt(
        self,
        x: Sequence[ArrayLike],
        y: Sequence[ArrayLike],
        *,
        steps: int = 20,
        learning_rate: float = 1e-3,
        optimizer: Literal["adam", "sgd"] = "adam",
    ) -> "Trained":
        """A copy that is fine-tuned on a few tasks of yours. `save` stores it.

        Task t is `x[t]` of shape `[n, d]` and `y[t]` of shape `[n]`, and n may differ by task.
        Each step takes all of them, with the gradient's norm clipped to 1.
        """
        recipe = _Recipe(steps=steps, learning_rate=learning_rate, optimizer=optimizer)
        if not (isinstance(x, Iterable) and isinstance(y, Iterable)):
            raise InputError("x and y must each be a list of arrays, with one array a task.")
        x, y = list(x), list(y)
        if len(x) != len(y) or not x:
            raise InputError(
                f"x has {len(x)} tasks and y has {len(y)}. Pass one array a task in each."
            )
        tasks = [self._prompt(x[t], y[t], f"x[{t}]", f"y[{t}]", spare=0) for t in range(len(x))]
        rows = max(len(task.x) for task in tasks)
        padded = [Prompt(_padded(a, rows), _padded(b, rows), n) for a, b, n in tasks]
        prompts = jax.tree.map(lambda *arrays: np.stack(arrays), *padded)
        params = _adapt(
            self.learner, recipe.optimizer, self.params, prompts, recipe.steps, recipe.learning_rate
        )
        weights = np.asarray(ravel_pytree(params)[0])
        if not np.isfinite(weights).all():
            raise DivergenceError("adapting gave weights that are not finite. Lower learning_rate.")
        return dataclasses.replace(
            self, params=params, checksum=hashlib.sha256(weights.data).hexdigest()
        )

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Writes the model as it is now, fine-tuned or not, to a new folder that `load` opens."""
        folder = local_folder(path, "the path").absolute()
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(f"{folder} exists already. Pass a new folder, or move that one away.")
        draft = folder.with_name(f".{folder.name}.{uuid.uuid4().hex}")
        progress = Progress(self.step, True, self.seconds, step_seconds=self.step_seconds)
        try:
            draft.mkdir(parents=True)
            # With no seed, the store can never take it for the model that the spec trains.
            write_spec(draft, self.spec, seed=None)
            if record := _code_record(self.folder):
                record.write(draft)
            Checkpoints(draft).write(Snapshot(State(self.params, ()), progress))
            return draft.replace(folder)
        except OSError as error:
            raise StorageError(f"cannot write {folder} ({error.strerror}). {DISK_FIX}") from None
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def _prompt(self, x: ArrayLike, y: ArrayLike, x_name: str, y_name: str, spare: int) -> Prompt:
        """Checked examples, padded. `spare` positions stay free for a query."""
        task, limit = self.spec.task, self.learner.max_context
        x = _numbers(x_name, x, ("n", task.dim))
        n = len(x)
        y = task.encode(_numbers(y_name, y, (n, *task.label_shape)))
        if limit is not None and n + spare > limit + 1:
            raise InputError(
                f"{x_name} has {n} examples, but the model's {limit + 1} positions hold at most "
                f"{limit} and a query. Pass fewer, or train with a larger task.points."
            )
        rows = max(task.points, 1 << n.bit_length()) if limit is None else limit + 1 - spare
        return Prompt(_padded(x, rows), _padded(y, rows), n)


class _Recipe(Node):
    steps: StepsOrZero
    learning_rate: Positive
    optimizer: Literal["adam", "sgd"]


@functools.partial(jax.jit, static_argnums=(0, 1))
@full_precision
def _adapt(
    learner: Learner, name: str, params: Params, prompts: Prompt, steps: int, rate: float
) -> Params:
    optimizer = clipped((optax.adam if name == "adam" else optax.sgd)(rate), 1.0)
    steps = jax.numpy.asarray(steps, "int32")  # type: ignore[assignment]
    return adapt(
        learner, params, prompts, stream(0, "adapt"), optimizer=optimizer, steps=steps
    ).params


@functools.partial(jax.jit, static_argnums=0)
@full_precision
def _predict(learner: Learner, params: Params, prompt: Prompt, x_query: Queries) -> jax.Array:
    return learner.task.decode(learner.predict(params, prompt, x_query))


@functools.partial(jax.jit, static_argnums=0)
@full_precision
def _activations(model: InContext, params: Params, prompt: Prompt) -> Mapping[str, jax.Array]:
    return OrderedDict(model.activations(params, prompt))  # `jit` would sort a plain dict.


def _padded(array: Any, rows: int) -> Any:
    return np.pad(array[:rows], ((0, max(0, rows - len(array))), (0, 0)))


def _numbers(name: str, values: ArrayLike, shape: tuple[int | str, ...]) -> np.ndarray:
    """`values` as finite float32 of `shape`, in which a name stands for any size."""
    wanted = f"[{', '.join(map(str, shape))}]"
    try:
        masked = np.ma.asarray(values).astype(float, casting="same_kind")
        array = np.asarray(np.ma.filled(masked, np.nan))  # Not a subclass, such as np.matrix.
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


def from_checkpoint(
    spec: ModelSpec, folder: Path, checkpoint: Checkpoint, watches: tuple[Watch, ...] = ()
) -> Trained:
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
        watches,
    )


def load(folder: str | os.PathLike[str], step: int | None = None) -> Trained:
    """Opens `WORKDIR/models/NAME-HASH/seedK`, or a folder above it that holds just one model.

    It also opens a run folder of Garg et al.'s code, or one `.pt` file in it. It writes nothing and
    runs no stored code. An unfinished run gives its newest weights.

    Args:
      folder: Where the model is.
      step: One that `keep` named in training. By default, the last.
    """
    folder = local_folder(folder, "the folder")
    if not (folder / "spec.json").exists() and (weights := checkpoint_of(folder)):
        spec, params, found, checksum = read_run(weights, step)
        return Trained(spec, jax.device_put(params), weights.parent, found, 0.0, checksum)
    folder = _model_folder(folder)
    spec, checkpoint = read_spec(folder), Checkpoints(folder).newest()
    if step is not None:
        checkpoint = checkpoint or kept_checkpoints(folder).newest()
    if checkpoint is None:
        raise InputError(f"{folder} has no sound checkpoint. Run its training command again.")
    if step is None and not checkpoint.progress.finished:
        logging.getLogger("icljax").warning(
            "%s is at step %d of %d.", folder, checkpoint.progress.step, spec.train.steps
        )
    model = from_checkpoint(spec, folder, checkpoint)
    if not spec.built_in and not spec.has_code_of(_code_record(folder)):
        logging.getLogger("icljax").warning(
            "%s has no record of today's code of its classes. If you have edited them, it may "
            "predict differently.",
            folder,
        )
    return model if step is None else model.at(step)


def _code_record(folder: Path) -> CodeRecord | None:
    """A saved model has its own record, and the seeds in a store share one."""
    return CodeRecord.read(folder) or CodeRecord.read(folder.resolve().parent)


def _model_folder(folder: Path) -> Path:
    patterns = ("spec.json", "seed*/spec.json", "*/seed*/spec.json", "models/*/seed*/spec.json")
    found = sorted(path.parent for pattern in patterns for path in folder.glob(pattern))
    if not found:
        problem = "has no spec.json" if folder.is_dir() else "is not a folder"
        raise InputError(f"{folder} {problem}. Pass a folder like WORKDIR/models/NAME-HASH/seed0.")
    if len(found) > 1:
        raise InputError(f"{folder} holds {len(found)} models. Pass one, such as {found[0]}.")
    return found[0]
