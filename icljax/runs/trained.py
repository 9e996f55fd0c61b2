"""A stored model, ready to predict on plain arrays."""

import dataclasses
import functools
import hashlib
import os
import shutil
import textwrap
import uuid
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jax.tree_util import Partial
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from icljax.core import Density, InputError, Learner, Node, Prompt, stream
from icljax.core.keys import checked_seed
from icljax.core.learner import RowLosses
from icljax.core.limits import NonNegative, Positive, Size, StepsOrZero, checked_count
from icljax.core.shapes import Params, Queries
from icljax.evaluation import Watch
from icljax.learners import Adapter
from icljax.learners.neural.generation import generate
from icljax.learners.neural.inspection import Inspectable, patched, sequence_model
from icljax.learners.sizing import weight_shapes
from icljax.models.taps import Patch
from icljax.runs import model_file, series
from icljax.runs.checkpoints import Checkpoint, Checkpoints
from icljax.runs.files import local_folder, writing
from icljax.runs.history import kept_checkpoints, log_name, stored_steps, watched_rows
from icljax.runs.plain_inputs import (
    examples,
    one_sequence,
    padded,
    questions,
    task_batch,
    token_ids,
)
from icljax.runs.spec import ModelSpec, write_spec
from icljax.runs.user_code import CodeRecord
from icljax.runtime.edits import current_code
from icljax.runtime.programs import Program
from icljax.training import DivergenceError, adapt
from icljax.training.costs import draw_cost
from icljax.training.loop import Progress, Snapshot
from icljax.training.optimizers import clipped
from icljax.training.trainer import State


