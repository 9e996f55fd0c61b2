"""A user's plain arrays, checked and padded into prompts."""

from collections.abc import Iterable, Sized
from typing import Any

import jax
import numpy as np
from jaxtyping import Int
from numpy.typing import ArrayLike

from icljax.core import InputError, Learner, Prompt, Tokens
from icljax.core.arrays import numbers
from icljax.core.scaling import Scaling

_QUERIES_AT_ONCE = 32
_CHEAP_QUERIES_AT_ONCE = 1024
# A table is padded to one of these sizes, so that few shapes are ever compiled. Past 1,024 rows a
# pass costs about as much as compiling it, so the sizes lie closer.
TABLE_ROWS, TABLE_COLUMNS = (128, 512, 1024, 1280, 1600, 2048), (8, 32, 128)


def padded(array: Any, rows: Any) -> Any:
    """The array cut to `rows` rows, or filled out with zeros."""
    return np.pad(array[:rows], ((0, max(0, rows - len(array))), (0, 0)))


def _standard(scaling: Scaling, name: str, values: ArrayLike, shape: tuple[int | str, ...]) -> Any:
    """Checked values in standard units. Scaling comes first, so a large offset loses no digits."""
    return scaling.standard(numbers(name, values, shape, dtype=float)).astype(np.float32)


def token_ids(
    learner: Learner, name: str, values: ArrayLike, more: int = 0
) -> Int[np.ndarray, "n 1"]:
    """A list of ids, which leaves the model room for `more`."""
    if isinstance(values, str) and learner.reads_text:
        values = learner.text_tokenizer.encode(values).ids  # type: ignore[attr-defined]
    ids, limit = (
        Tokens(learner.task.target.outputs).ids(name, numbers(name, values, ("n",))),
        learner.max_context,
    )
    if not len(ids):
        raise InputError(f"{name} is empty. Pass at least one id.")
    if limit is not None and len(ids) + more > limit + 1:
        raise InputError(
            f"{len(ids) + more} tokens do not fit the model's {limit + 1} positions. Pass fewer"
            + ("." if learner.reads_text else ", or train with more positions or with none.")
        )
    return ids[:, None]


def examples(
    learner: Learner, x: ArrayLike, y: ArrayLike | None, x_query: ArrayLike | None = None
) -> Prompt:
    """Checked examples, padded, with a position free for any query. Of tokens, x holds the ids."""
    if learner.task.target.vocabulary and not (y is None and x_query is None):
        raise InputError("a model of tokens reads one list of ids. Leave out y and x_query.")
    return _prompt(learner, x, y, spare=int(x_query is not None))


def _prompt(
    learner: Learner, x: ArrayLike, y: ArrayLike | None, index: str = "", spare: int = 0
) -> Prompt:
    """`spare` positions stay free for a query. Errors put `index` after the arrays' names.

    On a token task, x is a list of ids. y holds their targets, or −1 where nothing is scored, and
    by default each next id.
    """
    task, limit, scored = learner.task, learner.max_context, None
    x_name, y_name = f"x{index}", f"y{index}"
    if task.target.vocabulary:
        x = token_ids(learner, x_name, x, spare)
        y = np.append(x[1:], [-1]) if y is None else numbers(y_name, y, (len(x),))
        y, scored = task.target.encode(np.where(y == -1, 0, y)), (y != -1).astype(np.float32)
    elif y is None:
        raise InputError(f"{y_name} is missing. Pass the labels of {x_name}.")
    else:
        x = _standard(task.scalings[0], x_name, x, ("n", task.dim))
        y = task.target.encode(
            _standard(task.scalings[1], y_name, y, (len(x), *task.target.label_shape))
        )
    n = len(x)
    if limit is not None and n + spare > limit + 1:
        raise InputError(
            f"{x_name} has {n} examples, but the model's {limit + 1} positions hold at most "
            f"{limit} and a query. Pass fewer, or train with a larger task.points."
        )
    rows = max(task.points, 1 << n.bit_length())
    rows = rows if limit is None else min(rows, limit + 1 - spare)
    return resized(Prompt(x, y, n, scored), rows)  # type: ignore[arg-type]


