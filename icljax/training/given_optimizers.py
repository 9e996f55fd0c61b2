"""Any optax optimizer as the value of a field, which compares, hashes and is stored as text."""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import optax

from icljax.core import FieldError
from icljax.core.errors import unknown
from icljax.core.fingerprints import fingerprint
from icljax.core.registry import resolve_function
from icljax.core.shapes import Params

BUILT_IN = ("adam", "adamw", "muon", "sgd")
GIVEN = "given optimizer"  # The key under which such an optimizer keeps its state.

_OWN_RATE, _TAKES_RATE = "optax#", "optax of rate#"
_BY_HASH: dict[str, Any] = {}
_BY_NAME: dict[str, Any] = {
    name: function
    for name, function in vars(optax).items()
    if getattr(getattr(function, "func", function), "__module__", "").endswith(".alias")
    if next(iter(inspect.signature(function).parameters), "") == "learning_rate"
    if name not in ("optimistic_adam", "rprop", "sm3")  # These take no schedule.
}


def optimizer_name(value: Any) -> str:
    """The name of an optimizer. That of an object is a hash of its code and its settings.

    A stored model has only the name, which is enough to predict with and to go on from.
    """
    if isinstance(value, str):
        if value in (*BUILT_IN, *_BY_NAME) or value.startswith((_OWN_RATE, _TAKES_RATE)):
            return value
        if ":" not in value and "#" not in value:
            raise FieldError("", unknown("optimizer", value, {*BUILT_IN, *_BY_NAME}))
        value = resolve_function(value, optax.GradientTransformation)
    if not (is_transformation(value) or callable(value)):
        raise FieldError("", f"must be a name or an optax optimizer, not {value!r:.40}.")
    prefix = _OWN_RATE if is_transformation(value) else _TAKES_RATE
    _BY_HASH[name := prefix + fingerprint(value, library="optax")] = value
    return name


def is_transformation(value: Any) -> bool:
    """Whether a value has optax's `init` and `update`, as `optax.MultiSteps` also does."""
    return not isinstance(value, type) and hasattr(value, "init") and hasattr(value, "update")


def has_own_rate(name: str) -> bool:
    """Whether an optimizer was given with its learning rate or schedule already inside."""
    return name.startswith(_OWN_RATE)


def given_optimizer(name: str, rate: optax.Schedule) -> optax.GradientTransformationExtraArgs:
    """The optimizer of this name. Its state holds random keys as plain arrays, to be stored."""
    if not (found := _BY_NAME.get(name) or _BY_HASH.get(name)):
        raise FieldError("train.optimizer", f"{name!r} names one of yours. Pass the object again.")
    try:
        made = found if has_own_rate(name) else found(rate)
        inner = optax.with_extra_args_support(
            made if isinstance(made, tuple) else made.gradient_transformation()
        )
    except (AttributeError, TypeError) as error:
        fix = "Pass one such as optax.lion(1e-3), or a function of the rate that gives one."
        raise FieldError("train.optimizer", f"is no optax optimizer ({error}). {fix}") from None

    def at_keys(change: Callable[..., Any], state: Any, params: Params) -> Any:
        def leaf(like: Any, array: Any) -> Any:
            return (
                change(array) if jax.dtypes.issubdtype(like.dtype, jax.dtypes.prng_key) else array
            )

        return jax.tree.map(leaf, jax.eval_shape(inner.init, params), state)

    def init(params: Params) -> Any:
        return {GIVEN: at_keys(jax.random.key_data, inner.init(params), params)}

    def update(grads: Params, state: Any, params: Params = None, **extra: Any) -> Any:
        state = at_keys(jax.random.wrap_key_data, state[GIVEN], params)
        updates, state = inner.update(grads, state, params, **extra)
        return updates, {GIVEN: at_keys(jax.random.key_data, state, params)}

    return optax.GradientTransformationExtraArgs(init, update)


def delivered(params: Params, state: optax.OptState) -> Params:
    """The weights to predict with. A schedule-free optimizer takes its gradients at other ones."""

    def is_free(part: Any) -> bool:
        return isinstance(part, optax.contrib.ScheduleFreeState)

    free = next(filter(is_free, jax.tree.leaves(state, is_free)), None)
    return optax.contrib.schedule_free_eval_params(free, params) if free else params
