"""A ReLU network, for the encoders and decoders of classic meta-learners."""

import flax.linen as nn
from jaxtyping import Array, Float


class MLP(nn.Module):
    """`layers` hidden layers; with none, an affine map."""

    width: int
    layers: int
    outputs: int

    @nn.compact
    def __call__(self, x: Float[Array, "... features"]) -> Float[Array, "... outputs"]:
        he, spread = nn.initializers.he_normal(), nn.initializers.normal(0.5)
        for i in range(self.layers):
            name = f"hidden{i}" if i else "read_in"
            # Random biases give inputs of few dimensions kinks away from the origin.
            x = nn.relu(nn.Dense(self.width, kernel_init=he, bias_init=spread, name=name)(x))
        small = nn.initializers.variance_scaling(0.1, "fan_in", "normal")
        return nn.Dense(self.outputs, kernel_init=small, name="read_out")(x)
