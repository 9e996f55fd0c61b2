"""The values inside a model, and replacing them, as pure functions."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array

from icljax.core import InputError, Learner, Prompt, kind_of
from icljax.core.errors import unknown
from icljax.core.shapes import Answers, Key, Outputs, Params, Queries
from icljax.core.task import blank_prompt
from icljax.learners.neural.in_context import InContext
from icljax.learners.sizing import weight_shapes
from icljax.models.taps import PATCHES, Patch, tapping


class WithTaps(Learner):
    """A user's learner whose Flax modules are `Tapped`. Its weights go beside any patches."""

    base: Learner

    @property
    def max_context(self) -> int | None:
        return self.base.max_context

    def init(self, key: Key) -> Params:
        return {"base": self.base.init(key)}

    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        with tapping(params.get(PATCHES, {})):
            return self.base.predict(params["base"], prompt, x_query)

    def prequential(self, params: Params, prompt: Prompt) -> Outputs:
        with tapping(params.get(PATCHES, {})):
            return self.base.prequential(params["base"], prompt)

    def activations(self, params: Params, prompt: Prompt) -> dict[str, Array]:
        """Those of its own `prequential` if it has one, or else of predicting the last row."""
        found: dict[str, Array] = {}
        last = len(prompt.x) - 1
        with tapping(params.get(PATCHES, {}), found):
            if type(self.base).prequential is Learner.prequential:
                context = prompt.first(last).zero_padded()
                output = self.base.predict(params["base"], context, prompt.x[last:])
            else:
                output = self.base.prequential(params["base"], prompt._replace(n=last + 1))
        if not found:
            name = kind_of(type(self.base))
            raise InputError(f"{name!r} has no taps to look into. Use an 'icl', or self.tap.")
        try:
            return {name: value + 0 for name, value in ({"output": output} | found).items()}
        except jax.errors.UnexpectedTracerError:
            raise InputError("a tap inside vmap or scan cannot be read. Tap its result.") from None


Inspectable = InContext | WithTaps


def inspectable(learner: Learner, params: Params) -> tuple[Inspectable, Params]:
    """The learner in a form that has `activations`, with any adapter merged into its weights."""
    learner, params = learner.unwrapped(params)
    if isinstance(learner, Inspectable):
        return learner, params
    return WithTaps(task=learner.task, base=learner), {"base": params}


def sequence_model(learner: Learner, params: Params) -> tuple[InContext, Params]:
    """The sequence model that a learner is or holds, with any adapter merged into its weights."""
    model, params = inspectable(learner, params)
    if isinstance(model, WithTaps):
        raise InputError(f"{kind_of(type(model.base))!r} has no blocks to look into. Use an 'icl'.")
    return model, params


def patched(
    learner: Learner, params: Params, patches: Mapping[str, Patch]
) -> tuple[Inspectable, Params]:
    """A `(learner, params)` that runs with some values replaced, and that `evaluate` takes.

    A patch is an array of the value's shape, one number, or a function of the model's own value.
    """
    model, params = inspectable(learner, params)
    if not isinstance(patches, Mapping):
        raise InputError('patches must be a dict by name, as in {"block0.mlp": 0.0}.')
    if not patches:
        return model, params
    known = jax.eval_shape(model.activations, weight_shapes(model), blank_prompt(model.task, 2))
    added: dict[str, object] = {}
    for name, patch in patches.items():
        if name not in known:
            raise InputError(unknown("activation", name, known))
        if callable(patch):  # `Partial` lets a function pass through `jit` among the weights.
            added[name] = patch if isinstance(patch, Partial) else Partial(patch)
            continue
        try:
            added[name] = jnp.asarray(patch)
        except (TypeError, ValueError):
            raise InputError(f"the patch for {name} must be numbers or a function.") from None
    return model, {**params, PATCHES: {**params.get(PATCHES, {}), **added}}


def activations(
    learner: Learner, params: Params, prompt: Prompt, patches: Mapping[str, Patch] | None = None
) -> dict[str, Array]:
    """The values inside a model on one prompt, by name. It suits `jit`, `vmap` and `grad`.

    Under `jit`, a value that goes unused is never computed.

    >>> learner = InContext(task=icljax.tasks.Linear(dim=2, points=5), width=8, heads=2, layers=1)
    >>> params, prompt = learner.init(jax.random.key(0)), learner.task.sample(jax.random.key(1))[0]
    >>> activations(learner, params, prompt)["block0.attention"].shape
    (2, 5, 5)
    >>> float(abs(activations(learner, params, prompt, {"block0.values": 0})["block0.heads"]).max())
    0.0
    """
    model, params = patched(learner, params, patches or {})
    return model.activations(params, prompt)
