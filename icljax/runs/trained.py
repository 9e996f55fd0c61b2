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
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from icljax.core import Density, InputError, Learner, Node, Prompt, StorageError, stream
from icljax.core.keys import checked_seed
from icljax.core.learner import RowLosses
from icljax.core.limits import NonNegative, Positive, Size, StepsOrZero, checked_count
from icljax.core.shapes import Params, Queries
from icljax.evaluation import Watch
from icljax.learners import InContext
from icljax.learners.neural.generation import generate
from icljax.learners.neural.inspection import patched, sequence_model
from icljax.learners.sizing import weight_shapes
from icljax.models.taps import Patch
from icljax.runs.checkpoints import Checkpoint, Checkpoints
from icljax.runs.files import DISK_FIX, local_folder
from icljax.runs.garg import checkpoint_of, read_run
from icljax.runs.history import kept_checkpoints, log_name, watched_rows
from icljax.runs.plain_inputs import examples, numbers, padded, questions, resized, token_ids
from icljax.runs.spec import ModelSpec, read_spec, write_spec
from icljax.runs.user_code import CodeRecord
from icljax.runtime.edits import current_code
from icljax.runtime.numerics import full_precision
from icljax.training import DivergenceError, adapt
from icljax.training.loop import Progress, Snapshot
from icljax.training.optimizers import clipped
from icljax.training.trainer import State


