"""Arrays that a task draws from, such as image features or a table."""

import contextlib
import contextvars
import hashlib
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

_ARGUMENTS: contextvars.ContextVar[Mapping[str, Any]] = contextvars.ContextVar("datasets")
_ALIVE: "weakref.WeakValueDictionary[str, Dataset]" = weakref.WeakValueDictionary()


class Dataset(str):
    """A tree of arrays, as the value of a task's `str` field. Its text is a hash of the arrays.

    So the task compares, hashes and is stored by content, and carries its data with it. The
    trainer and the evaluator pass the arrays to their compiled programs as arguments. Arrays that
    a task reads from a global would be copied into each program as constants.

    >>> rows = Dataset.of({"x": np.eye(3)})
    >>> rows.arrays["x"].shape
    (3, 3)

    Attributes:
      on_host: The arrays as NumPy's, for sizes that must be known while tracing.
    """

    on_host: Any

    @classmethod
    def of(cls, arrays: Any, name: str | None = None) -> "Dataset":
        """The data set of a tree of arrays. Pass `name` if you have hashed them already.

        It keeps a copy that cannot be changed, so that its name stays true.
        """
        arrays = jax.tree.map(np.array, arrays)
        for array in jax.tree.leaves(arrays):
            array.flags.writeable = False
        if name is None:
            content = hashlib.sha256()
            for path, array in jax.tree.leaves_with_path(arrays):
                content.update(f"{jax.tree_util.keystr(path)} {array.dtype} {array.shape}".encode())
                content.update(array.tobytes())
            name = content.hexdigest()
        dataset = _ALIVE.setdefault(name, cls(name))
        dataset.on_host = arrays
        return dataset

    @property
    def arrays(self) -> Any:
        """The arrays for a sampler to index: in a compiled program, its arguments."""
        arguments = _ARGUMENTS.get({})
        return arguments[self] if self in arguments else jax.device_put(self.on_host)


def reattached(text: str) -> str:
    """The data set with this hash, if the process holds it. A stored task has only the hash."""
    return _ALIVE.get(text, text)


@contextlib.contextmanager
def standing_in(arguments: Mapping[str, Any]) -> Iterator[None]:
    """While a program is traced, its arguments stand in for the data sets of these names."""
    token = _ARGUMENTS.set({**_ARGUMENTS.get({}), **arguments})
    try:
        yield
    finally:
        _ARGUMENTS.reset(token)
