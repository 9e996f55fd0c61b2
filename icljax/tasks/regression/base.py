"""What the scalar regression tasks share."""

import abc
from typing import Literal

import jax
from jaxtyping import Array, Float

from icljax.core import Task
from icljax.core.shapes import Function, Inputs, Key, Outputs, Vector


class Regression(Task):
    """Independent inputs, scored relative to the predictor that always says zero.

    Attributes:
      inputs: N(0, I), or uniform on [−1, 1]^d.
    """

    inputs: Literal["gaussian", "uniform"] = "gaussian"

    @property
    def metric_name(self) -> str:
        """The error is relative only while `signal_power` describes the targets.

        That is unknown for a subclass that changes how they are drawn and inherits `signal_power`.
        """
        steps = {"sample", "sample_function", "sample_inputs", "truth"}
        for cls in type(self).__mro__:
            if vars(cls).keys() & {"signal_power", "weight_power"}:
                return "relative_error"
            if vars(cls).keys() & steps:
                break
        return "normalised_error"

    @property
    def input_variance(self) -> float:
        """The variance of one input coordinate."""
        return 1.0 if self.inputs == "gaussian" else 1 / 3

    @property
    @abc.abstractmethod
    def signal_power(self) -> float:
        """E f(x)², the squared error of always predicting zero."""

    def sample_inputs(self, key: Key, function: Function) -> Inputs:
        if self.inputs == "gaussian":
            return super().sample_inputs(key, function)
        return jax.random.uniform(key, (self.points, self.dim), minval=-1, maxval=1)

    def metric(self, prediction: Outputs, truth: Outputs) -> Float[Array, "N"]:
        return super().metric(prediction, truth) / self.signal_power


def inner(x: Float[Array, "... D"], w: Float[Array, "... D"]) -> Float[Array, "..."]:
    """⟨x, w⟩. Not a matrix product, which an accelerator would round to fewer bits."""
    return (x * w).sum(axis=-1)


def unit_vector(key: Key, active: Vector) -> Vector:
    """A uniform draw from the sphere of the active coordinates."""
    w = jax.random.normal(key, active.shape) * active
    return w / inner(w, w) ** 0.5