def one_sequence(
    learner: Learner, x: ArrayLike, y: ArrayLike | None, x_query: ArrayLike | None, q: int | str
) -> Prompt:
    """The examples and then `q` queries, if there are any, as one prompt with no padding."""
    prompt = examples(learner, x, y, x_query)
    rows = prompt.x[: prompt.n]
    if x_query is not None:
        queries = _standard(learner.task.scalings[0], "x_query", x_query, (q, learner.task.dim))
        rows = np.vstack([rows, queries])  # type: ignore[assignment]
    if not len(rows):
        raise InputError("x has no rows. Pass an example, or an x_query.")
    return resized(prompt._replace(x=rows), len(rows))


def task_batch(learner: Learner, x: Any, y: Any) -> Prompt:
    """The tasks `x[t]` and `y[t]` as a batch of prompts, padded to one length."""
    if y is None and learner.task.target.vocabulary and isinstance(x, Sized):
        y = [None] * len(x)
    if isinstance(x, str) or not (isinstance(x, Iterable) and isinstance(y, Iterable)):
        raise InputError("x and y must each be a list of arrays, with one array a task.")
    x, y = list(x), list(y)
    if len(x) != len(y) or not x:
        raise InputError(f"x has {len(x)} tasks and y has {len(y)}. Pass one array a task in each.")
    tasks = [_prompt(learner, x[t], y[t], f"[{t}]") for t in range(len(x))]
    rows = max(len(task.x) for task in tasks)
    return jax.tree.map(lambda *arrays: np.stack(arrays), *(resized(task, rows) for task in tasks))


def questions(
    learner: Learner, x: ArrayLike, y: ArrayLike | None, x_query: ArrayLike | None
) -> tuple[Prompt, list[np.ndarray], int]:
    """Checked examples, the queries in padded batches of one size, and the number of queries."""
    if x_query is None:
        raise InputError("x_query is missing. Call predict(x, y, x_query).")
    if learner.any_table:
        prompt, x_query = _table(learner, x, y, x_query)
        size = max(256, len(prompt.x))  # Each batch fits the examples again.
    else:
        x_query = _standard(learner.task.scalings[0], "x_query", x_query, ("q", learner.task.dim))
        prompt = _prompt(learner, x, y, spare=1)
        size = _CHEAP_QUERIES_AT_ONCE if learner.shares_context else _QUERIES_AT_ONCE
    starts = range(0, max(len(x_query), 1), size)
    return prompt, [padded(x_query[i:], size) for i in starts], len(x_query)


def _table(
    learner: Learner, x: ArrayLike, y: ArrayLike | None, x_query: ArrayLike
) -> tuple[Prompt, np.ndarray]:
    if y is None:
        raise InputError("y is missing. Pass the labels of x.")
    x = numbers("x", x, ("n", "columns"), missing=True)
    n, dim = x.shape
    if n > TABLE_ROWS[-1] or dim > TABLE_COLUMNS[-1]:
        raise InputError(
            f"x is [{n:,}, {dim:,}], and the limit is [{TABLE_ROWS[-1]:,}, {TABLE_COLUMNS[-1]}]. "
            "Use icljax.tables.Classifier or Regressor, which average over subsets."
        )
    x_query = numbers("x_query", x_query, ("q", dim), missing=True)
    target, (_, scaling) = learner.task.target, learner.task.scalings
    y = target.encode(_standard(scaling, "y", y, (n, *target.label_shape)))
    more = ((0, 0), (0, min(size for size in TABLE_COLUMNS if size >= dim) - dim))
    prompt = Prompt(np.pad(x, more), y, n)  # type: ignore[arg-type]
    return resized(prompt, min(size for size in TABLE_ROWS if size >= n)), np.pad(x_query, more)


def resized(prompt: Prompt, rows: int) -> Prompt:
    """The prompt in arrays of `rows` rows."""
    scored = None if prompt.scored is None else padded(prompt.scored[:, None], rows)[:, 0]
    return Prompt(padded(prompt.x, rows), padded(prompt.y, rows), prompt.n, scored)
