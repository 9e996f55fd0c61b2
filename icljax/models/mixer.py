"""The part of a block that moves information between tokens."""

import abc
from typing import Annotated, Any, ClassVar, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from icljax.core import FieldError, InputError, Node, Range
from icljax.core.shapes import Hidden, Index
from icljax.kernels.convolution import short_convolution
from icljax.kernels.rows import rows_times
from icljax.models.taps import Tapped

Taps = Annotated[int, Range(1, 64)]

# PyTorch's default, which the authors of each model leave in place for some of its layers.
TORCH_INIT = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")


def _product(x: Array, w: Array, *_: object, **__: object) -> Array:
    return rows_times(x, w)


class Architecture(Node):
    """What every layer of one backbone shares.

    Attributes:
      tokens: The longest sequence.
      init: "fan_in" draws weights with variance 1 / inputs; "gpt2" with deviation 0.02.
      dtype: The precision of matrix products. Weights and the residual stream stay float32.
      layer_norm: Whether each mixer, each MLP and the read-out normalise their input.

    `InContext` describes the other fields.
    """

    width: int
    heads: int
    layers: int
    tokens: int
    init: Literal["fan_in", "gpt2"] = "fan_in"
    dtype: Literal["float32", "bfloat16"] = "float32"
    layer_norm: bool = True
    norm: Literal["layer", "rms"] = "layer"
    norm_epsilon: float = 1e-5
    activation: Literal["gelu", "exact_gelu", "swiglu"] = "gelu"
    mlp_width: int | None = None
    biases: bool = True
    parallel: bool = False

    def dense(
        self, features: int, name: str, *, residual: bool = False, bias: bool = True
    ) -> nn.Dense:
        """A linear layer. One that writes to the `residual` stream starts smaller, as in GPT-2."""
        variance = 1 / (2 * self.layers) if residual else 1.0
        kernel_init = nn.initializers.normal(0.02 * variance**0.5)
        if self.init == "fan_in":
            kernel_init = nn.initializers.variance_scaling(variance, "fan_in", "normal")
        dtype = jnp.bfloat16 if self.dtype == "bfloat16" else None
        bias = bias and self.biases
        return nn.Dense(
            features, bias, kernel_init=kernel_init, dtype=dtype, dot_general=_product, name=name
        )

    def require_whole_heads(self) -> None:
        """Raises `FieldError` unless the heads divide the width."""
        if self.width % self.heads:
            nearest = max(1, round(self.width / self.heads)) * self.heads
            raise FieldError(
                "heads",
                f"{self.heads} heads do not divide the width, {self.width}. "
                f"Change the heads, or use a width such as {nearest}.",
            )


class Mixer(Node, abc.ABC):
    """A causal map of one sequence. Its fields are its options in a config.

    It may also define `init_state` and `step`, which do the same a token at a time. `predict` then
    reads a context once, however many queries follow it. `layer.tap(name, x)` lets a user read and
    replace one of its values.

    Attributes:
      mlp: Whether a feed-forward network follows it in its block.
      any_length: False if it relies on `architecture.tokens` being the longest sequence.
    """

    family: ClassVar[str] = "mixer"
    any_length: ClassVar[bool] = True

    mlp: bool = True

    @property
    def reads_sets(self) -> bool:
        """Whether it obeys `layer.context`, and so can serve the set encoding."""
        return False

    def check_architecture(self, architecture: Architecture) -> None:
        """Raises `FieldError` for sizes that this mixer cannot work with."""

    @abc.abstractmethod
    def __call__(self, layer: "MixerLayer", x: Hidden) -> Hidden:
        """Runs inside the compact Flax module `layer`: make sublayers and `layer.param` here."""

    def init_state(self, architecture: Architecture, tokens: int) -> Any:
        """A tree of arrays that stands for an empty sequence, with room for `tokens` tokens."""
        raise NotImplementedError

    def step(self, layer: "MixerLayer", state: Any, x: Hidden) -> tuple[Any, Hidden]:
        """The next state and the output for one more token, `x[1, width]`."""
        raise NotImplementedError

    @property
    def has_state(self) -> bool:
        """Whether `init_state` and `step` are defined, and no subclass has changed `__call__`."""
        members = (vars(cls) for cls in type(self).__mro__)
        newest = next(names for names in members if names.keys() & {"step", "__call__"})
        return callable(newest.get("step")) and type(self).init_state is not Mixer.init_state

    def state_size(self, architecture: Architecture, tokens: int) -> int:
        """How many real numbers it keeps to read `tokens` tokens one by one.

        With no state of its own, it must keep all its inputs.
        """
        if not self.has_state:
            return tokens * architecture.width
        state = jax.tree.leaves(jax.eval_shape(lambda: self.init_state(architecture, tokens)))
        return sum(part.size for part in state if jnp.issubdtype(part.dtype, jnp.inexact))


class MixerLayer(Tapped):
    """Holds a mixer's weights, and feeds it the prefix of prefix tuning, if there is one.

    Given variables of the collection "state", it takes one `step` and updates them.

    Attributes:
      examples: Under the set encoding, how many tokens are examples; None for a causal model.
    """

    mixer: Mixer
    architecture: Architecture
    examples: Index | None = None

    @property
    def context(self) -> Index | None:
        """Under the set encoding, a token sees itself and this many tokens from the start."""
        if self.examples is None:
            return None
        return self.examples + len(self.get_variable("prefix", "tokens", ()))

    @nn.compact
    def __call__(self, x: Hidden) -> Hidden:
        if self.has_variable("state", "mixer"):
            state: Any = self.get_variable("state", "mixer")[0]
            state, y = self.mixer.step(self, state, x)
            self.put_variable("state", "mixer", (state,))
            return y
        prefix = self.get_variable("prefix", "tokens", x[:0])
        y = self.mixer(self, tokens := jnp.concatenate([prefix, x]))
        if jnp.shape(y) != tokens.shape:
            shapes = f"{list(tokens.shape)}, not {list(jnp.shape(y))}"
            raise InputError(f"{type(self.mixer).__name__} must return [tokens, width]: {shapes}.")
        return y[len(prefix) :]


class ShortConvolution(nn.Module):
    """A causal depthwise convolution with a bias, with which a mixer looks a few tokens back."""

    taps: int

    @nn.compact
    def __call__(self, x: Hidden) -> Hidden:
        taps = self.param("taps", TORCH_INIT, (self.taps, x.shape[1]))
        return short_convolution(x, taps) + self.param("bias", nn.initializers.zeros, x.shape[1:])

    def step(self, earlier: Hidden, x: Hidden) -> tuple[Hidden, Hidden]:
        """Given the `taps − 1` tokens before `x`, those before the next token, and the output."""
        window = jnp.concatenate([earlier, x.astype(earlier.dtype)])
        return window[1:], self(window.astype(x.dtype))[-1:]
