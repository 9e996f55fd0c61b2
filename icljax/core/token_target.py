"""Labels that are tokens. Their loss and metrics build no one-hot row over the vocabulary."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import xlogy
from jaxtyping import Array, Float, Int

from icljax.core.checks import Check, at_most
from icljax.core.errors import InputError
from icljax.core.prompt import Prompt
from icljax.core.shapes import Outputs
from icljax.core.targets import Classes, Labels

Logits = Float[Array, "N vocabulary"]
# A true distribution: the K ids that can come, then their probabilities. float32 holds ids exactly.
Distribution = Float[Array, "N 2*K"]


def distribution(ids: Int[Array, "*N K"], probabilities: Float[Array, "N K"]) -> Distribution:
    """Packs a distribution over some ids in the form of a token sample's `truth`."""
    return jnp.concatenate([jnp.broadcast_to(ids, probabilities.shape), probabilities], 1, float)


def _at(values: Logits, truth: Distribution) -> tuple[Float[Array, "N K"], Float[Array, "N K"]]:
    """The values at the ids that can come, and the probabilities of those ids."""
    ids, probabilities = jnp.split(truth, 2, axis=-1)
    return jnp.take_along_axis(values, ids.astype(jnp.int32), axis=-1), probabilities


def _chosen(logits: Logits, truth: Distribution) -> tuple[Array, Array]:
    """The chance that each id is picked as the likeliest, with ties broken at random."""
    (values, probabilities), best = _at(logits, truth), logits.max(axis=-1, keepdims=True)
    return (values == best) / (logits == best).sum(axis=-1, keepdims=True), probabilities


def accuracy(logits: Logits, truth: Distribution) -> Float[Array, "N"]:
    """The chance that the likeliest token is the one that comes."""
    chosen, probabilities = _chosen(logits, truth)
    return (chosen * probabilities).sum(axis=-1)


def legal(logits: Logits, truth: Distribution) -> Float[Array, "N"]:
    """Whether the likeliest token can come at all: the accuracy of Akyürek et al. 2024."""
    chosen, probabilities = _chosen(logits, truth)
    return (chosen * (probabilities > 0)).sum(axis=-1)


def cross_entropy(logits: Logits, truth: Distribution) -> Float[Array, "N"]:
    """The cross-entropy from the true distribution, in nats."""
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


def _scored(prompts: Prompt) -> np.ndarray:
    """Which positions of a batch count, as `[prompts, N]` booleans."""
    every = np.ones(prompts.x.shape[:-1], bool)
    return every if prompts.scored is None else np.asarray(prompts.scored) > 0


class Tokens(Classes):
    """One of `outputs` tokens. Inputs and labels are ids, and a user gets back probabilities."""

    metrics = {
        metric.__name__: metric for metric in (accuracy, cross_entropy, kl, legal, total_variation)
    }
    higher_is_better = ("accuracy", "legal")
    blind_guess = "uniform"

    @property
    def vocabulary(self) -> int:
        return self.outputs

    def loss(self, prediction: Outputs, y: Outputs) -> Float[Array, "N"]:
        # An id out of range gives NaN, also a negative one.
        logits = jnp.take_along_axis(prediction, jnp.where(y < 0, self.outputs, y), axis=-1)[:, 0]
        return jax.nn.logsumexp(prediction, axis=-1) - logits

    def ids(self, name: str, values: np.ndarray) -> Int[np.ndarray, "..."]:
        """The values as ids. Raises `InputError` if any is not in the vocabulary."""
        if (wrong := (values < 0) | (values >= self.outputs) | (values % 1 != 0)).any():
            raise InputError(
                f"{name} holds {values[wrong][0]:.10g}, but ids are whole numbers from 0 to "
                f"{self.outputs - 1}. Number the tokens so, or raise task.vocabulary."
            )
        return values.astype(np.int32)

    def encode(self, labels: Float[np.ndarray, "N"]) -> Int[np.ndarray, "N 1"]:
        return self.ids("y", labels)[:, None]

    def plain_labels(self, y: Int[np.ndarray, "N 1"]) -> Int[np.ndarray, "N"]:
        return y[:, 0]

    def blank(self, rows: int, dim: int) -> tuple[Array, Array]:
        return (jnp.zeros((rows, 1), jnp.int32),) * 2

    def shown(self, prompts: Prompt) -> Prompt:
        """A model of tokens reads only ids, so its rivals get each next id and not the target."""
        rows = prompts.x.shape[-2]
        return prompts._replace(y=prompts.x[..., np.arange(1, rows + 1).clip(max=rows - 1), :])

    def dense(self, truth: Float[Array, "2*K"]) -> Float[Array, "vocabulary"]:
        ids, probabilities = jnp.split(truth, 2)
        return jnp.zeros(self.outputs).at[ids.astype(jnp.int32)].add(probabilities)

    def validate(self, prompts: Prompt) -> None:
        self.ids("a sequence of the task", np.asarray(prompts.x))
        self.ids("a scored target of the task", np.asarray(prompts.y)[_scored(prompts)])

    def rules(self, prompts: Prompt, truth: Labels) -> Iterator[tuple[bool, str]]:
        ids, probabilities = np.split(truth[_scored(prompts)], 2, axis=-1)
        known = ids.min() >= 0 and ids.max() < self.outputs
        yield known, "probabilities are of ids in the vocabulary"
        yield np.allclose(probabilities.sum(axis=1), 1, atol=2e-3), "true probabilities sum to 1"
        of_target = (probabilities * (ids == prompts.y[_scored(prompts)])).sum(axis=1)
        yield of_target.min() > 0, "each scored target has a true probability above 0"

    def audit(self, prompts: Prompt, truth: Labels) -> Iterator[Check]:
        ids = np.hstack([prompts.x[..., 0], prompts.y[..., 0] * _scored(prompts)])
        share = ((ids < 0) | (ids >= self.outputs)).any(axis=1).mean()
        yield at_most("out_of_range", share, 0, "share of prompts with an id out of range")
