"""What can be read linearly from each layer of a model."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from icljax.analysis.recording import opened, record
from icljax.core import InputError, Sample, Task, stream
from icljax.core.errors import unknown
from icljax.core.limits import checked_count
from icljax.core.shapes import Params
from icljax.core.task import DomainList, Part
from icljax.evaluation import Estimate, estimate
from icljax.learners import InContext
from icljax.learners.neural.inspection import Inspectable, sequence_model
from icljax.runtime.programs import Program

Features = Float[np.ndarray, "prompts T W"]
Values = Float[np.ndarray, "prompts K"]

_PENALTY = 1e-6  # A share of the features' mean variance.
_POOLING_ROUNDS = 8
_MAX_TOKENS = 1024
_TARGETS = ("label", "function")


class Probes(NamedTuple):
    """R² on held-out prompts for the embedding, and then after each block.

    For a model of the user's, there is one for each tapped value, in their order.
    """

    model: list[Estimate]
    control: list[Estimate]


def _streams(learner: Inspectable, activations: dict[str, Array]) -> list[Array]:
    """The residual stream after 0, 1, … blocks, as a layer of the model would read it.

    For a model of the user's, it is every tapped value.
    """
    if not isinstance(learner, InContext):
        return [value for name, value in activations.items() if name != "output"]
    names = ["embedding", *(f"block{i}.residual" for i in range(learner.depth))]
    streams = [activations[name] for name in names]
    mean = 0.0 if learner.norm == "rms" else None
    norm = functools.partial(jax.nn.standardize, mean=mean, epsilon=learner.norm_epsilon)
    return list(map(norm, streams)) if learner.layer_norm else streams


def _ridge(x: Float[np.ndarray, "rows F"], y: Values) -> tuple[np.ndarray, np.ndarray]:
    """Weights and an intercept, in float64."""
    x_mean, y_mean = x.mean(axis=0, dtype=float), y.mean(axis=0, dtype=float)
    x = x - x_mean
    gram = x.T @ x
    gram += (_PENALTY * gram.diagonal().mean() + 1e-30) * np.eye(len(gram))
    weights = np.linalg.solve(gram, x.T @ (y - y_mean))
    return weights, y_mean - x_mean @ weights


def _pooled_probe(x: Features, y: Values, start: np.ndarray) -> Callable[[Features], Values]:
    """Σₜ αₜ xₜ W + b, fitted by least squares for W and for the pooling α in turn."""
    pooling, centred = start, x - x.mean(axis=0)
    for _ in range(_POOLING_ROUNDS * (x.shape[1] > 1)):
        by_token = centred @ _ridge(pooling @ x, y)[0]
        rows = by_token.swapaxes(1, 2).reshape(-1, x.shape[1])
        pooling = _ridge(rows, (y - y.mean(axis=0)).reshape(-1, 1))[0][:, 0]
    weights, intercept = _ridge(pooling @ x, y)
    return lambda x: pooling @ x @ weights + intercept


def _held_out_r2(x: Features, y: Values, listed: DomainList | None) -> Estimate:
    """Fits on the first half of the prompts, from two starts, and scores on the second."""
    half, tokens = len(x) // 2, x.shape[1]
    starts = np.ones(tokens), np.eye(tokens)[-1]
    fits = [_pooled_probe(x[:half], y[:half], start) for start in starts]
    best = min(fits, key=lambda fit: np.mean((fit(x[:half]) - y[:half]) ** 2))
    errors = np.mean((best(x[half:]) - y[half:]) ** 2, axis=1)
    if listed:
        units = np.arange(half) % listed.count
        errors = np.bincount(units, errors) / np.bincount(units)
    r2 = 1 - errors[None] / y[half:].var(axis=0).mean()
    return estimate(r2, listed.unit if listed else "prompts")


def _features_and_target(
    learner: Inspectable, sample: Sample, activations: dict[str, Array], target: Any, pooled: bool
) -> tuple[list[Array], Array]:
    rows = len(sample.prompt.x)
    query = jnp.max(jnp.arange(rows) * (sample.prompt.weights > 0))

    def up_to_query(x: Array) -> Array:
        stride, odd = divmod(len(x), rows) if x.ndim > 1 else (0, 1)
        if odd and learner.task.most_scored:
            raise InputError("on this task a probe needs taps with a row for each token.")
        if odd:  # It has no axis of tokens.
            return x.reshape(1, -1)
        # Any token after the last query's holds its label.
        tokens = stride * query - jnp.arange(stride * (rows - 1) + 1 if pooled else 1)[::-1]
        return x.reshape(len(x), -1)[tokens] * (tokens >= 0)[:, None]

    layers = list(map(up_to_query, _streams(learner, activations)))
    if callable(target):
        return layers, jnp.ravel(target(sample))
    if target == "label":
        return layers, learner.task.target.dense(sample.truth[query])
    if sample.function is None:
        raise InputError("this task has no latent function. Probe for the label.")
    return layers, ravel_pytree(sample.function)[0]


def probe(
    model: Any,
    target: str | Callable[[Sample], Array] = "label",
    task: Task | None = None,
    *,
    control: Any = None,
    pooled: bool = True,
    prompts: int = 4096,
    seed: int = 0,
) -> Probes:
    """How well a linear probe reads a target from each layer, beside the same for a control.

    Args:
      model: What `icljax.train` gave, or `(learner, params)`.
      target: "label" is the last row's noiseless label, and "function" the task's latent function,
        such as the weights w. It may also be a JAX function of a `Sample`. On tokens, the last
        query is the last scored position, and its label is its true distribution.
      task: By default, the model's own.
      control: Another model, such as one trained on a single function. By default, this one's
        architecture before any training.
      pooled: Reads a learned weighted sum of the tokens up to the last query, as Akyürek et al.
        2023 do. Otherwise it reads that query's token alone.
      prompts: How many prompts each probe is fitted on. It is scored on as many others.
      seed: Decides the prompts.
    """
    if not callable(target) and target not in _TARGETS:
        raise InputError(unknown("target", target, _TARGETS))
    learner, _ = opened(model)
    prompts, task = checked_count("prompts", prompts, 8), task or learner.task
    if target == "label" and task.target.vocabulary > _MAX_TOKENS:
        raise InputError(
            f"a probe of the label fits each of at most {_MAX_TOKENS:,} tokens. Pass a function "
            "of the sample as the target."
        )
    if control is None:
        init = functools.partial(InContext.init, learner) if learner.comes_trained else learner.init  # type: ignore[arg-type]
        control = learner, Program(init, learner)(stream(seed, "control"))
    # A new function each time, since a user's may have been edited.
    wanted = (lambda sample: target(sample)) if callable(target) else target
    listed, key, scores = task.data_part().domain_list, stream(seed, "probe"), []

    def read(subject: Any, task: Task, count: int) -> Any:
        return record(subject, task, _features_and_target, key, count, wanted, pooled)

    for subject in (model, control):
        if listed:  # It must not be scored where it was fitted.
            fitted: Part = "train" if task == task.data_part("validation") else "validation"
            parts = (read(subject, task.data_part(p), prompts) for p in (fitted, None))
            layers, y = jax.tree.map(lambda *halves: np.concatenate(halves), *parts)
        else:
            layers, y = read(subject, task, 2 * prompts)
        if not (y.size and np.isfinite(y).all() and np.ptp(y.astype(float), axis=0).any()):
            raise InputError("the target must be finite, and vary between prompts. Pass another.")
        scores.append([_held_out_r2(x, y.astype(float), listed) for x in layers])
    return Probes(*scores)


def _at_queries(learner: Any, sample: Sample, activations: dict[str, Array]) -> Any:
    rows = slice(-1, None) if learner.order_invariant else slice(None)
    every = learner.layers if learner.loops > 1 else 1
    streams = _streams(learner, activations)[every::every]
    layers = [x[:: learner.tokenizer.stride][rows] for x in streams]
    return layers, sample.truth[rows], sample.prompt.weights[rows] > 0


def read_outs(
    model: Any, task: Task | None = None, *, fit: bool = True, prompts: int = 4096, seed: int = 0
) -> dict[str, tuple[InContext, Params]]:
    """The model cut short after each block, as "layer 1" and so on: Fu et al. 2024.

    Each is a `(learner, params)` that `evaluate` and `agreement` score on prompts of their own.
    A looped model is cut after each loop, as "loop 1" and so on.

    Args:
      model: What `icljax.train` gave, or `(learner, params)`.
      task: By default, the model's own.
      fit: Gives each a new linear read-out, by least squares on the noiseless labels. Otherwise
        each keeps the model's own, which is the "logit lens".
      prompts: How many the read-outs are fitted on.
      seed: Decides those prompts.
    """
    learner, params = sequence_model(*opened(model))
    part, count = ("loop", learner.loops) if learner.loops > 1 else ("layer", learner.layers)
    cut = {f"{part} {n}": learner.replace(**{f"{part}s": n}) for n in range(1, count + 1)}
    if not fit:
        return {name: (shorter, params) for name, shorter in cut.items()}
    if learner.task.target.vocabulary:
        raise InputError("least squares cannot fit a read-out of tokens. Pass fit=False.")
    key, prompts = stream(seed, "read-out"), checked_count("prompts", prompts, 8)
    task = (task or learner.task).data_part("validation")  # They will be scored on the test.
    layers, y, scored = record(model, task, _at_queries, key, prompts)
    plain_norm = {"scale": jnp.ones(learner.width), "bias": jnp.zeros(learner.width)}
    fitted = {}
    for (name, shorter), x in zip(cut.items(), layers, strict=True):
        kernel, bias = map(jnp.asarray, _ridge(x[scored], y[scored]))
        head = {"final_norm": plain_norm, "read_out": {"kernel": kernel, "bias": bias}}
        weights = {**params, "params": {**params["params"], **head}}
        fitted[name] = shorter.replace(components=0), weights
    return fitted
