"""Optimizers and learning-rate schedules."""

from typing import Any

import jax
import optax

from icljax.core.shapes import Params
from icljax.training.settings import Train


def schedule(train: Train) -> optax.Schedule:
    """The learning rate at each step, counted from 0."""
    if train.schedule == "constant":
        return optax.constant_schedule(train.learning_rate)
    warmup = min(int(train.warmup * train.steps), train.steps - 1)
    peak = train.learning_rate
    return optax.warmup_cosine_decay_schedule(peak / (warmup + 1), peak, warmup, train.steps)


def optimizer(train: Train) -> optax.GradientTransformation:
    """Clipping, then the update. Weight decay applies to matrices only."""
    rate, decay = schedule(train), train.weight_decay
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
    else:
        update = optax.adam(rate)
    return clipped(update, train.clip)


def clipped(update: optax.GradientTransformation, norm: float) -> optax.GradientTransformation:
    """`update`, on gradients scaled down to at most `norm`; 0 sets no limit."""
    return optax.chain(optax.clip_by_global_norm(norm) if norm else optax.identity(), update)


def _matrices(params: Params) -> Params:
    return jax.tree.map(lambda w: w.ndim > 1, params)


def _hidden_matrices(params: Params) -> Params:
    """Muon takes the hidden dense kernels. Embeddings, the readout and vectors go to Adam."""

    def axes(path: tuple[Any, ...], w: jax.Array) -> Any:
        *parents, name = jax.tree_util.keystr(path, simple=True, separator="/").split("/")
        hidden = (
            name == "kernel"
            and w.ndim == 2
            and w.size
            and not {"read_in", "read_out"} & set(parents)
        )
        return optax.contrib.MuonDimensionNumbers() if hidden else None

    return jax.tree.map_with_path(axes, params)
