"""What a task asks a learner to predict: the loss, the metrics and the coding of labels."""

import abc
import dataclasses
from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from icljax.core.errors import InputError
from icljax.core.prompt import Prompt
from icljax.core.shapes import Answers, Outputs

Metric = Callable[[Outputs, Outputs], Float[Array, "N"]]


def squared_error(prediction: Outputs, truth: Outputs) -> Float[Array, "N"]:
    """Averaged over the outputs."""
    return jnp.mean((prediction - truth) ** 2, axis=-1)


def absolute_error(prediction: Outputs, truth: Outputs) -> Float[Array, "N"]:
    """Averaged over the outputs."""
    return jnp.mean(jnp.abs(prediction - truth), axis=-1)


def choices(scores: Float[Array, "... C"]) -> Float[Array, "... C"]:
    """The best class as a one-hot row. Classes that tie share it."""
    best = scores == scores.max(axis=-1, keepdims=True)
    return best / best.sum(axis=-1, keepdims=True).clip(1)


def accuracy(logits: Outputs, truth: Outputs) -> Float[Array, "N"]:
    """Whether the best class is the true one. Ties count as broken at random."""
    return (choices(logits) * truth).sum(axis=-1)


def cross_entropy(logits: Outputs, truth: Outputs) -> Float[Array, "N"]:
    """In nats."""
    return -(truth * jax.nn.log_softmax(logits)).sum(axis=-1)


@dataclasses.dataclass(frozen=True)
class Target(abc.ABC):
    """The kind of thing that a task's labels are. `Task.target` gives one.

    Attributes:
      outputs: The numbers in one label of a prompt, and in one answer of a learner.
      categorical: Whether labels are classes or tokens, and answers are logits.
      metrics: Functions of `(answers, noiseless labels)` by name. The first is the default.
      higher_is_better: The names of the metrics that are not errors.
    """

    categorical: ClassVar[bool] = False
    metrics: ClassVar[dict[str, Metric]]
    higher_is_better: ClassVar[tuple[str, ...]] = ()

    outputs: int = 1

    @property
    def label_shape(self) -> tuple[int, ...]:
        """The shape of one of a user's plain labels."""
        return ()

    @abc.abstractmethod
    def loss(self, prediction: Outputs, y: Outputs) -> Float[Array, "N"]:
        """The training loss of each row, against the observed labels."""

    @abc.abstractmethod
    def encode(self, labels: Float[np.ndarray, "N ..."]) -> Float[np.ndarray, "N E"]:
        """A user's plain labels, as a prompt holds them."""

    @abc.abstractmethod
    def decode(self, answers: Answers) -> Float[Array, "Q ..."]:
        """A learner's answers, as a user expects them."""

    def blank(self, rows: int, dim: int) -> tuple[Array, Array]:
        """Zeros in the shapes and types of a prompt's `x` and `y`."""
        return jnp.zeros((rows, dim)), jnp.zeros((rows, self.outputs))

    def validate(self, prompts: Prompt, most_scored: int | None) -> None:
        """Raises `InputError` for a batch of drawn prompts that compiled code would misread."""
        if most_scored is None:
            return
        counts = np.count_nonzero(np.asarray(prompts.scored), axis=-1)
        if counts.max() > most_scored:
            raise InputError(
                f"a prompt of the task scores {counts.max()} rows, and its most_scored is "
                f"{most_scored}. Raise that."
            )
        if not counts.all():
            raise InputError("a prompt of the task scores no row. Make each score at least one.")

    def plain_labels(self, y: Float[np.ndarray, "N E"]) -> Float[np.ndarray, "N ..."]:
        """The inverse of `encode`, for predictors that are plain Python."""
        return y.reshape(len(y), *self.label_shape)

    def as_answers(self, predictions: Float[np.ndarray, "Q ..."]) -> Float[np.ndarray, "Q E"]:
        """The inverse of `decode`. Raises `ValueError` if the predictions have another shape."""
        return predictions.reshape(len(predictions), self.outputs)


class Values(Target):
    """Real numbers, under the squared error."""

    metrics = {"squared_error": squared_error, "absolute_error": absolute_error}

    @property
    def label_shape(self) -> tuple[int, ...]:
        return () if self.outputs == 1 else (self.outputs,)

    def loss(self, prediction: Outputs, y: Outputs) -> Float[Array, "N"]:
        return squared_error(prediction, y)

    def encode(self, labels: Float[np.ndarray, "N ..."]) -> Float[np.ndarray, "N E"]:
        return labels.reshape(len(labels), self.outputs)

    def decode(self, answers: Answers) -> Float[Array, "Q ..."]:
        return answers.reshape(len(answers), *self.label_shape)


class Classes(Target):
    """One of `outputs` classes. A user numbers them from 0, and gets back their probabilities."""

    categorical = True
    metrics = {"accuracy": accuracy, "cross_entropy": cross_entropy}
    higher_is_better = ("accuracy",)

    def loss(self, prediction: Outputs, y: Outputs) -> Float[Array, "N"]:
        return cross_entropy(prediction, y)

    def encode(self, labels: Float[np.ndarray, "N"]) -> Float[np.ndarray, "N C"]:
        rows = labels[:, None] == np.arange(self.outputs)
        if not rows.any(axis=1).all():
            raise InputError(
                f"y holds {labels[~rows.any(axis=1)][0]:g}, but the classes are 0 to "
                f"{self.outputs - 1}. Number them so, or train with another task.classes."
            )
        return rows.astype(np.float32)

    def decode(self, answers: Answers) -> Float[Array, "Q C"]:
        return jax.nn.softmax(answers)

    def plain_labels(self, y: Float[np.ndarray, "N C"]) -> Float[np.ndarray, "N"]:
        return y.argmax(axis=1)

    def as_answers(self, predictions: Float[np.ndarray, "Q ..."]) -> Float[np.ndarray, "Q C"]:
        """Takes class numbers too. Probabilities stop at 1e-12, so cross-entropy stays finite."""
        shares = self.encode(predictions) if predictions.ndim == 1 else predictions
        if (shares < 0).any():
            raise ValueError("probabilities cannot be negative")
        return np.log(super().as_answers(shares).clip(1e-12))
