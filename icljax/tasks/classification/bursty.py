"""Bursty classes, which can be learned in context or in the weights: Reddy 2024."""

from typing import Annotated, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from icljax.core import FieldError, Prompt, Range, Sample, register, stream
from icljax.core.limits import Dimension, Fraction, Length, NonNegative, Seed
from icljax.core.shapes import Domain, Index, Inputs, Key, Outputs, Vector
from icljax.tasks.classification.synthetic import Classification


class Items(NamedTuple):
    """The mean and the label of each row's class."""

    means: Float[Array, "N D"]
    labels: Int[Array, "N"]


@register("bursty_classes")
class BurstyClasses(Classification):
    """Noisy items of a fixed set of item classes, each with a fixed label, and then one query.

    Only the query is scored. Item class k has a mean from N(0, I/d), and the label k mod `classes`.
    An item is (mean + ε η) / √(1 + ε²), with η from N(0, I/d). After Chan et al. 2022.

    Attributes:
      classes: The number of labels, L.
      item_classes: K. Class k, counted from 1, has the weight k to the power of −`zipf`.
      burst: A bursty prompt holds each of its classes this many times, and the query is from one
        of them. With 0, all rows are independent.
      bursty_share: The chance that a prompt is bursty.
      spread: ε.
      test: "new_classes" and "changed_labels" can be solved only in context. Under "in_weights"
        the query's class is absent from the context, so only the weights can know its label.
      seed: Decides the classes' means.
    """

    dim: Dimension = 63
    points: Length = 9
    classes: Annotated[int, Range(2, 1024)] = 32
    item_classes: Annotated[int, Range(2, 2**20)] = 1024
    burst: Annotated[int, Range(0, 16383)] = 2
    bursty_share: Fraction = 1.0
    zipf: Annotated[float, Range(0, 8)] = 0.0
    spread: NonNegative = 0.1
    test: Literal["none", "new_classes", "changed_labels", "in_weights"] = "none"
    seed: Seed = 0

    references = ("fixed_protonet",)

    def check(self) -> None:
        super().check()
        if self.burst and (self.points - 1) % self.burst:
            raise FieldError("burst", f"must divide the {self.points - 1} examples, or be 0.")
        if self._in_context and not self.burst:
            raise FieldError("burst", "an in-context test needs the query's class. Set it above 0.")

    @property
    def _in_context(self) -> bool:
        return self.test in ("new_classes", "changed_labels")

    def _draw_classes(self, key: Key) -> Int[Array, "N"]:
        """The item class of each row."""
        keys, examples, count = jax.random.split(key, 4), self.points - 1, self.item_classes
        drawn = jax.random.randint(keys[0], (self.points,), 0, count)
        if self.zipf:
            weights = jnp.arange(1.0, count + 1) ** -self.zipf
            drawn = jax.random.choice(keys[0], count, (self.points,), p=weights / weights.sum())
        if self.test == "in_weights":
            other = (drawn[-1] + jax.random.randint(keys[1], (examples,), 1, count)) % count
            return drawn.at[:-1].set(jnp.where(drawn[:-1] == drawn[-1], other, drawn[:-1]))
        if not self.burst:
            return drawn
        groups = jax.random.permutation(keys[1], jnp.arange(examples) // self.burst)
        bursty = drawn[jnp.append(groups, 0)]
        is_bursty = self._in_context | jax.random.bernoulli(keys[2], self.bursty_share)
        return jnp.where(is_bursty, bursty, drawn)

    def sample_function(self, key: Key, domain: Domain, active: Vector) -> Items:
        class_key, mean_key, label_key = jax.random.split(key, 3)
        classes, labels = self._draw_classes(class_key), jnp.arange(self.classes)
        if self.test != "new_classes":
            mean_key = stream(self.seed, "item classes")
        if self._in_context:
            labels = jax.random.permutation(label_key, labels)

        def mean(k: Array) -> Vector:
            return jax.random.normal(jax.random.fold_in(mean_key, k), (self.dim,)) / self.dim**0.5

        return Items(jax.vmap(mean)(classes) * active, labels[classes % self.classes])

    def sample_inputs(self, key: Key, function: Items) -> Inputs:
        noise = jax.random.normal(key, function.means.shape) / self.dim**0.5
        return (function.means + self.spread * noise) / (1 + self.spread**2) ** 0.5

    def truth(self, function: Items, x: Inputs) -> Outputs:
        """The label of the nearest of the prompt's classes."""
        distances = jnp.sum((x[:, None] - function.means) ** 2, axis=-1)
        return jax.nn.one_hot(function.labels[distances.argmin(axis=1)], self.classes)

    def sample(
        self, key: Key, domain: Domain = None, *, n: Index | None = None, dims: Index | None = None
    ) -> Sample:
        sample = super().sample(key, domain, n=n, dims=dims)
        if n is not None:  # A shorter prompt keeps the query, and an example of its label.
            earlier = sample.function.labels[:-1] == sample.function.labels[-1]
            places, first = jnp.arange(self.points), jnp.argmax(earlier)
            order = jnp.roll(places, jnp.where(earlier.any(), jnp.minimum(n - 2 - first, 0), 0))
            order = jnp.where(places == n - 1, self.points - 1, order)
            x, y, truth = (rows[order] for rows in (*sample.prompt[:2], sample.truth))
            sample = sample._replace(prompt=sample.prompt._replace(x=x, y=y), truth=truth)
        query = jnp.arange(self.points) == sample.prompt.n - 1
        return sample._replace(prompt=sample.prompt._replace(scored=query.astype(float)))

    @staticmethod
    def induction_pattern(prompt: Prompt) -> Float[Array, "2*N 2*N"]:
        """For interleaved tokens: the query's attention to its own label, less that to wrong ones.

        The wrong labels are weighed so that even attention scores 0.
        """
        right = prompt.y[:-1] @ prompt.y[-1]
        weights = right - (1 - right) * right.sum() / (1 - right).sum().clip(1)
        return jnp.zeros((2 * len(prompt.y),) * 2).at[-2, 1:-2:2].set(weights)