@dataclasses.dataclass(frozen=True, eq=False)
class Trained:
    """A learner with its weights.

    Attributes:
      folder: Where it is stored, which may be one file.
      step: How many steps it trained for.
      seconds: How long they took, with compilation.
      checksum: Identifies the checkpoint.
      step_seconds: The time of one step at its fastest, if that was recorded.
      logs: Those of the watches that it was trained with. A loaded model shows all in its folder.
      code: What its classes of the user's were when it was trained.
    """

    spec: ModelSpec
    params: Params = dataclasses.field(repr=False)
    folder: Path
    step: int
    seconds: float
    checksum: str
    step_seconds: float | None = None
    logs: tuple[str, ...] = dataclasses.field(default=(), repr=False)
    code: CodeRecord | None = dataclasses.field(default=None, repr=False)

    @property
    def learner(self) -> Learner:
        """The pure functions that `params` belong to."""
        return self.spec.learner

    @property
    def passes(self) -> int:
        """Its training compute, in forward-and-backward passes over a prompt."""
        return self.step * self.spec.train.batch_size * draw_cost(self.spec.objective).passes

    @property
    def kept_steps(self) -> list[int]:
        """The steps that `keep` has stored."""
        return kept_checkpoints(self.folder).steps()

    def at(self, step: int) -> "Trained":
        """The same model after `step` steps: one that was kept, or one of the last checkpoints."""
        step, stored = checked_count("step", step, 0), stored_steps(self.folder)
        if step not in stored:
            known = textwrap.shorten(", ".join(map(str, sorted(stored))), 200) or "its last"
            raise InputError(
                f"{self.folder} has no step {step}, only {known}. "
                f"Train it again with keep=[{step}]."
            )
        found = stored[step].at(step)
        params = jax.device_put(found.last_params(weight_shapes(self.learner)))
        return dataclasses.replace(
            self, params=params, step=step, seconds=found.progress.seconds, checksum=found.checksum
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
        end, `[vocabulary]`. A language model also takes text.
        """
        if not self.spec.task.target.vocabulary:
            return self.spec.task.scalings[1].original(self._answers(_predict, x, y, x_query))
        ids = examples(self.learner, x, y, x_query)
        context, query = ids._replace(n=ids.n - 1), ids.x[ids.n - 1][None]
        (answers,) = _run(_predict, self.learner, self.params, (context, query))
        return np.asarray(answers[0])

    def predict_distribution(self, x: ArrayLike, y: ArrayLike, x_query: ArrayLike) -> Density:
        """The distribution of each query's label, with `mean`, `quantile` and `log_density`."""
        density, (mean, deviation) = (
            self._answers(_distribution, x, y, x_query),
            self.spec.task.scalings[1],
        )
        return density if mean is None else density.scaled(deviation, mean)

    def roll_forward(self, values: ArrayLike, steps: int) -> Float[np.ndarray, "steps ..."]:
        """The next `steps` of a series, `[T]` or `[T, columns]`, by a model of dynamics.

        The series may have any units, since each column is scaled to the task's states and back.
        With fewer columns than the model's `dim`, earlier values fill out the state. The examples
        are the last `points - 1` steps, and each prediction is the next query.
        """
        return series.roll_forward(self.predict, self.spec.task, values, steps)

    def _answers(self, answer: Callable[..., Any], *arrays: Any) -> Any:
        prompt, batches, count = questions(self.learner, *arrays)
        series.require_trained_scale(self.spec.task, prompt.x)
        answers = _run(answer, self.learner, self.params, *((prompt, batch) for batch in batches))
        return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *answers)

    def generate(
        self, ids: ArrayLike, count: int, *, temperature: float = 0.0, seed: int = 0
    ) -> Int[np.ndarray, "count"] | str:
        """The `count` tokens that a model of tokens writes after `ids`, each read back in.

        At a temperature of 0 it takes the likeliest, and at 1 it samples its own distribution.
        A language model also takes text, and then gives text.
        """
        options = _Writing(count=count, temperature=temperature)
        model, params = sequence_model(self.learner, self.params)
        if not (model.task.target.vocabulary and model.shares_context) or "prefix" in params:
            raise InputError(
                "only a model of tokens, with no prefix and with mixers that have a state, can "
                "generate. Use predict."
            )
        given = token_ids(model, "ids", ids, options.count - 1)
        end, key = len(given) + options.count, stream(checked_seed(seed), "generate")
        room = padded(given, 1 << (end - 1).bit_length())[:, 0]
        (written,) = _run(generate, model, params, (room, len(given), key, options.temperature))
        written = np.asarray(written)[:end]
        if not isinstance(ids, str):
            return written[len(given) :]
        decode = model.text_tokenizer.decode  # type: ignore[attr-defined]
        return decode(written.tolist()).removeprefix(decode(given[:, 0].tolist()))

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
        prompt = one_sequence(self.learner, x, y, x_query, "q" if model.order_invariant else 1)
        (found,) = _run(_activations, model, params, (prompt,))
        return {name: np.asarray(value) for name, value in found.items()}

    def patched(self, patches: Mapping[str, Patch]) -> tuple[Inspectable, Params]:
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
        adapter: Adapter | Mapping[str, Any] | str | None = None,
    ) -> "Trained":
        """A copy that is fine-tuned on a few tasks of yours. `save` stores it.

        Task t is `x[t]` of shape `[n, d]` and `y[t]` of shape `[n]`, and n may differ by task.
        Each step takes all of them, with the gradient's norm clipped to 1.

        For a model of tokens, `x[t]` is a list of ids. `y[t]` holds their targets, with −1 where
        nothing is scored. With no `y`, each next id is the target.

        `adapter`, such as "lora", adds one to a model that has none. Only its weights change.
        """
        if adapter is not None:
            return self._with(adapter).adapt(
                x, y, steps=steps, learning_rate=learning_rate, optimizer=optimizer
            )
        recipe = _Recipe(steps=steps, learning_rate=learning_rate, optimizer=optimizer)
        learner, prompts = self.learner, task_batch(self.learner, x, y)
        if prompts.scored is not None:  # These may score more rows than the training task does.
            learner = _EveryRow(task=self.spec.task, base=learner)
        rule = Partial(optax.adam if recipe.optimizer == "adam" else optax.sgd)
        arguments = (prompts, rule, recipe.learning_rate, np.int32(recipe.steps))
        (params,) = _run(_adapt, learner, self.params, arguments)
        weights = np.asarray(ravel_pytree(params)[0])
        if not np.isfinite(weights).all():
            raise DivergenceError("adapting gave weights that are not finite. Lower learning_rate.")
        return dataclasses.replace(
            self, params=params, checksum=hashlib.sha256(weights.data).hexdigest()
        )

    @property
    def is_pretrained(self) -> bool:
        """Whether it is a language model whose weights are still those of its source."""
        return self.learner.comes_trained and self.checksum == getattr(self.learner, "weights", "")

    def _with(self, adapter: Any) -> "Trained":
        spec, key = self.spec.replace(adapter=adapter, start=None, initial=""), stream(0, "init")
        if self.learner is not self.spec.model or self.learner.comes_trained != self.is_pretrained:
            raise InputError("the model has been adapted already. Leave adapter out.")
        params = (
            spec.learner.init(key)
            if self.is_pretrained
            else spec.adapter.extend(key, spec.model, self.params)
        )
        return dataclasses.replace(self, spec=spec, params=params)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Writes the model as it is now, fine-tuned or not, for `load` to open.

        A path that ends in `.safetensors` becomes one file, and any other a new folder.
        """
        path = local_folder(path, "the path").absolute()
        is_file = path.suffix.lower() == model_file.SUFFIX
        if path.exists() and (is_file or not path.is_dir() or any(path.iterdir())):
            raise InputError(f"{path} exists already. Pass a new path, or move that one away.")
        progress = Progress(self.step, True, self.seconds, step_seconds=self.step_seconds)
        code, draft = self.code, path.with_name(f".{path.name}.{uuid.uuid4().hex}")
        try:
            with writing(path):
                path.parent.mkdir(parents=True, exist_ok=True)
                if is_file:
                    model_file.write_model(path, self.spec, self.params, progress, code)
                    return path
                draft.mkdir()
                # With no seed, the store can never take it for the model that the spec trains.
                write_spec(draft, self.spec, seed=None)
                if code:
                    code.write(draft)
                Checkpoints(draft).write(Snapshot(State(self.params, ()), progress))
                return draft.replace(path)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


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


class _Recipe(Node):
    steps: StepsOrZero
    learning_rate: Positive
    optimizer: Literal["adam", "sgd"]


def _run(function: Callable[..., Any], learner: Learner, params: Params, *calls: tuple) -> list:
    """`function(learner, params, *arguments)` for each call, with the user's code as it is now."""
    patches = params if function is _activations else ()  # Only there can weights hold code.
    with current_code(learner, patches, quick=True):
        return [_program(function, learner)(params, *arguments) for arguments in calls]


@functools.lru_cache(maxsize=128)
def _program(function: Callable[..., Any], learner: Learner) -> Program:
    return Program(functools.partial(function, learner), learner, wide=learner.any_table)


def _adapt(
    learner: Learner, params: Params, prompts: Prompt, rule: Partial, rate: float, steps: int
) -> Params:
    key, optimizer = stream(0, "adapt"), clipped(rule(rate), 1.0)
    return adapt(learner, params, prompts, key, optimizer=optimizer, steps=steps).params


def _predict(learner: Learner, params: Params, prompt: Prompt, x_query: Queries) -> jax.Array:
    return learner.task.target.decode(learner.predict(params, prompt, x_query))


def _distribution(learner: Learner, params: Params, prompt: Prompt, x_query: Queries) -> Density:
    return learner.distribution(params, prompt, x_query)


def _activations(model: Inspectable, params: Params, prompt: Prompt) -> Mapping[str, jax.Array]:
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
        CodeRecord.of_model(folder),
    )
