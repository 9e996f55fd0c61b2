"""What the evaluator scores: anything that answers queries from a prompt's examples."""

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import numpy as np
from jaxtyping import Array, Float

from icljax.core import InputError, Learner, Node, Task, stream
from icljax.core.shapes import Domain, Index, Params, Queries
from icljax.evaluation.conditions import Batch, Questions, UnseenDomain, in_turns
from icljax.evaluation.leaks import require_causal
from icljax.runtime.devices import mesh_for
from icljax.runtime.edits import user_classes
from icljax.runtime.programs import Program, map_over_devices
from icljax.tasks.recorded.exposure import recorded_in

Fitted = tuple[Learner, Params]
BatchAnswers: TypeAlias = Float[np.ndarray, "*variants groups prompts S Q E"]


class Predictor(abc.ABC):
    """Answers batches of questions, from the prompts and the queries alone."""

    @abc.abstractmethod
    def answer(self, batch: Batch) -> BatchAnswers:
        """Its answers. Leading axes are variants of the predictor, and each gets its own scores."""

    @property
    def method(self) -> object:
        """What predictors must have in common to count as seeds of one method."""
        return type(self)

    @property
    def traced_parts(self) -> Any:
        """The nodes and functions that its answers trace, which a user may have edited."""
        return getattr(self, "learner", ())

    def require_no_leak(self, batch: Batch) -> None:  # noqa: B027
        """Raises `InputError` if it reads more of a batch than its questions allow."""

    def finish(self, name: object) -> dict[str, float] | None:  # noqa: B027
        """Called after a condition's last batch, to warn of anything that affects the scores.

        It may give shares of its answers by name, such as of those that were "unreadable".
        """


def answer(learner: Learner, params: Params, questions: Questions) -> Float[Array, "S Q E"]:
    """A learner's answers to one prompt's questions."""
    prompt, sizes, queries, _ = questions
    prompt = learner.task.target.shown(prompt)
    if questions.by_row:
        return learner.prequential_at(params, prompt, sizes[0])[None]
    if queries is None:
        return learner.prequential(params, prompt)[:, None]

    def after(n: Index, queries: Queries) -> Array:
        return learner.predict(params, prompt.first(n), queries)

    return jax.vmap(after, (0, 0 if queries.ndim == 3 else None))(sizes, queries)


def untrained(learner: Learner, seed: int = 0) -> Fitted:
    """A learner with its initial parameters."""
    key = stream(seed, "init")
    shapes = jax.eval_shape(learner.init, key)
    return learner, Program(learner.init, learner)(key) if jax.tree.leaves(shapes) else shapes


def require_own_data(name: object, trained_on: Node, task: Task) -> None:
    """Raises `InputError` if a model knows recorded data, and the task has any that it does not."""
    known, new = ({recorded.data for recorded in recorded_in(t)} for t in (trained_on, task))
    if known and new - known:
        raise InputError(
            f"{name} was trained on other recorded data, or on another split, so it may have seen "
            "these. Pass its own task. If all of these are new, score model.predict instead."
        )


def require_suited(name: object, learner: Learner, task: Task) -> None:
    """Raises `InputError` if a learner cannot read the task's prompts."""
    if learner.reads_text and task.target.vocabulary != learner.task.target.vocabulary:
        return
    built_for, limit = learner.task, learner.max_context
    if learner.trainable:
        require_own_data(name, built_for, task)
    expected, given = built_for.target, task.target
    if bool(expected.vocabulary) != bool(given.vocabulary):
        raise InputError(
            f"only one of {name} and the task is for tokens. Score it on one like its own."
        )
    if learner.any_table and expected.categorical == given.categorical:
        return
    if (built_for.dim, expected.outputs) != (task.dim, given.outputs):
        raise InputError(
            f"{name} is for dim {built_for.dim} and {expected.outputs} outputs, and the task has "
            f"{task.dim} and {given.outputs}. Score it on a task of its sizes."
        )
    if limit is not None and task.points > limit + 1:
        raise InputError(
            f"{name} has {limit + 1} positions, and the task has {task.points} points. "
            "Lower its points, or train with more positions."
        )


@dataclasses.dataclass(frozen=True, eq=False)
class Model(Predictor):
    """A learner with its weights.

    Attributes:
      knowing: For an oracle under `Domains`: gives the weights from the true domain.
    """

    learner: Learner
    params: Params = None
    knowing: Callable[[Domain], Params] | None = None

    @property
    def method(self) -> object:
        return type(self.learner)

    @property
    def traced_parts(self) -> Any:
        return self.learner, self.params, self.knowing

    def require_no_leak(self, batch: Batch) -> None:
        if {*user_classes(self.learner)} - {*user_classes(self.learner.task)}:
            require_causal(self.learner, self.answer, batch)

    @functools.cached_property
    def _placed(self) -> Params:
        return jax.device_put(self.params)

    def answer(self, batch: Batch) -> BatchAnswers:
        prompts = batch.questions.sizes.shape[1]
        program = _answerer(self.learner, min(prompts, batch.condition.at_once), self.knowing)
        return program((batch.questions, self.knowing and batch.domains), self._placed)


@functools.lru_cache(maxsize=128)
def _answerer(
    learner: Learner, at_once: int, knowing: Callable[[Domain], Params] | None
) -> Callable[..., np.ndarray]:
    def group(asked: tuple[Questions, UnseenDomain], params: Params) -> Array:
        questions, domain = asked
        weights = knowing(domain.scored) if knowing else params
        return in_turns(functools.partial(answer, learner, weights), questions, at_once)

    return map_over_devices(group, mesh_for(learner), learner)
