"""Reading many texts at once, as a tree of tokens in which a shared beginning is read only once."""

import functools
import math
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
from icljax.runtime.numerics import full_precision
from icljax.runtime.programs import Program

Ids = list[int]

Node = tuple[int, int]  # A tree, and a slot in it. A tree's root is its slot -1.

_FEW, _MANY = 4, 128  # The tokens of each tree in a pass. Each shape compiles once.
_READ_OUTS = 32
_MIN_ROOM, _USUAL_ROOM = 512, 4096  # The slots of one tree, and of those that are read together.


@functools.lru_cache(maxsize=16)
def _programs(model: InContext) -> tuple[Program, Program]:
    def read(caches: list[Any], params: Params, ids: Array, *tree: Array) -> Any:
        state = {"position": tree[0]} | {
            f"block{i}": {"mixer": {"mixer": (Branches(*cache, *tree),)}}
            for i, cache in enumerate(caches)
        }
        variables = {**params, "state": state}
        hidden, new = model.backbone.apply(variables, ids[:, None], read_out=False, mutable="state")
        blocks = (new["state"][f"block{i}"]["mixer"]["mixer"][0] for i in range(len(caches)))
        return [block[:2] for block in blocks], hidden

    def logs(weights: Params, hidden: Array) -> Array:
        if model.tied_embeddings:
            return jax.nn.log_softmax((weights["vocabulary"] @ hidden.T).T)
        return jax.nn.log_softmax(
            hidden @ weights["read_out"]["kernel"] + weights["read_out"]["bias"]
        )

    each_tree = full_precision(jax.vmap(read, (0, None, 0, 0, 0, 0)))
    return Program(each_tree, training=True, wide=True), Program(logs, wide=True)


class _Trees:
    """Tokens that each see their ancestors, with the keys and values of those that were read."""

    def __init__(self, model: InContext, params: Params, count: int, room: int) -> None:
        self._params, (self._read, self._logs) = params, _programs(model)
        heads = model.mixers[0].key_heads or model.heads  # type: ignore[attr-defined]
        shape = count, heads, room, model.width // model.heads
        self._caches = [(jnp.zeros(shape), jnp.zeros(shape)) for _ in range(model.depth)]
        self._children: dict[tuple[Node, int], Node] = {}
        self._sizes, self._done = np.zeros(count, np.int32), np.zeros(count, np.int32)
        # The slot after the last is padding, which sees nothing.
        self._ids = np.zeros((count, room + 1), np.int32)
        self._visible = np.zeros((count, room + 1, room), bool)
        self._hidden = np.zeros((count, room + 1, model.width), np.float32)

    def add(self, ids: Ids, parent: Node) -> list[Node]:
        """The nodes of some tokens that follow `parent`."""
        nodes, tree = [], parent[0]
        for token in ids:
            if (node := self._children.get((parent, token))) is None:
                node = self._children[parent, token] = tree, int(self._sizes[tree])
                self._ids[node], self._visible[node] = token, self._visible[parent]
                self._visible[node][node[1]] = True
                self._sizes[tree] += 1
            nodes.append(parent := node)
        return nodes

    def next_tokens(self, nodes: Sequence[Node]) -> Iterator[Float[np.ndarray, "vocabulary"]]:
        """The log-probabilities of the token after each node. It reads the new nodes first."""
        while left := (self._sizes - self._done).max():
            slots = self._done[:, None] + np.arange(_MANY if left > 8 * _FEW else _FEW)
            slots[slots >= self._sizes[:, None]] = self._ids.shape[1] - 1
            at = np.arange(len(slots))[:, None], slots
            positions = (self._visible[at].sum(axis=2, dtype=np.int32) - 1).clip(0)
            self._caches, self._hidden[at] = self._read(
                self._caches, self._params, self._ids[at], positions, slots, self._visible[at]
            )
            self._done = np.minimum(self._done + slots.shape[1], self._sizes)
        for first in range(0, len(nodes), _READ_OUTS):
            some = nodes[first : first + _READ_OUTS]
            hidden = self._hidden[*np.resize(some, (_READ_OUTS, 2)).T]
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

    def _planted(
        self, groups: Sequence[Sequence[Ids]], more: int
    ) -> Iterator[tuple[_Trees, list[list[Node]]]]:
        """A few trees at a time, with the nodes of their texts. Each text may grow by `more`."""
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
        packs, used = [list[Ids]()], 0
        for texts, size in sized:
            if (used := used + size) > self._room:
                packs, used = [*packs, []], size
            packs[-1] += texts
        count = math.ceil(len(packs) / math.ceil(len(packs) / max(1, _USUAL_ROOM // self._room)))
        for first in range(0, len(packs), count):
            trees = _Trees(self._model, self._params, count, self._room)
            some = enumerate(packs[first : first + count])
            yield trees, [trees.add(text, (i, -1)) for i, pack in some for text in pack]

    def log_probabilities(
        self, groups: Sequence[Sequence[Ids]], starts: Sequence[int]
    ) -> Float[np.ndarray, "texts"]:
        """Of each text's tokens from its own one of `starts` on, given those before them."""
        texts, first = [text for group in groups for text in group], 0
        totals = np.zeros(len(texts))
        for trees, paths in self._planted([[text[:-1] for text in group] for group in groups], 0):
            wanted = dict[Node, list[Any]]()
            for i, nodes in enumerate(paths, first):
                for node, token in zip(nodes[starts[i] - 1 :], texts[i][starts[i] :], strict=True):
                    wanted.setdefault(node, []).append((i, token))
            for pairs, logs in zip(wanted.values(), trees.next_tokens([*wanted]), strict=True):
                for i, token in pairs:
                    totals[i] += logs[token]
            first += len(paths)
        return totals

    def continuations(
        self, groups: Sequence[Sequence[Ids]], limit: int, ended: Callable[[Ids], bool]
    ) -> Iterator[Ids]:
        """The likeliest tokens after each text, one by one, until it has `ended` or at `limit`."""
        for trees, paths in self._planted(groups, limit - 1):
            written = [list[int]() for _ in paths]
            ends = {i: nodes[-1] for i, nodes in enumerate(paths)}
            while ends:
                for i, logs in zip(ends, trees.next_tokens([*ends.values()]), strict=True):
                    written[i].append(int(logs.argmax()))
                going = (i for i in ends if len(written[i]) < limit and not ended(written[i]))
                ends = {i: trees.add(written[i][-1:], ends[i])[0] for i in going}
            yield from written
