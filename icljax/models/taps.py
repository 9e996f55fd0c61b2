"""Reading and replacing the values inside a model, by name.

Both go through Flax collections at the root of the model. Where neither is present, as in
training, a tap adds nothing to the program.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from icljax.core import InputError

ACTIVATIONS, PATCHES = "activations", "patches"

# The value to use, or a function that gives it from the model's own.
Patch: TypeAlias = ArrayLike | Callable[[Array], ArrayLike]


class Tapped(nn.Module):
    """A module whose values can be read and replaced. Their names start with that of its block."""

    @property
    def _root(self) -> Any:
        return self.scope.root  # type: ignore[union-attr]

    @property
    def _recording(self) -> bool:
        return not self.is_initializing() and self._root.is_mutable_collection(ACTIVATIONS)

    @property
    def inspected(self) -> bool:
        """Whether any of the model's values is being read or replaced."""
        return self._recording or not self._root.is_collection_empty(PATCHES)

    @nn.nowrap
    def _full_name(self, name: str) -> str:
        return ".".join([*(part for part in self.path if part != "mixer"), name])

    @nn.nowrap
    def wants(self, name: str) -> bool:
        """Whether a value is being read or replaced, and so is worth computing explicitly."""
        return self._recording or self._root.has_variable(PATCHES, self._full_name(name))

    @nn.nowrap
    def tap(self, name: str, x: Array) -> Array:
        """Offers `x` under a name. Go on with the result, which a patch may have replaced."""
        return self._recorded(name, self._patched(name, x))

    @nn.nowrap
    def tap_recurrence(
        self, name: str, update: Callable[[Array, Any], Array], start: Array, inputs: Any
    ) -> Float[Array, "T ..."]:
        """The state after each token, where `update(state, inputs[t])` gives the next.

        The entries that a patch changes are held at their new values, and later states follow
        from them.
        """

        def advance(state: Array, now: tuple[Any, Any]) -> tuple[Array, Array]:
            state = update(state, now[0])
            if now[1]:
                original, patched = now[1]
                # The difference is zero wherever it is used, but it carries a patch's derivative.
                state = jnp.where(patched == original, state + (patched - original), patched)
            return state, state

        states = jax.lax.scan(advance, start, (inputs, ()))[1]
        patched = self._patched(name, states)
        if callable(self._root.get_variable(PATCHES, self._full_name(name))):
            patched = jax.lax.scan(advance, start, (inputs, (states, patched)))[1]
        return self._recorded(name, patched)

    @nn.nowrap
    def _patched(self, name: str, x: Array) -> Array:
        patch = self._root.get_variable(PATCHES, self._full_name(name))
        if patch is None:
            return x
        value = jnp.asarray(patch(x) if callable(patch) else patch, x.dtype)
        if value.ndim and value.shape != x.shape:
            raise InputError(
                f"the patch for {self._full_name(name)} has the shape {list(value.shape)}. Give "
                f"one number, or an array of {list(x.shape)}."
            )
        return jnp.broadcast_to(value, x.shape)

    @nn.nowrap
    def _recorded(self, name: str, x: Array) -> Array:
        if self._recording:
            if self._root.has_variable(ACTIVATIONS, self._full_name(name)):
                raise InputError(f"two values are tapped as {self._full_name(name)}. Rename one.")
            self._root.put_variable(ACTIVATIONS, self._full_name(name), x)
        return x
