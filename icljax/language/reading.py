"""Reading many texts at once, as a tree of tokens in which a shared beginning is read only once."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from icljax.core import InputError
from icljax.core.shapes import Params
from icljax.learners import InContext
from icljax.models.attention import Branches
from icljax.models.taps import PATCHES
from icljax.runtime.programs import Program

Ids = list[int]

_FEW, _MANY = 32, 128  # The tokens in a pass. Each size compiles once for each size of tree.
_MIN_ROOM, _USUAL_ROOM = 512, 4096


@functools.lru_cache(maxsize=16)
def _programs(model: InContext) -> tuple[Program, Program]:
    def read(params: Params, caches: list[Any], ids: Array, *tree: Array) -> Any:
        state = {"position": tree[0]} | {
            f"block{i}": {"mixer": {"mixer": (Branches(*cache, *tree),)}}
            for i, cache in enumerate(caches)
        }
        variables = {**params, "state": state}
        hidden, new = model.backbone.apply(variables, ids[:, None], read_out=False, mutable="state")
        blocks = (new["state"][f"block{i}"]["mixer"]["mixer"][0] for i in range(len(caches)))
        return hidden, [block[:2] for block in blocks]

    def logs(weights: Params, hidden: Array) -> Array:
        if model.tied_embeddings:
            return jax.nn.log_softmax(hidden @ weights["vocabulary"].T)
        return jax.nn.log_softmax(
            hidden @ weights["read_out"]["kernel"] + weights["read_out"]["bias"]
        )

    return Program(read, wide=True), Program(logs, wide=True)


class _Tree:
    """Tokens that each see their ancestors, with the keys and values of those that were read."""

    def __init__(self, model: InContext, params: Params, room: int) -> None:
        self._params, (self._read, self._logs) = params, _programs(model)
        heads = model.mixers[0].key_heads or model.heads  # type: ignore[attr-defined]
        self._caches = [(jnp.zeros((heads, room, model.width // model.heads)),) * 2] * model.depth
        self._children: dict[tuple[int, int], int] = {}
        self._ids, self._visible = np.zeros(room + 1, np.int32), np.zeros((room + 1, room), bool)
        self._hidden, self._done = np.zeros((room + 1, model.width), np.float32), 0

    def add(self, ids: Ids, parent: int = -1) -> list[int]:
        """The nodes of some tokens that follow `parent`."""
        nodes = []
        for token in ids:
            if (node := self._children.get((parent, token))) is None:
                node = self._children[parent, token] = len(self._children)
                self._ids[node], self._visible[node] = token, self._visible[parent]
                self._visible[node, node] = True
            nodes.append(parent := node)
        return nodes

    def next_tokens(self, nodes: Sequence[int]) -> Iterator[Float[np.ndarray, "vocabulary"]]:
        """The log-probabilities of the token after each node. It reads the new nodes first."""
        padding = len(self._ids) - 1  # The last slot sees nothing, and is never written.
        while left := len(self._children) - self._done:
            slots = self._done + np.arange(_MANY if left > 2 * _FEW else _FEW)
            slots[left:] = padding
            visible = self._visible[slots]
            tree = (visible.sum(axis=1, dtype=np.int32) - 1).clip(0), slots, visible
            hidden, self._caches = self._read(self._params, self._caches, self._ids[slots], *tree)
            self._hidden[slots], self._done = hidden, self._done + min(left, len(slots))
        for first in range(0, len(nodes), _FEW):
            some = nodes[first : first + _FEW]
            hidden = self._hidden[np.resize(some, _FEW)]
            yield from np.asarray(self._logs(self._params["params"], hidden))[: len(some)]


def _nodes(texts: Sequence[Ids], more: int) -> int:
    """The size of their tree, once each has grown by `more` tokens."""
    ordered = [[], *sorted(texts)]
    pairs = zip(ordered, ordered[1:], strict=False)
    return sum(len(text) - shared_length(before, text) + more for before, text in pairs)


def shared_length(*texts: Ids) -> int:
    """How many tokens all the texts begin with."""
    differs = (i for i, tokens in enumerate(zip(*texts, strict=False)) if len({*tokens}) > 1)
    return next(differs, min(map(len, texts)))


class Reader:
    """Runs a language model on groups of texts. Each group is in one tree, perhaps with others."""

    def __init__(self, model: InContext, params: Params) -> None:
        if "output" in params.get(PATCHES, ()):
            raise InputError("on a task that is text, the output cannot be patched. Patch a block.")
        self._model, self._params, self._room = model, params, _MIN_ROOM

    def _packs(self, groups: Sequence[Sequence[Ids]], more: int) -> Iterator[list[Ids]]:
        """The texts in their order, in lists that each fit one tree."""
        longest = max(len(text) for group in groups for text in group) + more
        if longest > (window := (self._model.max_context or 0) + 1):
            raise InputError(
                f"a prompt takes {longest:,} tokens, and the model's window is {window:,}. Use "
                "fewer examples, or a shorter template."
            )

        def parts(group: Sequence[Ids]) -> Iterator[tuple[Sequence[Ids], int]]:
            if (size := _nodes(group, more)) <= max(_USUAL_ROOM, 2 * longest):
                yield group, size
            else:  # Attention over a larger tree would cost more than reading a context again.
                yield from (*parts(group[: len(group) // 2]), *parts(group[len(group) // 2 :]))

        sized = [part for group in groups for part in parts(group)]
        self._room = max(self._room, *(1 << (size - 1).bit_length() for _, size in sized))
        pack, used = list[Ids](), 0
        for texts, size in sized:
            if (used := used + size) > self._room:
                yield pack
                pack, used = [], size
            pack += texts
        yield pack

    def log_probabilities(
        self, groups: Sequence[Sequence[Ids]], starts: Sequence[int]
    ) -> Float[np.ndarray, "texts"]:
        """Of each text's tokens from its own one of `starts` on, given those before them."""
        texts, first = [text for group in groups for text in group], 0
        totals = np.zeros(len(texts))
        for pack in self._packs([[text[:-1] for text in group] for group in groups], 0):
            tree, wanted = _Tree(self._model, self._params, self._room), dict[int, list[Any]]()
            for i, nodes in enumerate(map(tree.add, pack), first):
                for node, token in zip(nodes[starts[i] - 1 :], texts[i][starts[i] :], strict=True):
                    wanted.setdefault(node, []).append((i, token))
            for pairs, logs in zip(wanted.values(), tree.next_tokens([*wanted]), strict=True):
                for i, token in pairs:
                    totals[i] += logs[token]
            first += len(pack)
        return totals

    def continuations(
        self, groups: Sequence[Sequence[Ids]], limit: int, ended: Callable[[Ids], bool]
    ) -> Iterator[Ids]:
        """The likeliest tokens after each text, one by one, until it has `ended` or at `limit`."""
        for pack in self._packs(groups, limit - 1):
            tree, written = (
                _Tree(self._model, self._params, self._room),
                [list[int]() for _ in pack],
            )
            ends = {i: tree.add(text)[-1] for i, text in enumerate(pack)}
            while ends:
                for i, logs in zip(ends, tree.next_tokens([*ends.values()]), strict=True):
                    written[i].append(int(logs.argmax()))
                going = (i for i in ends if len(written[i]) < limit and not ended(written[i]))
                ends = {i: tree.add(written[i][-1:], ends[i])[0] for i in going}
            yield from written
