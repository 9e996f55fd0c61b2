"""A user's plain arrays, checked and padded into prompts."""

from collections.abc import Iterable, Sized
from typing import Any

import jax
import numpy as np
from jaxtyping import Int
from numpy.typing import ArrayLike

from icljax.core import InputError, Learner, Prompt, Tokens

_LARGEST = 1e15  # Its square, summed over a layer, still fits float32.
_QUERIES_AT_ONCE = 32
_CHEAP_QUERIES_AT_ONCE = 1024
# A table is padded to one of these sizes, so that few shapes are ever compiled.
TABLE_ROWS, TABLE_COLUMNS = (128, 512, 1024, 2048), (8, 32, 128)


def padded(array: Any, rows: Any) -> Any:
    """The array cut to `rows` rows, or filled out with zeros."""
    return np.pad(array[:rows], ((0, max(0, rows - len(array))), (0, 0)))


def numbers(
    name: str, values: ArrayLike, shape: tuple[int | str, ...], missing: bool = False
) -> np.ndarray:
    """`values` as float32 of `shape`, in which a name stands for any size. `missing` allows NaN."""
    wanted = f"[{', '.join(map(str, shape))}]"
    try:
        masked = np.ma.asarray(values).astype(float, casting="same_kind")
        array = np.asarray(np.ma.filled(masked, np.nan))  # Not a subclass, such as np.matrix.
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers of shape {wanted} ({error}).") from None
    if array.shape == (0,) and isinstance(shape[0], str) and str not in map(type, shape[1:]):
        array = array.reshape(0, *map(int, shape[1:]))
    sizes = zip(array.shape, shape, strict=False)
    if array.ndim != len(shape) or any(isinstance(b, int) and a != b for a, b in sizes):
        raise InputError(f"{name} must have shape {wanted}, not {list(array.shape)}.")
    if not (missing or np.isfinite(array).all()):
        raise InputError(f"{name} holds NaN, infinity or masked values. Drop or fill those rows.")
    if (np.abs(array) > _LARGEST).any():
        raise InputError(f"{name} holds values above {_LARGEST:g}, which would overflow. Scale it.")
    return array.astype(np.float32)


def token_ids(
    learner: Learner, name: str, values: ArrayLike, more: int = 0
) -> Int[np.ndarray, "n 1"]:
    """A list of ids, which leaves the model room for `more`."""
    ids, limit = (
        Tokens(learner.task.target.outputs).ids(name, numbers(name, values, ("n",))),
        learner.max_context,
    )
    if not len(ids):
        raise InputError(f"{name} is empty. Pass at least one id.")
    if limit is not None and len(ids) + more > limit + 1:
        raise InputError(
            f"{len(ids) + more} tokens do not fit the model's {limit + 1} positions. Pass fewer, "
            "or train with more positions or with learned_positions=False."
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
        x = numbers(x_name, x, ("n", task.dim))
        y = task.target.encode(numbers(y_name, y, (len(x), *task.target.label_shape)))
    n = len(x)
    if limit is not None and n + spare > limit + 1:
        raise InputError(
            f"{x_name} has {n} examples, but the model's {limit + 1} positions hold at most "
            f"{limit} and a query. Pass fewer, or train with a larger task.points."
        )
    rows = max(task.points, 1 << n.bit_length()) if limit is None else limit + 1 - spare
    return resized(Prompt(x, y, n, scored), rows)  # type: ignore[arg-type]


def one_sequence(
    learner: Learner, x: ArrayLike, y: ArrayLike | None, x_query: ArrayLike | None, q: int | str
) -> Prompt:
    """The examples and then `q` queries, if there are any, as one prompt with no padding."""
    prompt = examples(learner, x, y, x_query)
    rows = prompt.x[: prompt.n]
    if x_query is not None:
        rows = np.vstack([rows, numbers("x_query", x_query, (q, learner.task.dim))])  # type: ignore[assignment]
    if not len(rows):
        raise InputError("x has no rows. Pass an example, or an x_query.")
    return resized(prompt._replace(x=rows), len(rows))


def task_batch(learner: Learner, x: Any, y: Any) -> Prompt:
    """The tasks `x[t]` and `y[t]` as a batch of prompts, padded to one length."""
    if y is None and learner.task.target.vocabulary and isinstance(x, Sized):
        y = [None] * len(x)
    if not (isinstance(x, Iterable) and isinstance(y, Iterable)):
        raise InputError("x and y must each be a list of arrays, with one array a task.")
    x, y = list(x), list(y)
    if len(x) != len(y) or not x:
        raise InputError(f"x has {len(x)} tasks and y has {len(y)}. Pass one array a task in each.")
    tasks = [_prompt(learner, x[t], y[t], f"[{t}]") for t in range(len(x))]
    rows = max(len(task.x) for task in tasks)
    return jax.tree.map(lambda *arrays: np.stack(arrays), *(resized(task, rows) for task in tasks))


def require_table_fits(rows: int, columns: int) -> None:
    """Raises `InputError` for a table that is past the limits."""
    if rows > TABLE_ROWS[-1]:
        raise InputError(
            f"the table has {rows:,} training rows, and the limit is {TABLE_ROWS[-1]:,}. "
            "Pass a random sample of them."
        )
    if columns > TABLE_COLUMNS[-1]:
        raise InputError(
            f"the table has {columns:,} columns, and the limit is {TABLE_COLUMNS[-1]}. "
            "Select some, or reduce them with PCA."
        )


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
        x_query = numbers("x_query", x_query, ("q", learner.task.dim))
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
    require_table_fits(n, dim)
    x_query = numbers("x_query", x_query, ("q", dim), missing=True)
    y = learner.task.target.encode(numbers("y", y, (n, *learner.task.target.label_shape)))
    more = ((0, 0), (0, min(size for size in TABLE_COLUMNS if size >= dim) - dim))
    prompt = Prompt(np.pad(x, more), y, n)  # type: ignore[arg-type]
    return resized(prompt, min(size for size in TABLE_ROWS if size >= n)), np.pad(x_query, more)


def resized(prompt: Prompt, rows: int) -> Prompt:
    """The prompt in arrays of `rows` rows."""
    scored = None if prompt.scored is None else padded(prompt.scored[:, None], rows)[:, 0]
    return Prompt(padded(prompt.x, rows), padded(prompt.y, rows), prompt.n, scored)
