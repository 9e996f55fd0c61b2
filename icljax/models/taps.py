"""Reading and replacing the values inside a model, by name.

Both go through Flax collections at the root of the model. Where neither is present, as in
training, a tap adds nothing to the program. A learner of the user's applies its modules itself, so
`tapping` stands in for those collections.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType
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

_OUTSIDE: contextvars.ContextVar[tuple[Mapping[str, Patch], dict[str, Array] | None]]
_OUTSIDE = contextvars.ContextVar("taps", default=(MappingProxyType({}), None))


@contextlib.contextmanager
def tapping(patches: Mapping[str, Patch], found: dict[str, Array] | None = None) -> Iterator[None]:
    """Within it, every tap applies these patches, and adds its value to `found`."""
    token = _OUTSIDE.set((patches, found))
    try:
        yield
    finally:
        _OUTSIDE.reset(token)


class Tapped(nn.Module):
    """A module whose values can be read and replaced. Their names start with that of its block."""

    @property
    def _root(self) -> Any:
        return self.scope.root  # type: ignore[union-attr]

    @property
    def _recording(self) -> bool:
        asked = _OUTSIDE.get()[1] is not None or self._root.is_mutable_collection(ACTIVATIONS)
        return asked and not self.is_initializing()

    @property
    def inspected(self) -> bool:
        """Whether any of the model's values is being read or replaced."""
        patched = _OUTSIDE.get()[0] or not self._root.is_collection_empty(PATCHES)
        return self._recording or bool(patched)

    @nn.nowrap
    def _patch(self, name: str) -> Patch | None:
        name = self._full_name(name)
        return _OUTSIDE.get()[0].get(name, self._root.get_variable(PATCHES, name))

    @nn.nowrap
    def _full_name(self, name: str) -> str:
        return ".".join([*(part for part in self.path if part != "mixer"), name])

    @nn.nowrap
    def wants(self, name: str) -> bool:
        """Whether a value is being read or replaced, and so is worth computing explicitly."""
        return self._recording or self._patch(name) is not None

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
        if callable(self._patch(name)):
            patched = jax.lax.scan(advance, start, (inputs, (states, patched)))[1]
        return self._recorded(name, patched)

    @nn.nowrap
    def _patched(self, name: str, x: Array) -> Array:
        patch = self._patch(name)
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
            name, found = self._full_name(name), _OUTSIDE.get()[1]
            if name in (found or ()) or self._root.has_variable(ACTIVATIONS, name):
                raise InputError(f"two values are tapped as {name}. Rename one.")
            if found is None:
                self._root.put_variable(ACTIVATIONS, name, x)
            else:
                found[name] = x
        return x
