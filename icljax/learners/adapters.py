"""Adapters choose which weights adaptation may change."""

import abc
from collections.abc import Callable
from operator import attrgetter
from typing import Annotated, Any, ClassVar

import jax
import jax.numpy as jnp

from icljax.core import Density, FieldError, Learner, Node, Prompt, Range, kind_of, register
from icljax.core.learner import RowLosses
from icljax.core.limits import Positive
from icljax.core.shapes import Answers, Key, Outputs, Params, Queries, Scalar
from icljax.learners.neural.in_context import InContext


class Adapter(Node, abc.ABC):
    """Extra weights for a learner. Training changes all weights; adaptation, only the extra ones.

    A learner that `comes_trained` keeps its own weights in training too.

    A subclass defines `init` and `merge`. To adapt a trained learner, pass
    `adapter.attach(learner)` and `adapter.extend(key, learner, params)` to `adapt`.
    """

    family: ClassVar[str] = "adapter"

    @abc.abstractmethod
    def init(self, key: Key, learner: Learner, params: Params) -> Params:
        """The extra weights. Raises `FieldError` for a learner that cannot take them."""

    @abc.abstractmethod
    def merge(self, params: Params, extra: Params) -> Params:
        """The learner's parameters with the extra weights in effect."""

    def attach(self, learner: Learner) -> Learner:
        """The learner with this adapter."""
        return _WithAdapter(task=learner.task, base=learner, adapter=self)

    def extend(self, key: Key, learner: Learner, params: Params) -> Params:
        """Parameters for `attach(learner)`, given those of `learner`."""
        return {"base": params, "adapter": self.init(key, learner, params)}


@register("full")
class Full(Adapter):
    """Full fine-tuning: nothing is added, and every weight adapts."""

    def init(self, key: Key, learner: Learner, params: Params) -> Params:
        return {}

    def merge(self, params: Params, extra: Params) -> Params:
        return params

    def attach(self, learner: Learner) -> Learner:
        return learner

    def extend(self, key: Key, learner: Learner, params: Params) -> Params:
        return params


def _name(path: tuple[Any, ...]) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


@register("lora")
class LoRA(Adapter):
    """W + (alpha / rank) A B for every dense kernel W, with B = 0 at first: Hu et al. 2021."""

    rank: Annotated[int, Range(1, 4096)] = 4
    alpha: Positive = 4.0

    def init(self, key: Key, learner: Learner, params: Params) -> Params:
        factors = {}
        for i, (path, w) in enumerate(jax.tree.leaves_with_path(params)):
            whole_vocabulary = learner.comes_trained and "read_out" in _name(path)
            if _name(path).endswith("kernel") and w.ndim == 2 and not whole_vocabulary:
                a = jax.random.normal(jax.random.fold_in(key, i), (len(w), self.rank))
                b = jnp.zeros((self.rank, w.shape[1]))
                factors[_name(path)] = {"a": a / len(w) ** 0.5, "b": b}
        if not factors:
            raise FieldError(
                "kind",
                f"LoRA needs dense layers, and {kind_of(type(learner))!r} has none. Use 'full'.",
            )
        return factors

    def merge(self, params: Params, extra: Params) -> Params:
        def add(path: tuple[Any, ...], w: jax.Array) -> jax.Array:
            pair = extra.get(_name(path))
            return w if pair is None else w + self.alpha / self.rank * pair["a"] @ pair["b"]

        return jax.tree.map_with_path(add, params)


@register("prefix")
class Prefix(Adapter):
    """Free vectors before the sequence at every layer's mixer: Li and Liang 2021.

    Under attention they become extra keys and values. They take up no positions. A fresh prefix
    changes the predictions, so it does best when trained along with the model.
    """

    length: Annotated[int, Range(1, 4096)] = 4

    def init(self, key: Key, learner: Learner, params: Params) -> Params:
        if not isinstance(learner, InContext):
            raise FieldError(
                "kind",
                f"a prefix needs a sequence model, and {kind_of(type(learner))!r} is not one. "
                "Use 'full'.",
            )
        tokens = 0.1 * jax.random.normal(key, (learner.depth, self.length, learner.width))
        return {f"block{i}": {"mixer": {"tokens": tokens[i]}} for i in range(learner.depth)}

    def merge(self, params: Params, extra: Params) -> Params:
        return {**params, "prefix": extra}


class _WithAdapter(Learner):
    base: Learner
    adapter: Adapter

    order_invariant = property(attrgetter("base.order_invariant"))
    max_context = property(attrgetter("base.max_context"))
    any_table = property(attrgetter("base.any_table"))
    reads_text = property(attrgetter("base.reads_text"))  # type: ignore[assignment]
    text_tokenizer = property(attrgetter("base.text_tokenizer"))

    def check(self) -> None:
        jax.eval_shape(self.init, jax.random.key(0))

    @property
    def shares_context(self) -> bool:
        return self.base.shares_context and isinstance(self.adapter, LoRA)

    def _merged(self, params: Params) -> Params:
        base = params["base"] if "base" in params else self.base.init(jax.random.key(0))
        return self.adapter.merge(base, params["adapter"])

    def unwrapped(self, params: Params) -> tuple[Learner, Params]:
        return self.base.unwrapped(self._merged(params))

    def init(self, key: Key) -> Params:
        base_key, adapter_key = jax.random.split(key)
        params = self.adapter.extend(adapter_key, self.base, self.base.init(base_key))
        return {"adapter": params["adapter"]} if self.base.comes_trained else params

    def predict(self, params: Params, prompt: Prompt, x_query: Queries) -> Answers:
        return self.base.predict(self._merged(params), prompt, x_query)

    def distribution(self, params: Params, prompt: Prompt, x_query: Queries) -> Density:
        return self.base.distribution(self._merged(params), prompt, x_query)

    def prequential(self, params: Params, prompt: Prompt) -> Outputs:
        return self.base.prequential(self._merged(params), prompt)

    def prequential_at(self, params: Params, prompt: Prompt, rows: jax.Array) -> Answers:
        return self.base.prequential_at(self._merged(params), prompt, rows)

    def row_losses(self, params: Params, prompt: Prompt, key: Key) -> RowLosses:
        return self.base.row_losses(self._merged(params), prompt, key)

    def loss(self, params: Params, prompt: Prompt, key: Key) -> Scalar:
        return self.base.loss(self._merged(params), prompt, key)

    def partition(self, params: Params) -> tuple[Params, Callable[[Params], Params]]:
        return params["adapter"], lambda tuned: {**params, "adapter": tuned}
