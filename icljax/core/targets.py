"""Kinds of label. A target holds all that depends on the kind, so a new kind is one subclass."""

import abc
import dataclasses
from collections.abc import Callable, Iterator
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from icljax.core.checks import Check, at_least, at_most
from icljax.core.errors import InputError
from icljax.core.prompt import Prompt
from icljax.core.shapes import Answers, Outputs

Metric = Callable[[Outputs, Outputs], Float[Array, "N"]]
Labels = Float[np.ndarray, "prompts N E"]

MIN_PROBABILITY = 1e-12  # A floor on predicted probabilities, which keeps cross-entropy finite.


def squared_error(prediction: Outputs, truth: Outputs) -> Float[Array, "N"]:
    """Each row's squared error, averaged over the outputs."""
    return jnp.mean((prediction - truth) ** 2, axis=-1)


def absolute_error(prediction: Outputs, truth: Outputs) -> Float[Array, "N"]:
    """Each row's absolute error, averaged over the outputs."""
    return jnp.mean(jnp.abs(prediction - truth), axis=-1)


def choices(scores: Float[Array, "... C"]) -> Float[Array, "... C"]:
    """The best class as a one-hot row. Classes that tie share it."""
    best = scores == scores.max(axis=-1, keepdims=True)
    return best / best.sum(axis=-1, keepdims=True).clip(1)


def accuracy(logits: Outputs, truth: Outputs) -> Float[Array, "N"]:
    """Whether the best class is the true one. Ties count as broken at random."""
    return (choices(logits) * truth).sum(axis=-1)


def cross_entropy(logits: Outputs, truth: Outputs) -> Float[Array, "N"]:
    """Each row's cross-entropy, in nats."""
    return -(truth * jax.nn.log_softmax(logits)).sum(axis=-1)


@dataclasses.dataclass(frozen=True)
class Target(abc.ABC):
    """What a task's labels are: their loss, metrics, coding and checks. `Task.target` gives one.

    A subclass defines `metrics` and `loss`. The rest defaults to labels that are plain numbers.

    Attributes:
      outputs: How many numbers a learner gives for one query.
      categorical: Whether labels are classes or tokens, and answers are logits.
      metrics: Functions of `(answers, noiseless labels)` by name. The first is the default.
      higher_is_better: The names of the metrics that are not errors.
      blind_guess: The kind of learner that ignores the prompt, which a trained model must beat.
    """

    categorical: ClassVar[bool] = False
    metrics: ClassVar[dict[str, Metric]]
    higher_is_better: ClassVar[tuple[str, ...]] = ()
    blind_guess: ClassVar[str] = "zero"

    outputs: int = 1

    @abc.abstractmethod
    def loss(self, prediction: Outputs, y: Outputs) -> Float[Array, "N"]:
        """The training loss of each row, against the observed labels."""

    @property
    def vocabulary(self) -> int:
        """The number of ids if prompts are sequences of tokens, or 0 if inputs are vectors."""
        return 0

    @property
    def label_shape(self) -> tuple[int, ...]:
        """The shape of one label as a user passes it."""
        return () if self.outputs == 1 or self.categorical else (self.outputs,)

    def encode(self, labels: Float[np.ndarray, "N ..."]) -> Float[np.ndarray, "N E"]:
        """A user's labels, as a prompt holds them."""
        return labels.reshape(len(labels), self.outputs)

    def decode(self, answers: Answers) -> Float[Array, "Q ..."]:
        """A learner's answers, as a user expects them."""
        return answers.reshape(len(answers), *self.label_shape)

    def plain_labels(self, y: Float[np.ndarray, "N E"]) -> Float[np.ndarray, "N ..."]:
        """The inverse of `encode`, for predictors that are plain Python."""
        return y.reshape(len(y), *self.label_shape)

    def as_answers(self, predictions: Float[np.ndarray, "Q ..."]) -> Float[np.ndarray, "Q E"]:
        """The inverse of `decode`. Raises `ValueError` if the predictions have another shape."""
        return predictions.reshape(len(predictions), self.outputs)

    def blank(self, rows: int, dim: int) -> tuple[Array, Array]:
        """Zeros in the shapes and types of a prompt's `x` and `y`."""
        return jnp.zeros((rows, dim)), jnp.zeros((rows, self.outputs))

    def shown(self, prompts: Prompt) -> Prompt:
        """One prompt or a batch, as a predictor may see it while it is scored."""
        return prompts

    def dense(self, truth: Float[Array, "..."]) -> Float[Array, "E"]:
        """One row's noiseless label as `outputs` numbers, which a probe can be fitted to."""
        return truth

    def validate(self, prompts: Prompt) -> None:  # noqa: B027
        """Raises `InputError` for a batch of prompts that compiled code would misread."""

    def rules(self, prompts: Prompt, truth: Labels) -> Iterator[tuple[bool, str]]:
        """For `icljax.check`: whether a batch of samples keeps each rule, and the rule in words."""
        for shape in (truth.shape[1:], prompts.y.shape[1:]):
            wanted = prompts.x.shape[1], self.outputs
            rule = f"targets are [points, outputs], here {wanted}, not {shape}"
            yield shape == wanted, f"{rule}. The task's `target` sets the outputs"

    def audit(self, prompts: Prompt, truth: Labels) -> Iterator[Check]:
        """For `icljax.audit`: measurements of a batch of samples, which flag unusable labels."""
        late = truth[:, truth.shape[1] // 2 :]
        spread, floor = late.std(), max((prompts.y - truth).std(), 1e-3)
        meaning = "late targets' deviation, over that of the noise or 0.001"
        yield at_least("vanishing_signal", spread / floor, 0.5, meaning)
        squares = np.sort((truth - truth.mean()).ravel() ** 2)
        share = squares[-max(1, len(squares) // 100) :].sum() / max(squares.sum(), 1e-300)
        meaning = "share of the variance in the largest 1% of targets"
        yield at_most("heavy_tails", share, 0.5, meaning)

    def guess_error(self, guesses: np.ndarray, truth: np.ndarray) -> float:
        """For `icljax.audit`: the mean error of guesses that are coded as labels are."""
        return np.mean((guesses - truth) ** 2)


class Values(Target):
    """Real numbers, under the squared error."""

    metrics = {"squared_error": squared_error, "absolute_error": absolute_error}

    def loss(self, prediction: Outputs, y: Outputs) -> Float[Array, "N"]:
        return squared_error(prediction, y)


class Classes(Target):
    """One of `outputs` classes. A user numbers them from 0, and gets back their probabilities."""

    categorical = True
    metrics = {"accuracy": accuracy, "cross_entropy": cross_entropy}
    higher_is_better: ClassVar[tuple[str, ...]] = ("accuracy",)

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
        """Takes probabilities, or the numbers of the predicted classes."""
        shares = Classes.encode(self, predictions) if predictions.ndim == 1 else predictions
        if (shares < 0).any():
            raise ValueError("probabilities cannot be negative")
        return np.log(super().as_answers(shares).clip(MIN_PROBABILITY))

    def audit(self, prompts: Prompt, truth: Labels) -> Iterator[Check]:
        """One-hot rows have no scale that could vanish or explode."""
        return iter(())

    def guess_error(self, guesses: np.ndarray, truth: np.ndarray) -> float:
        return 1 - np.mean(guesses.argmax(axis=1) == truth.argmax(axis=1))
