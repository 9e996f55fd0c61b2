"""The one sequence model: pre-norm residual blocks around pluggable mixers."""

from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from icljax.core.fingerprints import is_built_in
from icljax.core.shapes import Hidden, Index, Params
from icljax.models.mixer import TORCH_INIT, Architecture, Mixer, MixerLayer
from icljax.models.stacking import STACKED, Stacking
from icljax.models.taps import Tapped

_MAX_UNROLLED_LAYERS = 12  # A loop over layers compiles sooner, and copies more at each step.


def _norm(architecture: Architecture, name: str, x: Hidden) -> Hidden:
    norm = nn.RMSNorm if architecture.norm == "rms" else nn.LayerNorm
    return norm(epsilon=architecture.norm_epsilon, name=name)(x) if architecture.layer_norm else x


def _hidden_units(arch: Architecture, x: Hidden) -> Float[Array, "T units"]:
    units = arch.mlp_width or 4 * arch.width
    if arch.activation == "swiglu":
        gate, value = jnp.split(arch.dense(2 * units, "expand")(x), 2, axis=-1)
        return nn.silu(gate) * value
    return nn.gelu(arch.dense(units, "expand")(x), approximate=arch.activation == "gelu")


class Block(Tapped):
    """A mixer, then as a rule a feed-forward network, each added to the residual stream.

    Attributes:
      stride: Returns every `stride`-th token, so the MLP skips tokens that are never scored.
    """

    mixer: Mixer
    architecture: Architecture
    stride: int = 1

    @nn.compact
    def __call__(self, x: Hidden, examples: Index | None = None) -> Hidden:
        arch, before = self.architecture, x
        mixer = MixerLayer(self.mixer, arch, examples, name="mixer")
        x = (x + self.tap("mixer_output", mixer(_norm(arch, "mixer_norm", x))))[:: self.stride]
        if self.mixer.mlp:
            read = before[:: self.stride] if arch.parallel else x
            units = _hidden_units(arch, _norm(arch, "mlp_norm", read))
            change = arch.dense(arch.width, "contract", residual=True)(self.tap("mlp", units))
            x = x + self.tap("mlp_output", change)
        return self.tap("residual", x)


class Backbone(Tapped):
    """Maps tokens to one output each. With `Attention` in every block, this is GPT-2.

    Attributes:
      mixers: Cycled over the layers, so two mixers make a hybrid.
      learned_positions: Whether to add a learned vector for each position.
      stride: Returns an output for every `stride`-th token, starting from the first.
      embedding: If set, tokens are ids below `outputs`. A "tied" table is also the read-out.
      loops: Blocks after the first `layers / loops` have no weights of their own, and reuse those.
    """

    mixers: tuple[Mixer, ...]
    architecture: Architecture
    outputs: int
    learned_positions: bool = True
    stride: int = 1
    embedding: Literal["tied", "untied"] | None = None
    loops: int = 1

    @nn.nowrap
    def init(self, *args: Any, **options: Any) -> Any:
        variables, layers = super().init(*args, **options), self.architecture.layers
        for i in range(layers // self.loops, layers):
            del variables["params"][f"block{i}"]  # type: ignore[attr-defined]
        return variables

    @nn.nowrap
    def apply(self, variables: Any, *args: Any, **options: Any) -> Any:  # type: ignore[override]
        own, layers = self.architecture.layers // self.loops, self.architecture.layers
        tied = {f"block{i}": variables["params"][f"block{i % own}"] for i in range(own, layers)}
        return super().apply(
            {**variables, "params": {**variables["params"], **tied}}, *args, **options
        )

    @nn.compact
    def __call__(
        self,
        tokens: Float[Array, "T features"],
        examples: Index | None = None,
        rows: Int[Array, "Q"] | None = None,
        read_out: bool = True,
    ) -> Float[Array, "T E"]:
        """Causal; or, given `examples`, each token sees itself and that many from the start.

        Given `rows`, it computes only those outputs. Without `read_out`, it gives the vectors that
        the outputs are read from.
        """
        arch = self.architecture
        # Small vectors drown in the first block's output, but tied ones must give small logits.
        unit = self.embedding == "untied" and arch.init == "fan_in"
        init = nn.initializers.normal(1.0 if unit else 0.02)
        if self.embedding:
            vectors = jnp.asarray(self.param("vocabulary", init, (self.outputs, arch.width)))
            # An id out of range gives NaN, and not another token's vector.
            x = vectors.at[tokens].get(mode="fill", wrap_negative_indices=False).sum(axis=1)
        else:
            x = nn.Dense(arch.width, kernel_init=TORCH_INIT, name="read_in")(tokens)
        if self.learned_positions:
            table = self.param("positions", init, (arch.tokens, arch.width))
            position: Index | None = self.get_variable("state", "position")
            x = x + (table[: len(x)] if position is None else jnp.asarray(table)[position])
        x = self.tap("embedding", x)
        # New weights, taps, prefixes and states belong to blocks by name.
        by_name = self.is_initializing() or {"prefix", "state"} & set(self.variables)
        looped = 0 if by_name or self.inspected else self.stacking.layers
        if looped:
            x = self._loop(x, examples)
        strides_early = looped < arch.layers and not self.inspected
        for i in range(looped, arch.layers):
            stride = self.stride if strides_early and i == arch.layers - 1 else 1
            x = Block(self.layer_mixers[i], arch, stride, name=f"block{i}")(x, examples)
        x = x if strides_early else x[:: self.stride]
        x = _norm(arch, "final_norm", x if rows is None else x[rows])
        if not read_out:
            return x
        if self.embedding == "tied":
            return self.tap("output", x @ vectors.T)
        last = nn.Dense(self.outputs, kernel_init=TORCH_INIT, name="read_out")
        return self.tap("output", last(x))

    @property
    def layer_mixers(self) -> list[Mixer]:
        """The mixer of each layer."""
        return [self.mixers[i % len(self.mixers)] for i in range(self.architecture.layers)]

    @property
    def stacking(self) -> Stacking:
        """Which blocks run as one loop. None do with a user's mixer, which may read its name."""
        layers, period = self.architecture.layers, len(self.mixers)
        if layers <= _MAX_UNROLLED_LAYERS or not all(is_built_in(type(m)) for m in self.mixers):
            return Stacking()
        return Stacking(period, layers // period)

    @nn.nowrap
    def _loop(self, x: Hidden, examples: Index | None) -> Hidden:
        blocks = [Block(mixer, self.architecture, parent=None) for mixer in self.mixers]

        def cycle(x: Any, weights: Params) -> tuple[Hidden, None]:
            for i, block in enumerate(blocks):
                x = block.apply({"params": weights[str(i)]}, x, examples)
            return x, None

        weights = self.stacking.stack(self.variables["params"], jnp.stack)
        return jax.lax.scan(cycle, x, weights[STACKED])[0]

    @nn.nowrap
    def init_state(self, tokens: int) -> Any:
        """The state before any token, with room for `tokens`. Every mixer must have one."""
        return {"position": jnp.int32(0)} | {
            f"block{i}": {"mixer": {"mixer": (mixer.init_state(self.architecture, tokens),)}}
            for i, mixer in enumerate(self.layer_mixers)
        }

    @nn.nowrap
    def step(
        self, params: Params, state: Any, token: Float[Array, "features"]
    ) -> tuple[Any, Float[Array, "E"]]:
        """The state after one more token, and the output at that token."""
        output, changed = self.apply({**params, "state": state}, token[None], mutable="state")
        return {**changed["state"], "position": state["position"] + 1}, output[0]