@dataclasses.dataclass(frozen=True, eq=False)
class Trained:
    """A learner with its weights.

    Attributes:
      step: How many steps it trained for.
      seconds: How long they took, with compilation.
      checksum: Identifies the checkpoint.
      step_seconds: The time of one step at its fastest, if that was recorded.
      logs: Those of the watches that it was trained with. A loaded model shows all in its folder.
    """

    spec: ModelSpec
    params: Params = dataclasses.field(repr=False)
    folder: Path
    step: int
    seconds: float
    checksum: str
    step_seconds: float | None = None
    logs: tuple[str, ...] = dataclasses.field(default=(), repr=False)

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

        rows = watched_rows(self.folder, self.logs)
        return pandas.DataFrame(rows, columns=["watch", "metric", "step", "score"])

    def predict(
        self, x: ArrayLike, y: ArrayLike | None = None, x_query: ArrayLike | None = None
    ) -> Float[np.ndarray, "Q ..."]:
        """Predicts at `x_query[q, d]` from the examples `x[n, d]` and `y[n]`.

        Arrays are padded to fixed sizes, so other values of n and q do not compile again. A
        `tabular` model takes any number of columns, with NaN for a missing cell.

        A model of tokens takes just a list of ids, and gives the probability of each token at its
        end, `[vocabulary]`.
        """
        if self.spec.task.target.vocabulary:
            _refuse_labels(y, x_query)
            prompt = examples(self.learner, x, None, "x", "y", spare=0)
            context, query = prompt._replace(n=prompt.n - 1), prompt.x[prompt.n - 1][None]
            with current_code(self.learner, quick=True):
                return np.asarray(_predict(self.learner, self.params, context, query)[0])
        return self._answers(_predict, x, y, x_query)

    def predict_distribution(self, x: ArrayLike, y: ArrayLike, x_query: ArrayLike) -> Density:
        """The distribution of each query's label, with `mean`, `quantile` and `log_density`."""
        return self._answers(_distribution, x, y, x_query)

    def _answers(self, answer: Callable[..., Any], *arrays: Any) -> Any:
        prompt, batches, count = questions(self.learner, *arrays)
        with current_code(self.learner, quick=True):
            answers = [
                jax.device_get(answer(self.learner, self.params, prompt, q)) for q in batches
            ]
        return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *answers)

    def generate(
        self, ids: ArrayLike, count: int, *, temperature: float = 0.0, seed: int = 0
    ) -> Int[np.ndarray, "count"]:
        """The `count` tokens that a model of tokens writes after `ids`, each read back in.

        At a temperature of 0 it takes the likeliest, and at 1 it samples its own distribution.
        """
        options, (model, params) = (
            _Writing(count=count, temperature=temperature),
            sequence_model(self.learner, self.params),
        )
        if not (model.task.target.vocabulary and model.shares_context) or "prefix" in params:
            raise InputError(
                "only a model of tokens, with no prefix and with mixers that have a state, can "
                "generate. Use predict."
            )
        given = token_ids(model, "ids", ids, options.count - 1)
        end, key = len(given) + options.count, stream(checked_seed(seed), "generate")
        room = padded(given, 1 << (end - 1).bit_length())[:, 0]
        with current_code(model, quick=True):
            written = _generate(model, params, room, len(given), key, options.temperature)
        return np.asarray(written)[len(given) : end]

    def activations(
        self,
        x: ArrayLike,
        y: ArrayLike | None = None,
        x_query: ArrayLike | None = None,
        *,
        patches: Mapping[str, Patch] | None = None,
    ) -> dict[str, np.ndarray]:
        """The values inside the model by name, as it reads the examples `x[n, d]` and `y[n]`.

        Among them are `block0.residual`, `[tokens, width]`, and `block0.attention`, `[heads,
        tokens, tokens]`. `output` holds the model's answer at each row.

        Args:
          x: The examples' inputs or, for a model of tokens, a list of ids and nothing else.
          y: Their labels.
          x_query: Unlabelled rows that follow them. A causal model takes just one.
          patches: Values to replace, by name. See `patched`.
        """
        model, params = self.patched(patches or {})
        if model.task.target.vocabulary:
            _refuse_labels(y, x_query)
        prompt = examples(self.learner, x, y, "x", "y", spare=int(x_query is not None)).cut(len(x))  # type: ignore[arg-type]
        if x_query is not None:
            x_query = numbers(
                "x_query", x_query, ("q" if model.order_invariant else 1, model.task.dim)
            )
            labels = padded(prompt.y, prompt.n + len(x_query))
            prompt = Prompt(np.vstack([prompt.x[: prompt.n], x_query]), labels, prompt.n)  # type: ignore[arg-type]
        if not len(prompt.x):
            raise InputError("x has no rows. Pass an example, or an x_query.")
        with current_code(model, params, quick=True):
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
        y: Sequence[ArrayLike | None] | None = None,
        *,
        steps: int = 20,
        learning_rate: float = 1e-3,
        optimizer: Literal["adam", "sgd"] = "adam",
    ) -> "Trained":
        """A copy that is fine-tuned on a few tasks of yours. `save` stores it.

        Task t is `x[t]` of shape `[n, d]` and `y[t]` of shape `[n]`, and n may differ by task.
        Each step takes all of them, with the gradient's norm clipped to 1.

        For a model of tokens, `x[t]` is a list of ids. `y[t]` holds their targets, with −1 where
        nothing is scored. With no `y`, each next id is the target.
        """
        recipe = _Recipe(steps=steps, learning_rate=learning_rate, optimizer=optimizer)
        if y is None and self.spec.task.target.vocabulary and isinstance(x, Sized):
            y = [None] * len(x)
        if not (isinstance(x, Iterable) and isinstance(y, Iterable)):
            raise InputError("x and y must each be a list of arrays, with one array a task.")
        x, y = list(x), list(y)
        if len(x) != len(y) or not x:
            raise InputError(
                f"x has {len(x)} tasks and y has {len(y)}. Pass one array a task in each."
            )
        tasks = [
            examples(self.learner, x[t], y[t], f"x[{t}]", f"y[{t}]", spare=0) for t in range(len(x))
        ]
        rows = max(len(task.x) for task in tasks)
        alike = [resized(task, rows) for task in tasks]
        prompts = jax.tree.map(lambda *arrays: np.stack(arrays), *alike)
        # Your own masks may score more rows than those of the training task do.
        learner = (
            self.learner
            if prompts.scored is None
            else _EveryRow(task=self.spec.task, base=self.learner)
        )
        with current_code(learner, quick=True):
            params = _adapt(
                learner, recipe.optimizer, self.params, prompts, recipe.steps, recipe.learning_rate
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


def _refuse_labels(*arguments: ArrayLike | None) -> None:
    if any(argument is not None for argument in arguments):
        raise InputError("a model of tokens reads one list of ids. Leave out y and x_query.")


class _EveryRow(Learner):
    """A learner whose loss is over every row that a prompt scores, whatever the task's bound."""

    base: Learner

    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> jax.Array:
        return self.base.predict(params, prompt, x_query)

    def row_losses(self, params: Params, prompt: Prompt, key: jax.Array) -> RowLosses:
        return self.task.loss(self.base.prequential(params, prompt), prompt.y), prompt.weights

    def partition(self, params: Params) -> tuple[Params, Callable[[Params], Params]]:
        return self.base.partition(params)


class _Writing(Node):
    count: Size
    temperature: NonNegative


_generate = jax.jit(full_precision(generate), static_argnums=0)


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
    return learner.task.target.decode(learner.predict(params, prompt, x_query))


@functools.partial(jax.jit, static_argnums=0)
@full_precision
def _distribution(learner: Learner, params: Params, prompt: Prompt, x_query: Queries) -> Density:
    return learner.distribution(params, prompt, x_query)


@functools.partial(jax.jit, static_argnums=0)
@full_precision
def _activations(model: InContext, params: Params, prompt: Prompt) -> Mapping[str, jax.Array]:
    return OrderedDict(model.activations(params, prompt))  # `jit` would sort a plain dict.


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
        tuple(log_name(watch, spec.learner) for watch in watches),
    )


def load(
    folder: str | os.PathLike[str], step: int | None = None, *, edited: bool = False
) -> Trained:
    """Opens `WORKDIR/models/NAME-HASH/seedK`, or a folder above it that holds just one model.

    It also opens a run folder of Garg et al.'s code, or one `.pt` file in it. It writes nothing and
    runs no stored code. An unfinished run gives its newest weights.

    Args:
      folder: Where the model is.
      step: One that `keep` named in training. By default, the last.
      edited: Runs the weights on your own classes even if you have changed those since training.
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
    if not (spec.built_in or edited):
        _require_same_code(spec, folder)
    model = from_checkpoint(spec, folder, checkpoint)
    return model if step is None else model.at(step)


def _require_same_code(spec: ModelSpec, folder: Path) -> None:
    if (record := _code_record(folder)) is None:  # Format 1 kept none.
        logging.getLogger("icljax").warning("%s has no record of the code that trained it.", folder)
        return
    with current_code(spec):
        if not spec.has_code_of(record):
            raise InputError(
                f"{folder} was trained with other code or data than your classes have now. Restore "
                "them or train again, or pass edited=True to run the old weights on them."
            )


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
