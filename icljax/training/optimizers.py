"""Optimizers and learning-rate schedules."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from icljax.core.shapes import Index, Params, Scalar
from icljax.models.stacking import layer_axes
from icljax.training.given_optimizers import given_optimizer
from icljax.training.settings import Train


class Rates(NamedTuple):
    """The fields of `Train` that can be traced, so that one program serves any values."""

    learning_rate: Any
    weight_decay: Any
    clip: Any
    steps: Any
    warmup_steps: Any

    @classmethod
    def of(cls, train: Train) -> "Rates":
        """Those of some settings."""
        warmup_steps = min(int(train.warmup * train.steps), train.steps - 1)
        return cls(train.learning_rate, train.weight_decay, train.clip, train.steps, warmup_steps)


def schedule(train: Train, rates: Rates | None = None) -> optax.Schedule:
    """The learning rate at each step, counted from 0."""
    peak, _, _, steps, warmup = rates or Rates.of(train)
    if train.schedule == "constant":
        return optax.constant_schedule(peak)

    # optax's own warm-up and cosine take no traced number of steps.
    def rate(step: Index) -> Scalar:
        decayed = jnp.minimum((step - warmup) / (steps - warmup), 1)
        cosine = (1 + jnp.cos(jnp.pi * decayed)) / 2
        return peak * jnp.where(step < warmup, (step + 1) / (warmup + 1), cosine)

    return rate


def optimizer(train: Train, rates: Rates | None = None) -> optax.GradientTransformationExtraArgs:
    """Clipping, then the update. Weight decay applies to matrices only.

    `rates` replace those of `train`, but a weight decay or a clip of 0 in `train` stays off.
    """
    rate, (_, decay, clip, *_) = schedule(train, rates), rates or Rates.of(train)
    decay = decay if train.weight_decay else 0.0
    if train.optimizer == "muon":
        # Updates scaled to Adam's typical size let one rate serve both kinds of weight.
        update = optax.contrib.muon(
            rate,
            weight_decay=decay,
            consistent_rms=0.2,
            muon_weight_dimension_numbers=_hidden_matrices,
        )
    elif train.optimizer == "adamw":
        update = optax.adamw(rate, weight_decay=decay, mask=_matrices)
    elif train.optimizer in ("adam", "sgd"):
        update = getattr(optax, str(train.optimizer))(rate)
    else:
        update = given_optimizer(str(train.optimizer), rate)
    return optax.chain(optax.clip_by_global_norm(clip) if train.clip else optax.identity(), update)


def clipped(update: optax.GradientTransformation, norm: float) -> optax.GradientTransformation:
    """`update`, on gradients scaled down to at most `norm`; 0 sets no limit."""
    return optax.chain(optax.clip_by_global_norm(norm) if norm else optax.identity(), update)


def _matrices(params: Params) -> Params:
    return jax.tree.map_with_path(lambda path, w: w.ndim - layer_axes(path) > 1, params)


def _hidden_matrices(params: Params) -> Params:
    """Muon takes the hidden dense kernels. Embeddings, the readout and vectors go to Adam."""

    def axes(path: tuple[Any, ...], w: jax.Array) -> Any:
        *parents, name = jax.tree_util.keystr(path, simple=True, separator="/").split("/")
        first = layer_axes(path)
        hidden = (
            name == "kernel"
            and w.ndim == first + 2
            and w.size
            and not {"read_in", "read_out"} & set(parents)
        )
        return optax.contrib.MuonDimensionNumbers(first, first + 1) if hidden else None

    return jax.tree.map_with_path(axes, params)
