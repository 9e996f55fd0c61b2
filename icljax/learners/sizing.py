"""The size of a learner, and giving different architectures the same number of weights."""

import bisect
import contextlib
import math
from collections.abc import Iterator
from typing import Any, TypeVar, cast

import jax

from icljax.core import FieldError, Learner, kind_of
from icljax.core.shapes import Params
from icljax.learners.neural.in_context import InContext
from icljax.runtime.edits import cached_until_edited

Sized = TypeVar("Sized", bound=Learner)


@cached_until_edited
def weight_shapes(learner: Learner) -> Params:
    """A learner's parameters as shapes only, at no cost in memory."""
    return jax.eval_shape(lambda: learner.init(jax.random.key(0)))


def count_parameters(learner: Learner) -> int:
    """The number of weights."""
    return sum(leaf.size for leaf in jax.tree.leaves(weight_shapes(learner)))


def skips_optimisation(learner: Learner, passes: int) -> bool:
    """Whether this many passes over a prompt take a CPU about a second at most."""
    rows = learner.task.points
    # A row's sampling and its attention to the others, in weights that would cost as much.
    besides = 4096 + 64 * rows
    return passes * rows * (count_parameters(learner) + besides) <= 1e9


def sized(model: Sized, parameters: int, tolerance: float = 0.05) -> Sized:
    """`model` with its width changed to have `parameters` weights, within `tolerance`.

    For a sequence model, rounder widths run faster, so the roundest that fits is taken. Its depth
    changes, by up to three layers, only if no width fits.
    """
    if not parameters >= 1:
        raise FieldError("parameters", f"must be at least 1, not {parameters}.")
    if not hasattr(model, "width"):
        name = kind_of(type(model))
        raise FieldError("parameters", f"{name!r} has no width to change. Size it by hand.")
    nearest: Learner = model

    def miss(candidate: Learner) -> float:
        return abs(count_parameters(candidate) / parameters - 1)

    sequence = isinstance(model, InContext)
    for candidate in (_sequence_models if sequence else _networks)(model, parameters, tolerance):
        if miss(candidate) <= tolerance:
            return cast(Sized, candidate)
        nearest = min(nearest, candidate, key=miss)
    raise FieldError(
        "parameters",
        f"no width comes within {tolerance:.0%} of {parameters:,} weights; the nearest has "
        f"{count_parameters(nearest):,}. Change the budget, or the layers or heads.",
    )


def _networks(model: Any, parameters: int, tolerance: float) -> Iterator[Learner]:
    """The learner at the widths around the budget, the nearer first."""
    step = getattr(model, "heads", 1)
    widths = range(step, 2**16, step)
    above = bisect.bisect(
        widths, parameters, key=lambda w: count_parameters(model.replace(width=w))
    )
    around = [model.replace(width=width) for width in widths[max(above - 1, 0) : above + 1]]
    yield from sorted(around, key=lambda candidate: abs(count_parameters(candidate) - parameters))


def _sequence_models(model: Any, parameters: int, tolerance: float) -> Iterator[Learner]:
    depths = (model.layers + change for change in (0, 1, -1, 2, -2, 3))
    for layers in (n for n in depths if n >= min(model.layers, len(model.mixers))):
        ideal = _ideal_width(model.replace(layers=layers), parameters)
        for step in (16, 8, 4, model.heads, 1):
            width = max(1, round(ideal / step)) * step
            if abs(width / ideal - 1) > 2 * tolerance and step not in (model.heads, 1):
                continue
            with contextlib.suppress(FieldError):  # A mixer may refuse this width.
                yield model.replace(layers=layers, width=width)


def _ideal_width(model: InContext, parameters: int) -> float:
    """Fits weights = a width² + b width + c at three widths, and solves it."""
    unit, cycle = math.lcm(16, model.width), len(model.mixers)

    def weights(width: int) -> float:
        """Extrapolates from one and two cycles of mixers, since a deep model is slow to trace."""
        once, twice = (
            count_parameters(model.replace(width=width, layers=i * cycle)) for i in (1, 2)
        )
        return once + (twice - once) * (model.layers / cycle - 1)

    one, two, three = (weights(i * unit) for i in (1, 2, 3))
    a = (three - 2 * two + one) / 2
    b = two - one - 3 * a
    spare = max(parameters - (one - a - b), 1)
    return unit * 2 * spare / (b + math.sqrt(b**2 + 4 * a * spare))
