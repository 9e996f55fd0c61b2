"""Errors that the command line shows as one line."""

import difflib
from collections.abc import Iterable


class IcljaxError(Exception):
    """A failure that the message explains in full, with no need for a traceback."""


class InputError(IcljaxError, ValueError):
    """A config, file or array that the library refuses."""


class StorageError(IcljaxError):
    """The disk failed to read or write. What was stored before is untouched."""


class FieldError(InputError):
    """A bad config field, named by its dotted path."""

    def __init__(self, path: str, problem: str) -> None:
        super().__init__(f"{path}: {problem}" if path else problem)
        self.path, self.problem = path, problem

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return FieldError, (self.path, self.problem)

    def under(self, parent: str) -> "FieldError":
        """The same error, as seen from the node that holds `parent`."""
        dot = "." if self.path and not self.path.startswith("[") else ""
        return FieldError(f"{parent}{dot}{self.path}", self.problem)


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    """Says that `name` is not a known `what`, with the nearest one and the rest."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(str(name).lower(), choices, n=1, cutoff=0.5)
    guess = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return f"unknown {what} {name!r}.{guess} Choose from: {', '.join(choices) or 'none'}."
