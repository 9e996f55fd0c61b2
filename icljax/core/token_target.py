"""The loss and the metrics of predicting a token. Nothing here is one-hot over the vocabulary."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import xlogy
from jaxtyping import Array, Float, Int

from icljax.core.errors import InputError
from icljax.core.prompt import Prompt
from icljax.core.shapes import Answers, Outputs
from icljax.core.targets import Target

Logits = Float[Array, "N vocabulary"]
# A true distribution: the K ids that can come, then their probabilities. float32 holds ids exactly.
Distribution = Float[Array, "N 2*K"]

MIN_PROBABILITY = 1e-12  # Of a reference learner, so that its cross-entropy stays finite.


def distribution(ids: Int[Array, "*N K"], probabilities: Float[Array, "N K"]) -> Distribution:
    """What a token task's `truth` holds."""
    return jnp.concatenate([jnp.broadcast_to(ids, probabilities.shape), probabilities], 1, float)


def _at(values: Logits, truth: Distribution) -> tuple[Float[Array, "N K"], Float[Array, "N K"]]:
    """The values at the ids that can come, and the probabilities of those ids."""
    ids, probabilities = jnp.split(truth, 2, axis=-1)
    return jnp.take_along_axis(values, ids.astype(jnp.int32), axis=-1), probabilities


def _chosen(logits: Logits, truth: Distribution) -> tuple[Array, Array]:
    """The chance that each id is picked as the likeliest, with ties broken at random."""
    (own, probabilities), best = _at(logits, truth), logits.max(axis=-1, keepdims=True)
    return (own == best) / (logits == best).sum(axis=-1, keepdims=True), probabilities


def accuracy(logits: Logits, truth: Distribution) -> Float[Array, "N"]:
    """The chance that the likeliest token is the one that comes."""
    chosen, probabilities = _chosen(logits, truth)
    return (chosen * probabilities).sum(axis=-1)


def legal(logits: Logits, truth: Distribution) -> Float[Array, "N"]:
    """Whether the likeliest token can come at all: the accuracy of Akyürek et al. 2024."""
    chosen, probabilities = _chosen(logits, truth)
    return (chosen * (probabilities > 0)).sum(axis=-1)


def cross_entropy(logits: Logits, truth: Distribution) -> Float[Array, "N"]:
    """In nats, as a mean over the true distribution."""
    logs, probabilities = _at(jax.nn.log_softmax(logits), truth)
    return -jnp.sum(probabilities * logs, axis=-1, where=probabilities > 0)


def kl(logits: Logits, truth: Distribution) -> Float[Array, "N"]:
    """KL(true ‖ predicted), in nats."""
    probabilities = jnp.split(truth, 2, axis=-1)[1]
    return cross_entropy(logits, truth) + xlogy(probabilities, probabilities).sum(axis=-1)


def total_variation(logits: Logits, truth: Distribution) -> Float[Array, "N"]:
    """Half the L1 distance between the true and the predicted distribution."""
    predicted, probabilities = _at(jax.nn.softmax(logits), truth)
    return jnp.maximum(probabilities - predicted, 0).sum(axis=-1)


class Tokens(Target):
    """One of `outputs` tokens. Labels are ids, and a user gets back probabilities."""

    categorical = True
    metrics = {
        metric.__name__: metric for metric in (accuracy, cross_entropy, kl, legal, total_variation)
    }
    higher_is_better = ("accuracy", "legal")

    def loss(self, prediction: Outputs, y: Outputs) -> Float[Array, "N"]:
        # An id out of range gives NaN, also a negative one.
        own = jnp.take_along_axis(prediction, jnp.where(y < 0, self.outputs, y), axis=-1)[:, 0]
        return jax.nn.logsumexp(prediction, axis=-1) - own

    def blank(self, rows: int, dim: int) -> tuple[Array, Array]:
        return (jnp.zeros((rows, 1), jnp.int32),) * 2

    def ids(self, name: str, values: np.ndarray) -> Int[np.ndarray, "..."]:
        """The values as ids. Raises `InputError` if any is not in the vocabulary."""
        if (wrong := (values < 0) | (values >= self.outputs) | (values % 1 != 0)).any():
            raise InputError(
                f"{name} holds {values[wrong][0]:.10g}, but ids are whole numbers from 0 to "
                f"{self.outputs - 1}. Number the tokens so, or raise task.vocabulary."
            )
        return values.astype(np.int32)

    def validate(self, prompts: Prompt, most_scored: int | None) -> None:
        scored = np.ones(prompts.x.shape[:-1]) if prompts.scored is None else prompts.scored
        self.ids("a sequence of the task", np.asarray(prompts.x))
        self.ids("a scored target of the task", np.asarray(prompts.y)[np.asarray(scored) > 0])
        super().validate(prompts, most_scored)

    def encode(self, labels: Float[np.ndarray, "N"]) -> Int[np.ndarray, "N 1"]:
        return self.ids("y", labels)[:, None]

    def decode(self, answers: Answers) -> Float[Array, "Q vocabulary"]:
        return jax.nn.softmax(answers)

    def as_answers(self, predictions: Float[np.ndarray, "Q ..."]) -> Float[np.ndarray, "Q E"]:
        """Takes ids too."""
        if predictions.ndim == 1:
            ids, predictions = (
                self.ids("it", predictions),
                np.zeros((len(predictions), self.outputs)),
            )
            predictions[np.arange(len(ids)), ids] = 1
        if (predictions < 0).any():
            raise ValueError("probabilities cannot be negative")
        return np.log(super().as_answers(predictions).clip(MIN_PROBABILITY))
